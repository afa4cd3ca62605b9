//! The inner layers, for this project's own simulation, fuzzers and benchmarks. Not a stable API.

use bytes::Bytes;

pub use crate::config::{Config, Options};
use crate::error::Result;
pub use crate::proto::*;
pub use crate::wire::*;

/// The model of RabbitMQ behind `testing::Broker`.
pub mod model {
    pub use crate::testing::model::*;
}

/// The private methods of the codec's public types.
pub mod raw {
    use super::*;

    #[inline]
    pub fn short_str(bytes: &(impl AsRef<[u8]> + ?Sized)) -> Result<ShortStr<'_>> {
        ShortStr::new("text", bytes)
    }

    #[inline]
    pub fn properties(encoded: Bytes) -> Properties {
        Properties::from_encoded(encoded)
    }

    pub fn encoded(properties: &Properties) -> &[u8] {
        properties.encoded()
    }

    pub fn message(encoded_properties: Bytes, body: Bytes) -> Message {
        Message::from_parts(properties(encoded_properties), body)
    }

    pub fn check(message: &Message, limit: FrameLimit) -> Result<()> {
        message.check(limit)
    }
}
