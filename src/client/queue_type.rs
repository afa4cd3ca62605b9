//! Finding out a queue's type. AMQP cannot ask for it, but RabbitMQ gives it away when it refuses
//! a consumer.

use crate::error::{Error, Result};
use crate::proto::{OnLoss, Request, STREAM_OFFSET};
use crate::wire::method::BasicConsume;
use crate::wire::{EncodedTable, Name, Table};

/// How a queue stores its messages, from [`Queue::detect_type`](crate::Queue::detect_type).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueType {
    /// A queue on one node.
    Classic,
    /// A replicated queue.
    Quorum,
    /// A log, which keeps its messages when they are acked.
    Stream,
    /// Another type, or the broker has cut its answer short after a long name.
    Unknown,
}

impl QueueType {
    /// Makes a request that every type refuses: a stream for the offset's value, and the others
    /// for there being one.
    pub(super) fn question() -> Result<impl Fn(&Name) -> Request> {
        let arguments = EncodedTable::new("argument", &Table::new().with(STREAM_OFFSET, "1?"))?;
        Ok(move |queue: &Name| {
            let (queue, arguments) = (queue.short(), arguments.raw());
            Request::new(&BasicConsume { queue, arguments, ..Default::default() }, OnLoss::Repeat)
        })
    }

    pub(super) fn from_refusal(error: Error) -> Result<Self> {
        let Some(text) = error.broker_text().filter(|_| error.denies_offset()) else {
            return Err(error);
        };
        // What follows the names of the queue and its virtual host.
        Ok(match text.rsplit('\'').next().unwrap_or_default() {
            " of queue type rabbit_classic_queue" => Self::Classic,
            " of queue type rabbit_quorum_queue" => Self::Quorum,
            reason if reason.starts_with(": {invalid_stream_offset_arg") => Self::Stream,
            _ => Self::Unknown,
        })
    }
}
