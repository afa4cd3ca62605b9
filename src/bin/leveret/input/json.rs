//! An item for each value of JSON Lines, of an array, or of a run of pretty-printed objects. No
//! array is ever whole in memory.

use std::io;

use bytes::Bytes;
use serde::de::IgnoredAny;
use serde_json::Deserializer;

use super::buffer::{Buffer, Search};
use super::lines::{self, find_break, is_break};
use crate::json_layout;

/// A first line that is longer, and starts with a bracket, is taken for the array of all items.
const LONGEST_FIRST_LINE: usize = 1 << 20;

const REST_UNREAD: &str = "the rest of this file was not read";

pub fn cut(text: &mut Buffer) -> io::Result<()> {
    let first = text.skip_while(u8::is_ascii_whitespace)?;
    let end = match text.search(0, LONGEST_FIRST_LINE, find_break)? {
        Search::At(end) => end,
        _ => 0,
    };
    let first_line = text.unread()[..end].trim_ascii();
    if first_line == b"{" {
        while text.skip_while(u8::is_ascii_whitespace)?.is_some() && cut_item(text, false)? {}
        return Ok(());
    }
    let is_whole = serde_json::from_slice::<IgnoredAny>(first_line).is_ok();
    if first != Some(b'[') || is_whole && next_token(text, end)?.is_some() {
        return lines::cut(text);
    }
    // The byte that opens the array or ends an item.
    while text.take(1) != "]" {
        let is_empty = text.skip_while(u8::is_ascii_whitespace)? == Some(b']');
        if !is_empty && !cut_item(text, true)? {
            return Ok(());
        }
    }
    if text.skip_while(u8::is_ascii_whitespace)?.is_some() {
        let cause = format!("text follows the end of the array; {REST_UNREAD}");
        text.items.fail(text.line(), Bytes::new(), cause);
    }
    Ok(())
}

/// Takes a value, or in an array all up to the next comma. Returns false if nothing can follow it,
/// since past a mistake there is no telling an item from a part of one.
fn cut_item(text: &mut Buffer, is_in_array: bool) -> io::Result<bool> {
    let (line, mut end, mut values) = (text.line(), 0, 0);
    let mistake = loop {
        let mut stream = Deserializer::from_reader(text.look_ahead(end)).into_iter::<IgnoredAny>();
        let (value, length) = (stream.next(), stream.byte_offset());
        drop(stream);
        match value {
            Some(Ok(_)) => (end, values) = (end + length, values + 1),
            Some(Err(error)) if error.is_io() => return Err(error.into()),
            Some(Err(error)) if !error.is_eof() => break Some(error),
            _ => break None,
        }
        let after = if is_in_array { next_token(text, end)? } else { Some(end) };
        let Some(after) = after.filter(|_| end <= text.items.limit) else { break None };
        if !is_in_array || matches!(text.unread()[after], b',' | b']') {
            let item = text.take(after);
            // Several values stay as they are, and fail as one item.
            let single = str::from_utf8(&item)
                .ok()
                .filter(|_| values == 1 && item.iter().any(u8::is_ascii_whitespace));
            text.items.push(
                line,
                single.map_or_else(|| item.clone(), |it| json_layout::compact(it).into()),
            );
            return Ok(true);
        }
    };
    match mistake {
        Some(error) => {
            let place = format!(" at line {} column {}", error.line(), error.column());
            let cause =
                format!("not JSON: {}; {REST_UNREAD}", error.to_string().replace(&place, ""));
            text.take(end);
            text.items.fail(
                text.line().map(|it| it + error.line() as u64 - 1),
                Bytes::new(),
                cause,
            );
        }
        None if text.unread().len() > text.items.limit => {
            text.items.refuse_long(line);
            text.items.fail(None, Bytes::new(), REST_UNREAD);
        }
        None => {
            // What `--failed` keeps of it has to be one line.
            let rest =
                Bytes::from_iter(text.unread().iter().copied().filter(|byte| !is_break(byte)));
            text.items.fail(
                line,
                rest,
                "the input ends before its last bracket or quote is closed",
            );
        }
    }
    Ok(false)
}

/// The position of the first byte from `start` on that is not white space.
fn next_token(text: &mut Buffer, start: usize) -> io::Result<Option<usize>> {
    let find = |piece: &[u8]| piece.iter().position(|byte| !byte.is_ascii_whitespace());
    Ok(match text.search(start, start + text.items.limit, find)? {
        Search::At(at) => Some(at),
        _ => None,
    })
}
