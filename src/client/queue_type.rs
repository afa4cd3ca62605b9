//! Finding out a queue's type. AMQP cannot ask for it, but RabbitMQ gives it away when it refuses
//! a consumer.

use super::declared::Declared;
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
    /// Another type, or the name is too long for the broker's answer to fit.
    Unknown,
}

impl QueueType {
    /// Every type refuses this consumer: a stream for its offset's value, and the others for there
    /// being one.
    pub(super) async fn of(queue: &Declared) -> Result<Self> {
        let name = queue.entity.name();
        // The refusal would cost the connection.
        if name.is_long() && !name.as_str().is_ascii() {
            return Ok(Self::Unknown);
        }
        let arguments = EncodedTable::new("argument", &Table::new().with(STREAM_OFFSET, "1?"))?;
        let consume = |queue: &Name| {
            let (queue, arguments) = (queue.short(), arguments.raw());
            Request::new(&BasicConsume { queue, arguments, ..Default::default() }, OnLoss::Repeat)
        };
        match queue.call(consume).await {
            Err(error) if !error.cost_the_connection() => Self::from_refusal(error),
            _ => Ok(Self::Unknown),
        }
    }

    fn from_refusal(error: Error) -> Result<Self> {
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
