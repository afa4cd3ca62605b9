//! A request that is ready to be written.

use bytes::Bytes;

use crate::error::Result;
use crate::wire::{Encode, FrameLimit, MethodId};

#[derive(Clone, Debug)]
pub struct Request {
    pub(in crate::proto) id: MethodId,
    pub(in crate::proto) payload: Bytes,
}

impl Request {
    pub fn new(method: &impl Encode) -> Self {
        Self { id: method.id(), payload: method.to_bytes() }
    }

    /// The broker would answer a frame that is too large by closing the connection.
    pub(in crate::proto) fn within(self, limit: FrameLimit) -> Result<Self> {
        limit.check("the request's arguments", self.payload.len()).map(|()| self)
    }
}
