//! Moving jobs between queues: the copy is confirmed and routed before the original is acked.

use std::ops::Deref;
use std::time::Duration;

use tokio::time::sleep;

use super::{Failure, MAX_DELAY, Policy, headers, names};
use crate::{Backoff, Delivery, Error, ErrorKind, Message, Queue, QueueSpec, Result};

const MAX_ATTEMPTS: u32 = 3;
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));

/// The pauses between tries to publish a copy that the broker will not take.
const COPY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));

/// A delivery that goes straight back to its queue if the worker lets go of it.
pub struct Claim {
    delivery: Option<Delivery>,
    has_failed: bool,
    /// Whether the broker is known to have taken the job back.
    pub is_lost: bool,
}

impl Claim {
    pub fn new(delivery: Delivery) -> Self {
        Self { delivery: Some(delivery), has_failed: false, is_lost: false }
    }

    /// A stale delivery is no error: the job will come again.
    pub fn ack(mut self) {
        self.delivery.take().map(Delivery::ack);
    }
}

impl Deref for Claim {
    type Target = Delivery;

    fn deref(&self) -> &Delivery {
        self.delivery.as_ref().expect("only settling takes the delivery")
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // From RabbitMQ 4.3, only the first of these counts toward a delivery limit.
        let give_back = if self.has_failed { Delivery::requeue } else { Delivery::hand_back };
        self.delivery.take().map(give_back);
    }
}

/// Where a failed job went.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Retried,
    DeadLettered,
    /// No copy was made, and the broker delivers the job again.
    Returned,
}

/// Where a failed job's next attempt is made.
#[derive(Clone, Copy)]
pub enum Retry {
    AfterBackoff,
    Alone,
}

pub struct Courier {
    pub queue: Queue,
    pub suspects: String,
    dead_letters: String,
    max_attempts: u32,
    backoff: Backoff,
}

impl Courier {
    pub async fn new(queue: Queue, policy: &Policy) -> Result<Self> {
        let name = queue.name();
        let dead_letters = policy.dead_letter.clone().unwrap_or_else(|| names::dead_letters(&name));
        if dead_letters == name {
            return Err(Error::invalid(format!("{name:?} cannot be its own dead-letter queue")));
        }
        if names::is_private(&dead_letters) {
            return Err(Error::invalid("a dead-letter queue's name cannot start with \"amq.\""));
        }
        if policy.max_attempts == Some(0) {
            return Err(Error::invalid("max_attempts must be at least 1"));
        }
        // This sends nothing, but refuses a bad name now and not at the first dead letter.
        let unchecked = queue.client().queue(QueueSpec::named(&dead_letters).unchecked()).await;
        if let Err(error) = unchecked {
            return Err(Error::new(error.kind(), "unusable dead-letter queue").because(error));
        }
        Ok(Self {
            queue,
            suspects: names::suspects(&name),
            dead_letters,
            max_attempts: policy.max_attempts.unwrap_or(MAX_ATTEMPTS),
            backoff: policy.backoff.unwrap_or(BACKOFF),
        })
    }

    /// Sends a failed job on. While the broker will not take the copy, the job stays unacked:
    /// requeueing it would run it again at once, and use up a quorum queue's delivery limit.
    pub async fn fail(&self, mut claim: Claim, failure: &Failure, retry: Retry) -> Fate {
        claim.has_failed = true;
        let attempts = headers::attempts(&claim).saturating_add(1);
        let queue = self.queue.name();
        tracing::warn!(queue, attempt = attempts, error = failure.text(), "a job failed");
        for tries in 1.. {
            match self.send_on(&claim, attempts, failure, retry).await {
                Ok(fate) => {
                    claim.ack();
                    return fate;
                }
                Err(error) if error.kind() == ErrorKind::Closed => break,
                Err(error) => tracing::error!(queue, %error, "a failed job cannot be moved yet"),
            }
            sleep(COPY_BACKOFF.delay(tries)).await;
        }
        Fate::Returned
    }

    /// Puts a job that was interrupted at the back of its queue, and marks it as such.
    pub async fn mark(&self, job: &Delivery) -> Result<()> {
        self.queue.publish(self.marked(job, headers::attempts(job))).await
    }

    /// Puts a job with those that are to run alone.
    pub async fn isolate(&self, job: &Delivery) -> Result<()> {
        let sent = self.store_suspect(self.marked(job, headers::attempts(job))).await;
        if is_too_large(&sent) { self.store_suspect(headers::bare_copy(job)).await } else { sent }
    }

    /// Waits until the acks so far have left this process, by asking the broker something on the
    /// connection that carries them. Any answer will do.
    pub async fn flush(&self) {
        self.queue.info().await.ok();
    }

    async fn send_on(
        &self,
        job: &Delivery,
        attempts: u32,
        failure: &Failure,
        retry: Retry,
    ) -> Result<Fate> {
        let copy = headers::copy(job, &self.queue.name(), attempts);
        if attempts < self.max_attempts && !failure.is_permanent() {
            let pause = self.backoff.delay(attempts).min(MAX_DELAY);
            let sent = match retry {
                Retry::AfterBackoff => self.queue.publish_after(pause, copy.clone()).await,
                Retry::Alone => self.store_suspect(self.marked(job, attempts)).await,
            };
            if !is_too_large(&sent) {
                return sent.map(|()| Fate::Retried);
            }
        }
        let mut sent = Ok(());
        let explained = headers::with_error(copy.clone(), failure.text());
        for dead_letter in [explained, copy, headers::bare_copy(job)] {
            sent = self.store(&self.dead_letters, QueueSpec::named, dead_letter).await;
            if !is_too_large(&sent) {
                break;
            }
        }
        sent.map(|()| Fate::DeadLettered)
    }

    fn marked(&self, job: &Delivery, attempts: u32) -> Message {
        headers::copy(job, &self.queue.name(), attempts).header(headers::INTERRUPTED, true)
    }

    /// A redelivered suspect has failed an attempt. After a crash of the broker, a classic queue
    /// marks all of its messages so, and a quorum queue only those that were out.
    async fn store_suspect(&self, message: Message) -> Result<()> {
        self.store(&self.suspects, QueueSpec::quorum, message).await
    }

    /// Publishes to `queue`, and creates it if it is missing.
    async fn store(
        &self,
        queue: &str,
        spec: fn(String) -> QueueSpec,
        message: Message,
    ) -> Result<()> {
        let client = self.queue.client();
        match client.default_exchange().publish(queue, message.clone()).await {
            Err(error) if error.kind() == ErrorKind::Unroutable => {
                client.queue(spec(queue.into())).await?.publish(message).await
            }
            result => result,
        }
    }
}

/// What the broker delivered can be invalid only because our headers have made it exceed a frame.
fn is_too_large(sent: &Result<()>) -> bool {
    sent.as_ref().is_err_and(|error| error.kind() == ErrorKind::Invalid)
}
