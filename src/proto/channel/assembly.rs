//! Joins a method, a header and body frames into one message.

use bytes::{Buf, Bytes};

use super::content::Content;
use crate::error::{Error, Result};
use crate::wire::{ContentHeader, Properties};

/// The message that is arriving on one channel.
#[derive(Default)]
pub struct Assembly {
    method: Option<Bytes>,
    header: Option<(Properties, usize)>,
    /// Grows with what arrives, never with what the header declares.
    body: Vec<u8>,
}

impl Assembly {
    #[inline]
    pub fn expect_method(&self) -> Result<()> {
        match self.method {
            None => Ok(()),
            Some(_) => Err(Error::protocol("a method in the middle of a message")),
        }
    }

    #[inline]
    pub fn begin(&mut self, method: Bytes) {
        self.method = Some(method);
    }

    #[inline]
    pub fn header(&mut self, mut payload: Bytes) -> Result<Option<Content>> {
        if self.method.is_none() || self.header.is_some() {
            return Err(Error::protocol("a content header out of place"));
        }
        let size = ContentHeader::parse(&payload)?.body_size;
        payload.advance(ContentHeader::PREFIX);
        self.header = Some((Properties::from_encoded(payload), size));
        Ok(if size == 0 { self.finish(Bytes::new()) } else { None })
    }

    #[inline]
    pub fn body(&mut self, piece: Bytes) -> Result<Option<Content>> {
        let size = match self.header {
            Some((_, size)) if self.body.len() + piece.len() <= size => size,
            _ => return Err(Error::protocol("more body than the content header declared")),
        };
        if piece.len() == size {
            return Ok(self.finish(piece));
        }
        self.body.extend_from_slice(&piece);
        if self.body.len() < size {
            return Ok(None);
        }
        let body = std::mem::take(&mut self.body);
        Ok(self.finish(body.into()))
    }

    #[inline]
    fn finish(&mut self, body: Bytes) -> Option<Content> {
        Some(Content { method: self.method.take()?, properties: self.header.take()?.0, body })
    }
}
