//! An item for each line that is not blank.

use std::io;

use bytes::Buf;

use super::buffer::{Buffer, Search};

/// Files that were joined with `cat` have their marks in the middle.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub fn cut(text: &mut Buffer) -> io::Result<()> {
    while text.skip_while(is_break)?.is_some() {
        let line = text.line();
        let (Search::At(end) | Search::End(end)) = text.search(0, text.items.limit, find_break)?
        else {
            text.items.refuse_long(line);
            text.skip_while(|byte| !is_break(byte))?;
            continue;
        };
        let mut bytes = text.take(end);
        if bytes.starts_with(BYTE_ORDER_MARK) {
            bytes.advance(BYTE_ORDER_MARK.len());
        }
        if !bytes.trim_ascii().is_empty() {
            text.items.push(line, bytes);
        }
    }
    Ok(())
}

pub fn find_break(bytes: &[u8]) -> Option<usize> {
    memchr::memchr2(b'\r', b'\n', bytes)
}

pub fn is_break(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}
