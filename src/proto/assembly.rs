//! Joins a method, a header and body frames into one message.

use bytes::{Buf, Bytes};

use crate::error::{Error, Result};
use crate::wire::{ContentHeader, Message, Method, Properties, ShortStr};

/// Below this size, a body that outlives its delivery is copied out of the read buffer. It is an
/// eighth of that buffer's usual size, which bounds the memory that a kept body can pin.
const COPY_BELOW: usize = 32 << 10;

/// A delivered, fetched or returned message. Its parts are slices of the read buffer.
#[derive(Clone, Debug)]
pub struct Content {
    /// The payload of `basic.deliver`, `basic.get-ok` or `basic.return`.
    pub method: Bytes,
    pub properties: Properties,
    pub body: Bytes,
}

impl Content {
    /// The exchange and the routing key.
    pub fn route(&self) -> (ShortStr<'_>, ShortStr<'_>) {
        match Method::parse(&self.method) {
            Ok(Method::BasicDeliver(method)) => (method.exchange, method.routing_key),
            Ok(Method::BasicGetOk(method)) => (method.exchange, method.routing_key),
            Ok(Method::BasicReturn(method)) => (method.exchange, method.routing_key),
            _ => Default::default(),
        }
    }

    /// The memory that the body and the properties take.
    #[inline]
    pub fn size(&self) -> usize {
        self.body.len() + self.properties.encoded().len()
    }

    /// A header in which the broker counts something.
    pub fn count_header(&self, name: &str) -> Option<u64> {
        self.properties.header(name).ok()??.as_i64()?.try_into().ok()
    }

    /// The body, safe to keep for long.
    pub fn detached_body(&self) -> Bytes {
        match &self.body {
            small if small.len() < COPY_BELOW => Bytes::copy_from_slice(small),
            large => large.clone(),
        }
    }

    pub fn to_message(&self) -> Message {
        Message::from_parts(self.properties.detached(), self.detached_body())
    }

    /// A copy that is safe to keep for long.
    pub fn detached(&self) -> Self {
        let method = Bytes::copy_from_slice(&self.method);
        Self { method, properties: self.properties.detached(), body: self.detached_body() }
    }
}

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
