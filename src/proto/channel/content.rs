//! A message from the broker.

use bytes::Bytes;

use crate::wire::{Message, Method, Properties, ShortStr};

/// Below this size, a body that is kept is copied out of the read buffer. It is an eighth of that
/// buffer's usual size, which bounds the memory that a kept body can pin.
const COPY_BELOW: usize = 32 << 10;

/// A delivered, fetched or returned message. Its parts are slices of the read buffer.
#[derive(Clone, Debug)]
pub struct Content {
    /// The payload of `basic.deliver`, `basic.get-ok` or `basic.return`.
    pub method: Bytes,
    pub properties: Properties,
    pub body: Bytes,
}

/// A message from a queue.
pub struct Delivered {
    pub tag: u64,
    pub redelivered: bool,
    pub content: Content,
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

    pub fn consumer_tag(&self) -> ShortStr<'_> {
        match Method::parse(&self.method) {
            Ok(Method::BasicDeliver(method)) => method.consumer_tag,
            _ => ShortStr::default(),
        }
    }

    /// The memory that the body and the properties take.
    #[inline]
    pub fn size(&self) -> usize {
        self.body.len() + self.properties.encoded().len()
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
