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

    #[inline(always)]
    pub fn header(&mut self, mut payload: Bytes) -> Result<Option<Content>> {
        if self.method.is_none() || self.header.is_some() {
            return Err(Error::protocol("a content header out of place"));
        }
        let size = ContentHeader::parse(&payload)?.body_size;
        payload.advance(ContentHeader::PREFIX);
        self.header = Some((Properties::from_encoded(payload), size));
        Ok(if size == 0 { self.finish(Bytes::new()) } else { None })
    }

    #[inline(always)]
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

    /// The method and the properties, if a body frame of this size is the whole of their message.
    #[inline(always)]
    pub fn take_head(&mut self, size: usize) -> Option<(Bytes, Properties)> {
        let (properties, _) = self.header.take_if(|it| it.1 == size && self.body.is_empty())?;
        Some((self.method.take()?, properties))
    }

    #[inline(always)]
    fn finish(&mut self, body: Bytes) -> Option<Content> {
        Some(Content { method: self.method.take()?, properties: self.header.take()?.0, body })
    }
}
