//! Sending dead letters back.

use super::death::Death;
use super::options::Transfer;
use super::sink::{Outcome, Sink};
use crate::{Client, Confirm, Delivery, Error, ErrorKind, Exchange, QueueSpec, Result};

/// A [`Sink`] that sends each dead letter back to the queue that it [died](Death) in, with its
/// attempts reset. One that cannot be sent back stays where it is, and holds up no other.
#[derive(Debug)]
pub struct Revival {
    by_name: Exchange,
    dead_letters: String,
    destination: Option<String>,
}

impl Revival {
    /// For messages from the queue `dead_letters`.
    pub fn new(client: &Client, dead_letters: impl Into<String>) -> Self {
        let by_name = client.default_exchange();
        Self { by_name, dead_letters: dead_letters.into(), destination: None }
    }

    /// Sends them all to `queue` instead.
    #[must_use]
    pub fn to(self, queue: impl Into<String>) -> Self {
        Self { destination: Some(queue.into()), ..self }
    }

    async fn submit(&self, letter: &Delivery) -> Result<Confirm> {
        let (death, mut letter) = (Death::of(letter), letter.snapshot());
        if let Some(Death { exchange, routing_key, .. }) = &death {
            letter.read_as(&letter.to_message(), exchange, routing_key)?;
        }
        let queue = self.destination.clone().or(death.map(|death| death.queue));
        let (queue, copy) = letter.revived(queue, &self.dead_letters).ok_or_else(|| {
            Error::new(ErrorKind::Malformed, "the message does not say which queue it is from")
        })?;
        self.by_name.submit(queue, copy).await
    }
}

impl Sink for Revival {
    async fn deliver(&mut self, batch: &[Delivery], outcomes: &mut Vec<Outcome>) {
        outcomes.push(self.submit(&batch[0]).await.into());
    }

    fn outlasts_failures(&self) -> bool {
        true
    }
}

impl Client {
    /// Sends the messages in the queue `dead_letters` back to the queues that they died in, with
    /// their attempts reset, and returns their number. Those that arrive meanwhile are left. To
    /// choose among them, run a [`Transfer`] into a [`Revival`].
    ///
    /// # Errors
    ///
    /// [`Refused`](ErrorKind::Refused) (404) if there is no such queue. A message that cannot be
    /// sent back stays in that queue, and holds up no other; the error counts them, and has the kind
    /// of the first, such as [`Unroutable`](ErrorKind::Unroutable) if its queue is gone.
    ///
    /// # Cancel safety
    ///
    /// If dropped, no message is lost, but some may be in both queues.
    pub async fn revive(&self, dead_letters: &str) -> Result<u64> {
        let queue = self.queue(QueueSpec::named(dead_letters).existing()).await?;
        let report = Transfer::new(queue).drain().run(&mut Revival::new(self, dead_letters)).await;
        let (revived, left) = (report.delivered, report.failed);
        report.error.map_or(Ok(revived), |error| {
            let text = format!("{revived} dead letters were sent back, and {left} could not be");
            Err(Error::new(error.kind(), text).because(error))
        })
    }
}
