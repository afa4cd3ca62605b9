//! Sending dead letters back.

use super::{headers, names};
use crate::{Client, Confirm, Delivery, Error, ErrorKind, Queue, QueueSpec, Result};

/// How many dead letters are on their way at once.
const BATCH: usize = 64;

impl Client {
    /// Sends the jobs in the queue `dead_letters` back to the queues that they failed in, with their
    /// attempts reset, and returns their number. Jobs that arrive meanwhile are left.
    ///
    /// # Errors
    ///
    /// [`Refused`](ErrorKind::Refused) (404) if there is no such queue. A job that cannot be sent
    /// back stays in that queue, and holds up no other; the error counts them, and has the kind of
    /// the first, such as [`Unroutable`](ErrorKind::Unroutable) if its queue is gone.
    ///
    /// # Cancel safety
    ///
    /// If dropped, no job is lost, but some may be in both queues.
    pub async fn revive(&self, dead_letters: &str) -> Result<u64> {
        let queue = self.queue(QueueSpec::named(dead_letters).existing()).await?;
        let mut unseen = queue.depth().await?;
        let (mut revived, mut left, mut first_error) = (0, 0, None);
        while unseen > 0 {
            let mut batch = Vec::new();
            while unseen > 0 && batch.len() < BATCH {
                unseen -= 1;
                match queue.get().await? {
                    Some(job) => batch.push((self.send_back(&job, dead_letters).await, job)),
                    None => unseen = 0,
                }
            }
            for (submitted, job) in batch {
                match async { submitted?.await }.await {
                    Ok(()) => revived += u64::from(job.ack().is_ok()),
                    Err(error) if error.is_timeout() => return Err(error),
                    Err(error) => {
                        leave(job, &queue).await;
                        left += 1;
                        first_error.get_or_insert(error);
                    }
                }
            }
        }
        // The answer comes after the acks have gone out.
        queue.info().await?;
        first_error.map_or(Ok(revived), |error| {
            let text = format!("{revived} dead letters were sent back, and {left} could not be");
            Err(Error::new(error.kind(), text).because(error))
        })
    }

    async fn send_back(&self, job: &Delivery, dead_letters: &str) -> Result<Confirm> {
        let noted = headers::read(job, headers::QUEUE);
        let (queue, copy) = match noted.as_ref().and_then(|queue| queue.as_str()) {
            Some(queue) => (Some(queue), headers::copy(job, queue, 0)),
            None => (names::owner_of(dead_letters), headers::bare_copy(job)),
        };
        let queue = queue.ok_or_else(|| {
            Error::new(ErrorKind::Malformed, "the message does not say which queue it is from")
        })?;
        self.default_exchange().submit(queue, copy).await
    }
}

/// Handing a dead letter back counts toward a quorum queue's delivery limit, so one that has
/// been out before is swapped for a copy.
async fn leave(job: Delivery, dead_letters: &Queue) {
    if job.redelivered() {
        dead_letters.send_to_back(vec![job]).await.ok();
    } else {
        job.hold();
    }
}
