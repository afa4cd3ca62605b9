//! The description of a consumer.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::error::{Error, Result};
use crate::proto::{CONSUMER_PRIORITY, Consume, STREAM_OFFSET};
use crate::wire::{Name, Table, Value};

pub const NEVER_EMPTIES: &str = "a stream cannot be read until it is empty, since it never empties";

/// Options for [`Queue::consume_with`](crate::Queue::consume_with) and its like.
///
/// ```
/// let options = leveret::ConsumeOptions::new().prefetch(10).priority(5);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ConsumeOptions {
    prefetch: Option<u16>,
    tag: Option<String>,
    exclusive: bool,
    no_ack: bool,
    until_empty: bool,
    /// Why the queue must not be a stream.
    stream_refusal: Option<&'static str>,
    arguments: Table,
}

/// Where to start reading a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StreamOffset {
    /// At the oldest message that the stream still has.
    First,
    /// At the last chunk, which holds the newest message and perhaps some before it.
    Last,
    /// At the next message to be published.
    Next,
    /// At this [offset](crate::Delivery::stream_offset), or the nearest that exists.
    At(u64),
    /// At the first chunk written at or after this time, rounded down to a second.
    Since(SystemTime),
}

impl From<StreamOffset> for Value {
    fn from(offset: StreamOffset) -> Self {
        match offset {
            StreamOffset::First => "first".into(),
            StreamOffset::Last => "last".into(),
            StreamOffset::Next => "next".into(),
            StreamOffset::At(offset) => Self::I64(offset.try_into().unwrap_or(i64::MAX)),
            StreamOffset::Since(time) => {
                Self::Timestamp(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs())
            }
        }
    }
}

impl ConsumeOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many unsettled deliveries the consumer may have: 100 by default, and at least 1. This
    /// bounds its memory.
    pub fn prefetch(self, deliveries: u16) -> Self {
        Self { prefetch: Some(deliveries), ..self }
    }

    /// The consumer's name in the broker's tools.
    pub fn tag(self, tag: impl Into<String>) -> Self {
        Self { tag: Some(tag.into()), ..self }
    }

    /// Makes this the queue's only consumer; the broker refuses (403) if it has another. Quorum
    /// queues ignore this.
    pub fn exclusive(self) -> Self {
        Self { exclusive: true, ..self }
    }

    /// Consumers with a higher priority get messages first, while their prefetch has room.
    pub fn priority(self, priority: i32) -> Self {
        self.argument(CONSUMER_PRIORITY, priority)
    }

    /// Reads a stream from `offset`. After an interruption the consumer goes on with the oldest
    /// message that was not acked, and requeueing one reads again from there.
    pub fn offset(self, offset: StreamOffset) -> Self {
        self.argument(STREAM_OFFSET, offset)
    }

    /// Ends the consumer, as [`Consumer::cancel`](crate::Consumer::cancel) does, once the queue has
    /// shown that it is empty. It waits out a lost connection, and fails with
    /// [`Timeout`](crate::ErrorKind::Timeout) if the queue gives no answer for as long as a request
    /// may take. With a stream or a plain channel it is [`Invalid`](crate::ErrorKind::Invalid).
    pub fn until_empty(self) -> Self {
        Self { until_empty: true, ..self.refuse_stream(NEVER_EMPTIES) }
    }

    /// Has the broker count each message as acked when it sends it, so that a crash or a lost
    /// connection loses messages. Only a plain [`Channel`](crate::Channel) offers this. Prefetch
    /// does not apply: the consumer ends with [`Limit`](crate::ErrorKind::Limit) if 65,536 messages
    /// or 256 MiB are waiting for it.
    pub fn no_ack(self) -> Self {
        Self { no_ack: true, ..self }
    }

    /// Sets any argument of `basic.consume`.
    pub fn argument(mut self, name: impl AsRef<[u8]>, value: impl Into<Value>) -> Self {
        self.arguments.insert(name, value);
        self
    }

    /// Fails as [`Invalid`](crate::ErrorKind::Invalid), with this text, if the queue is a stream.
    /// For a queue opened by its bare name, that may show only at the first delivery.
    pub fn refuse_stream(self, reason: &'static str) -> Self {
        Self { stream_refusal: Some(reason), ..self }
    }

    pub(super) fn stream_refusal(&self) -> Option<Error> {
        self.stream_refusal.map(Error::invalid)
    }

    pub(super) fn ends_when_empty(&self) -> bool {
        self.until_empty
    }

    pub(super) fn consume(&self) -> Result<Consume> {
        let Self { prefetch, exclusive, no_ack, .. } = *self;
        if prefetch == Some(0) {
            return Err(Error::invalid("the prefetch must be at least 1"));
        }
        let tag = self.tag.as_deref().filter(|tag| !tag.is_empty());
        let tag = tag.map(|tag| Name::new("consumer tag", tag)).transpose()?;
        Ok(Consume { tag, prefetch, no_ack, exclusive, arguments: self.arguments.clone() })
    }
}
