//! The far end of a transfer.

use crate::{Confirm, Delivery, Error, Result};

/// Where a [`Transfer`](super::Transfer) puts messages.
pub trait Sink {
    /// Takes on the first of `batch`, and as many more as suits it, and pushes an outcome for each.
    /// The others are offered again.
    fn deliver(
        &mut self,
        batch: &[Delivery],
        outcomes: &mut Vec<Outcome>,
    ) -> impl Future<Output = ()> + Send;

    /// The most messages to take off the queue for one batch.
    fn batch_size(&self) -> usize {
        usize::MAX
    }

    /// Whether a message that fails is left in the queue while the others go on. The transfer then
    /// reads only the [waiting](super::Transfer::select) messages. A time-out always ends it.
    fn outlasts_failures(&self) -> bool {
        false
    }
}

/// What a [`Sink`] did with a message.
#[derive(Debug)]
pub enum Outcome {
    /// It is safe, and can leave the queue.
    Done,
    /// It is safe once this confirm succeeds.
    Sent(Confirm),
    /// It must stay in the queue.
    Failed(Error),
}

impl From<Result<Confirm>> for Outcome {
    fn from(submitted: Result<Confirm>) -> Self {
        submitted.map_or_else(Self::Failed, Self::Sent)
    }
}
