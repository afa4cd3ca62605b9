//! A buffer over text that is still arriving.

use std::io::{self, BufRead, BufReader, Read};

use bytes::{Buf, Bytes, BytesMut};
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memchr2_iter;

use super::Sink;

const CHUNK: usize = 64 << 10;

/// The first bytes of the byte-order marks of UTF-8 and UTF-16.
const MARK_STARTS: [u8; 3] = [0xef, 0xfe, 0xff];

pub struct Text<'a> {
    pub sink: &'a mut Sink,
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

impl<'a> Text<'a> {
    pub fn decode(reader: Box<dyn Read>, sink: &'a mut Sink) -> io::Result<Self> {
        let mut reader = BufReader::with_capacity(CHUNK, reader);
        let first = reader.fill_buf()?.first().copied();
        // The decoder waits for three bytes, which would hold back a first line such as "1".
        if first.is_some_and(|first| MARK_STARTS.contains(&first)) {
            let mut decoder = DecodeReaderBytesBuilder::new();
            let decoded = decoder.utf8_passthru(true).strip_bom(true).build(reader);
            reader = BufReader::with_capacity(CHUNK, Box::new(decoded));
        }
        let (buffer, has_ended) = (BytesMut::new(), first.is_none());
        Ok(Self { sink, reader, buffer, has_ended, line: 1, last_byte: 0 })
    }

    /// The number of the line that the unread text starts on.
    pub fn line(&self) -> Option<u64> {
        Some(self.line)
    }

    pub fn unread(&self) -> &[u8] {
        &self.buffer
    }

    /// Shows `find` each unread byte once, a piece at a time, until it gives a position in its piece.
    pub fn search(
        &mut self,
        limit: usize,
        mut find: impl FnMut(&[u8]) -> Option<usize>,
    ) -> io::Result<Search> {
        let mut searched = 0;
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
            self.sink.flush()?;
            let chunk = self.reader.fill_buf()?;
            let length = chunk.len();
            self.buffer.extend_from_slice(chunk);
            self.reader.consume(length);
            self.has_ended = length == 0;
        }
        Ok(!self.has_ended)
    }
}
