//! A buffer over text that is still arriving.

use std::io::{self, BufRead, BufReader, Read};

use bytes::{Buf, Bytes, BytesMut};
use memchr::memchr2_iter;

use super::item::Items;

const CHUNK: usize = 64 << 10;

pub struct Buffer<'a> {
    pub items: &'a mut Items,
    reader: BufReader<Box<dyn Read>>,
    buffer: BytesMut,
    has_ended: bool,
    line: u64,
    last_byte: u8,
}

/// How a search ended.
pub enum Search {
    At(usize),
    /// The input ended after this many bytes.
    End(usize),
    TooFar,
}

impl<'a> Buffer<'a> {
    pub fn new(reader: Box<dyn Read>, items: &'a mut Items) -> Self {
        let (reader, buffer) = (BufReader::with_capacity(CHUNK, reader), BytesMut::new());
        Self { items, reader, buffer, has_ended: false, line: 1, last_byte: 0 }
    }

    /// Reads from `start` on without taking anything, and ends past the limit of an item.
    pub fn look_ahead(&mut self, start: usize) -> impl Read {
        LookAhead { text: self, position: start }
    }

    /// The number of the line that the unread text starts on.
    pub fn line(&self) -> Option<u64> {
        Some(self.line)
    }

    pub fn unread(&self) -> &[u8] {
        &self.buffer
    }

    /// Shows `find` each byte from `start` once, a piece at a time, until it gives a position in one.
    pub fn search(
        &mut self,
        start: usize,
        limit: usize,
        mut find: impl FnMut(&[u8]) -> Option<usize>,
    ) -> io::Result<Search> {
        let mut searched = start;
        loop {
            let found = find(&self.buffer[searched..]).map(|at| searched + at);
            searched = found.unwrap_or(self.buffer.len());
            match found {
                _ if searched > limit => return Ok(Search::TooFar),
                Some(at) => return Ok(Search::At(at)),
                None if !self.fill()? => return Ok(Search::End(searched)),
                None => {}
            }
        }
    }

    pub fn take(&mut self, length: usize) -> Bytes {
        self.count_lines(length);
        self.buffer.split_to(length).freeze()
    }

    /// Returns the first byte that is not skipped, which stays unread.
    pub fn skip_while(&mut self, is_skipped: impl Fn(&u8) -> bool) -> io::Result<Option<u8>> {
        loop {
            let length = self.buffer.iter().take_while(|byte| is_skipped(byte)).count();
            self.count_lines(length);
            self.buffer.advance(length);
            if !self.buffer.is_empty() || !self.fill()? {
                return Ok(self.buffer.first().copied());
            }
        }
    }

    /// A line ends at LF, at CR or at CRLF.
    fn count_lines(&mut self, length: usize) {
        let text = &self.buffer[..length];
        let before = |at: usize| at.checked_sub(1).map_or(self.last_byte, |at| text[at]);
        let ends =
            memchr2_iter(b'\r', b'\n', text).filter(|at| [before(*at), text[*at]] != *b"\r\n");
        self.line += ends.count() as u64;
        self.last_byte = before(length);
    }

    /// A read may block, so the items so far are sent on first.
    fn fill(&mut self) -> io::Result<bool> {
        if !self.has_ended {
            self.items.flush()?;
            let chunk = self.reader.fill_buf()?;
            let length = chunk.len();
            self.buffer.extend_from_slice(chunk);
            self.reader.consume(length);
            self.has_ended = length == 0;
        }
        Ok(!self.has_ended)
    }
}

struct LookAhead<'a, 'b> {
    text: &'a mut Buffer<'b>,
    position: usize,
}

impl Read for LookAhead<'_, '_> {
    #[inline]
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.position == self.text.buffer.len() && self.position <= self.text.items.limit {
            self.text.fill()?;
        }
        let length = (&self.text.buffer[self.position..]).read(out)?;
        self.position += length;
        Ok(length)
    }
}
