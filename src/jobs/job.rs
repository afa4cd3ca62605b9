//! What a handler is given.

use std::ops::Deref;

use tokio::time::Instant;

use super::headers;
use super::policy::{MAX_ATTEMPTS, TIMEOUT};
use crate::testing::TestDelivery;
use crate::{Delivery, Message, Result, ShortStr};

/// One attempt at a message.
///
/// It reads as a [`Delivery`] that the worker settles. On every attempt the body, properties,
/// headers, exchange and routing key are those that the producer published.
///
/// ```
/// let job = leveret::jobs::Job::new("hello")?.with_attempt(2);
/// assert_eq!((job.text()?, job.attempt()), ("hello", 2));
/// # Ok::<(), leveret::Error>(())
/// ```
#[derive(Debug)]
pub struct Job {
    delivery: Delivery,
    attempt: u32,
    is_last_attempt: bool,
    deadline: Instant,
    has_checked_user: bool,
}

impl Job {
    /// A first attempt at `message`, for a unit test. Fails with
    /// [`Invalid`](crate::ErrorKind::Invalid) where a publish would. For a job with a routing key,
    /// convert the delivery from a [`TestDelivery`](crate::testing::TestDelivery).
    pub fn new(message: impl Into<Message>) -> Result<Self> {
        Ok(TestDelivery::new(message).build()?.0.into())
    }

    /// Sets the attempt's number, for a unit test. As by default, the third is the last.
    #[must_use]
    pub fn with_attempt(self, attempt: u32) -> Self {
        Self { attempt, is_last_attempt: attempt >= MAX_ATTEMPTS, ..self }
    }

    /// The number of this attempt, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Whether the job is dead-lettered if this attempt fails.
    pub fn is_last_attempt(&self) -> bool {
        self.is_last_attempt
    }

    /// When this attempt [times out](super::Worker::timeout).
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// The publisher's login, if the broker has checked it on this very message. On a copy, the
    /// `user_id` among the properties comes from a header, which any publisher could have written.
    pub fn checked_user_id(&self) -> Option<ShortStr<'_>> {
        self.properties().user_id().filter(|_| self.has_checked_user)
    }

    /// A view that the handler may keep for as long as it likes, while the worker settles `delivery`.
    #[inline]
    pub(super) fn of(
        delivery: &Delivery,
        has_travelled: bool,
        attempt: u32,
        is_last_attempt: bool,
        deadline: Instant,
    ) -> Result<Self> {
        let has_checked_user = !has_travelled || delivery.properties().user_id().is_some();
        let delivery = if has_travelled { as_published(delivery)? } else { delivery.snapshot() };
        Ok(Self { delivery, attempt, is_last_attempt, deadline, has_checked_user })
    }
}

/// A copy to read, without what retries and delays have changed.
pub fn as_published(delivery: &Delivery) -> Result<Delivery> {
    let [exchange, routing_key] = headers::origin(delivery);
    let redelivered =
        delivery.redelivered() || headers::read(delivery, headers::INTERRUPTED).is_some();
    let view = TestDelivery::new(headers::original(delivery));
    let view = view.exchange(exchange).routing_key(routing_key);
    Ok(if redelivered { view.redelivered() } else { view }.build()?.0.snapshot())
}

impl From<Delivery> for Job {
    fn from(delivery: Delivery) -> Self {
        let deadline = Instant::now() + TIMEOUT;
        Self { delivery, attempt: 1, is_last_attempt: false, deadline, has_checked_user: true }
    }
}

impl Deref for Job {
    type Target = Delivery;

    fn deref(&self) -> &Delivery {
        &self.delivery
    }
}
