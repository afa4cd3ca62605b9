//! What the broker's replies say.

use crate::error::{Error, Result};
use crate::wire::Method;

/// What the broker says of a queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueInfo {
    /// The queue's name.
    pub name: String,
    /// The messages that wait, not counting those delivered and not yet settled.
    pub messages: u32,
    /// The consumers, of all clients.
    pub consumers: u32,
}

pub fn queue_info(reply: &[u8]) -> Result<QueueInfo> {
    let Method::QueueDeclareOk(ok) = Method::parse(reply)? else { return Err(wrong_kind()) };
    Ok(QueueInfo {
        name: ok.queue.to_string(),
        messages: ok.message_count,
        consumers: ok.consumer_count,
    })
}

pub fn message_count(reply: &[u8]) -> Result<u32> {
    match Method::parse(reply)? {
        Method::QueuePurgeOk(ok) => Ok(ok.message_count),
        Method::QueueDeleteOk(ok) => Ok(ok.message_count),
        _ => Err(wrong_kind()),
    }
}

fn wrong_kind() -> Error {
    Error::protocol("a reply of the wrong kind")
}
