//! An item for each value of JSON Lines, of an array, or of a run of pretty-printed objects.
//!
//! This only finds where values end, so that one bad value spoils no other and no array is ever
//! whole in memory. They are parsed later.

use std::io;

use bytes::Bytes;
use serde::de::IgnoredAny;

use super::lines::{self, find_break, is_break};
use super::text::{Search, Text};

/// A first line that is longer, and starts with a bracket, is taken for the array of all items.
const LOOKAHEAD: usize = 1 << 20;

pub fn cut(text: &mut Text) -> io::Result<()> {
    let first = text.skip_while(u8::is_ascii_whitespace)?;
    let first_line = match text.search(LOOKAHEAD, find_break)? {
        Search::At(end) => text.unread()[..end].trim_ascii(),
        _ => b"",
    };
    if first_line == b"{" {
        return cut_objects(text);
    }
    let is_whole = serde_json::from_slice::<IgnoredAny>(first_line).is_ok();
    if first == Some(b'[') && !(is_whole && has_second_line(text)?) {
        return cut_array(text);
    }
    lines::cut(text)
}

fn has_second_line(text: &mut Text) -> io::Result<bool> {
    let mut is_past_first = false;
    let start = text.search(2 * LOOKAHEAD, |piece| {
        piece.iter().position(|byte| {
            is_past_first |= is_break(byte);
            is_past_first && !byte.is_ascii_whitespace()
        })
    });
    Ok(matches!(start?, Search::At(_)))
}

fn cut_objects(text: &mut Text) -> io::Result<()> {
    while text.skip_while(u8::is_ascii_whitespace)?.is_some() && cut_value(text, b"}", 1)? {}
    Ok(())
}

fn cut_array(text: &mut Text) -> io::Result<()> {
    // The byte that opens the array or ends an item.
    while text.take(1) != "]" {
        let is_empty = text.skip_while(u8::is_ascii_whitespace)? == Some(b']');
        if !is_empty && !cut_value(text, b",]", 0)? {
            return Ok(());
        }
    }
    if text.skip_while(u8::is_ascii_whitespace)?.is_some() {
        let cause = "text follows the end of the array; the rest of this file was not read";
        text.sink.fail(text.line(), Bytes::new(), cause);
    }
    Ok(())
}

/// Takes a value up to one of `ends`, and returns whether there was one. With 0 for `own_brackets`
/// the end comes after the value; with 1 it is the bracket that closes it.
fn cut_value(text: &mut Text, ends: &[u8], own_brackets: usize) -> io::Result<bool> {
    let (line, mut strings, mut depth) = (text.line(), Strings::default(), 0_usize);
    let mut is_end = |byte: &u8| {
        let level = depth;
        match byte {
            _ if strings.holds(*byte) => return false,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        level == own_brackets && ends.contains(byte)
    };
    match text.search(text.sink.limit, |piece| piece.iter().position(&mut is_end))? {
        Search::At(end) => {
            let value = compact(text.take(end + own_brackets));
            text.sink.push(line, value);
            return Ok(true);
        }
        Search::End(end) => {
            let rest = compact(text.take(end));
            text.sink.fail(line, rest, "the input ends before its last bracket or quote is closed");
        }
        Search::TooFar => {
            text.sink.refuse_long(line);
            text.sink.fail(None, Bytes::new(), "the rest was not read");
        }
    }
    Ok(false)
}

/// Drops the layout, and keeps every token as it is. `1 2` stays apart, and so stays wrong.
fn compact(json: Bytes) -> Bytes {
    if !json.iter().any(u8::is_ascii_whitespace) {
        return json;
    }
    let is_punctuation = |byte: &u8| b"[]{}:,".contains(byte);
    let (mut out, mut strings, mut has_gap) = (Vec::new(), Strings::default(), false);
    for byte in json {
        if !strings.holds(byte) && byte.is_ascii_whitespace() {
            has_gap = true;
            continue;
        }
        if has_gap && !is_punctuation(&byte) && !out.last().is_some_and(is_punctuation) {
            out.push(b' ');
        }
        has_gap = false;
        out.push(byte);
    }
    out.into()
}

/// Follows the quotes and escapes in JSON.
#[derive(Clone, Copy, Default)]
enum Strings {
    #[default]
    Outside,
    Inside,
    Escaped,
}

impl Strings {
    /// Takes the next byte, and says whether it belongs to a string.
    fn holds(&mut self, byte: u8) -> bool {
        *self = match (*self, byte) {
            (Self::Outside, b'"') | (Self::Escaped, _) => Self::Inside,
            (Self::Outside, _) => return false,
            (Self::Inside, b'"') => Self::Outside,
            (Self::Inside, b'\\') => Self::Escaped,
            (Self::Inside, _) => Self::Inside,
        };
        true
    }
}
