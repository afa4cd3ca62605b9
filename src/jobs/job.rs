//! What a handler is given.

use std::ops::Deref;

use super::headers;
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
    has_checked_user: bool,
}

impl Job {
    /// A first attempt at `message`, for a unit test. Fails with
    /// [`Invalid`](crate::ErrorKind::Invalid) where a publish would. For a job with a routing key,
    /// convert the delivery from a [`TestDelivery`](crate::testing::TestDelivery).
    pub fn new(message: impl Into<Message>) -> Result<Self> {
        Ok(TestDelivery::new(message).build()?.0.into())
    }

    /// Sets the attempt's number, for a unit test.
    #[must_use]
    pub fn with_attempt(self, attempt: u32) -> Self {
        Self { attempt, ..self }
    }

    /// The number of this attempt, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The publisher's login, if the broker has checked it on this very message. On a retry, the
    /// `user_id` among the properties comes from a header, which any publisher could have written.
    pub fn checked_user_id(&self) -> Option<ShortStr<'_>> {
        self.properties().user_id().filter(|_| self.has_checked_user)
    }

    /// A view that the handler may keep for as long as it likes, while the worker settles `delivery`.
    pub(super) fn of(delivery: &Delivery) -> Result<Self> {
        if !headers::has_travelled(delivery) {
            return Ok(delivery.snapshot().into());
        }
        let [exchange, routing_key] = headers::origin(delivery);
        let redelivered =
            delivery.redelivered() || headers::read(delivery, headers::INTERRUPTED).is_some();
        let view = TestDelivery::new(headers::original(delivery));
        let view = view.exchange(exchange).routing_key(routing_key);
        Ok(Self {
            delivery: if redelivered { view.redelivered() } else { view }.build()?.0,
            attempt: headers::attempts(delivery).saturating_add(1),
            has_checked_user: delivery.properties().user_id().is_some(),
        })
    }
}

impl From<Delivery> for Job {
    fn from(delivery: Delivery) -> Self {
        Self { delivery, attempt: 1, has_checked_user: true }
    }
}

impl Deref for Job {
    type Target = Delivery;

    fn deref(&self) -> &Delivery {
        &self.delivery
    }
}
