//! Publishing for later.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::ladder::{Gate, Ladder, Side, Ticks};
use super::names;
use crate::{
    Client, Confirm, Error, ErrorKind, Exchange, ExchangeSpec, Message, Queue, QueueSpec,
    ReplyCode, Result,
};

/// The longest delay: 30 days.
pub const MAX_DELAY: Duration = Duration::from_secs(30 * 24 * 60 * 60);

impl Queue {
    /// Publishes a message that reaches the queue after `delay`, and never sooner.
    ///
    /// `Ok` means that the queue exists and that the broker has stored the message, which then needs
    /// no client. If the queue is missing or full when the time comes, the broker keeps the message
    /// and tries again every three minutes. The first delay declares the
    /// [queues that messages wait in](crate::jobs#delay-topology). The message's expiration is moved
    /// to a header, and no longer applies. A delay of zero is a plain publish.
    ///
    /// # Errors
    ///
    /// Those of [`publish`](Self::publish), whose cancel safety this shares:
    /// [`Unroutable`](ErrorKind::Unroutable) if the queue is missing now,
    /// [`Refused`](ErrorKind::Refused) if the user may not declare the delay's queues, and
    /// [`Invalid`](ErrorKind::Invalid) for a delay over [`MAX_DELAY`] or a `BCC` header.
    pub async fn publish_after(&self, delay: Duration, message: impl Into<Message>) -> Result<()> {
        let exchange = self.client().default_exchange();
        exchange.publish_after(delay, self.name(), message).await
    }

    /// Starts a [`publish_after`](Self::publish_after), as [`submit`](Self::submit) starts a
    /// publish. It looks for the queue only every two seconds, or up to a minute over a slow link;
    /// a message for one that was deleted in between is confirmed, and kept until the queue is
    /// back. It has the errors of `publish_after`, here or from the [`Confirm`], and the cancel
    /// safety of `submit`.
    pub async fn submit_after(
        &self,
        delay: Duration,
        message: impl Into<Message>,
    ) -> Result<Confirm> {
        self.client().default_exchange().submit_after(delay, self.name(), message).await
    }
}

impl Exchange {
    /// Publishes a message that is routed after `delay`; see [`Queue::publish_after`].
    ///
    /// `Ok` means that the exchange exists and that the broker has stored the message. If it reaches
    /// no queue when its time comes, the broker keeps it and tries again every three minutes, and
    /// 32 such messages hold up the later ones for their [gate](crate::jobs#delay-topology). With
    /// [`allow_unroutable`](Self::allow_unroutable) the broker tries only once.
    pub async fn publish_after(
        &self,
        delay: Duration,
        routing_key: impl AsRef<[u8]>,
        message: impl Into<Message>,
    ) -> Result<()> {
        let message = message.into();
        if delay.is_zero() {
            return self.publish(routing_key, message).await;
        }
        let publish =
            async { Trip::plan(self, routing_key.as_ref(), delay)?.publish(&message).await };
        publish.await.map_err(|error| error.with_message(message))
    }

    /// Starts a [`publish_after`](Self::publish_after); see [`Queue::submit_after`].
    pub async fn submit_after(
        &self,
        delay: Duration,
        routing_key: impl AsRef<[u8]>,
        message: impl Into<Message>,
    ) -> Result<Confirm> {
        let message = message.into();
        if delay.is_zero() {
            return self.submit(routing_key, message).await;
        }
        let submit =
            async { Trip::plan(self, routing_key.as_ref(), delay)?.submit(&message).await };
        submit.await.map_err(|error| error.with_message(message))
    }
}

/// One message's way down the ladder.
struct Trip<'a> {
    client: &'a Client,
    destination: Destination<'a>,
    routing_key: &'a [u8],
    gate: Gate,
    due: Instant,
}

#[derive(Clone, Copy)]
enum Destination<'a> {
    Queue(&'a str),
    /// A queue that need not exist.
    AnyQueue,
    Exchange(&'a str),
}

impl<'a> Trip<'a> {
    fn plan(exchange: &'a Exchange, routing_key: &'a [u8], delay: Duration) -> Result<Self> {
        if delay > MAX_DELAY {
            return Err(Error::invalid(format!("the delay is {delay:?}; the limit is 30 days")));
        }
        let must_arrive = !exchange.allows_unroutable();
        let (destination, gate) = match exchange.name() {
            "" => {
                let queue = str::from_utf8(routing_key)
                    .map_err(|_| Error::invalid("the routing key is no queue name: not UTF-8"))?;
                let destination =
                    if must_arrive { Destination::Queue(queue) } else { Destination::AnyQueue };
                (destination, Gate::to_queue(queue, must_arrive))
            }
            name => {
                (Destination::Exchange(name), Gate::to_exchange(name, routing_key, must_arrive))
            }
        };
        let (client, due) = (exchange.client(), Instant::now() + delay);
        Ok(Self { client, destination, routing_key, gate, due })
    }

    async fn publish(&self, message: &Message) -> Result<()> {
        before_publishing(self.client, self.check_destination()).await?;
        let publish = async || self.submit(message).await?.await;
        match publish().await {
            Err(error) if is_gone(&error) => self.client.extension::<Ladder>().forget().await,
            result => return result,
        }
        publish().await
    }

    async fn submit(&self, message: &Message) -> Result<Confirm> {
        if message.properties().header("BCC")?.is_some() {
            return Err(Error::invalid("the broker forgets a BCC header during a delay; use CC"));
        }
        let (ladder, top) = (self.client.extension::<Ladder>(), Ticks::until(self.due).top());
        let (side, check) = (Side::of(message), self.check_destination());
        let prepare = ladder.prepare(self.client, side, top, &self.gate, check);
        before_publishing(self.client, prepare).await?;
        // The time that took is part of the delay.
        let ticks = Ticks::until(self.due);
        let entrance = ExchangeSpec::named(names::rung(ticks.top())).unchecked();
        let message = ticks.steer(message.clone(), &self.gate);
        self.client.exchange(entrance).await?.submit(self.routing_key, message).await
    }

    /// Fails as a plain publish to a missing destination would.
    async fn check_destination(&self) -> Result<()> {
        let checked = match self.destination {
            Destination::AnyQueue => Ok(()),
            Destination::Exchange(name) => self.client.exchange(name).await.map(drop),
            Destination::Queue(name) => {
                self.client.queue(QueueSpec::named(name).existing()).await.map(drop)
            }
        };
        match (checked, self.destination) {
            (Err(error), Destination::Queue(_)) if error.is_missing() => {
                Err(Error::new(ErrorKind::Unroutable, "the message has no queue").because(error))
            }
            // Another client's exclusive queue exists, and takes messages from anyone.
            (Err(error), _) if error.code() == Some(ReplyCode::RESOURCE_LOCKED) => Ok(()),
            (checked, _) => checked,
        }
    }
}

fn is_gone(error: &Error) -> bool {
    error.kind() == ErrorKind::Unroutable || error.is_missing()
}

/// Gives a step that a message waits for the deadline of a publish, and its result for a time-out.
async fn before_publishing(client: &Client, step: impl Future<Output = Result<()>>) -> Result<()> {
    let limit = client.publish_timeout();
    let result = timeout(limit, step).await.unwrap_or_else(|_| Err(client.timed_out(limit)));
    result.map_err(|error| match error.kind() {
        ErrorKind::Timeout | ErrorKind::Closed => {
            Error::new(ErrorKind::NotSent, "the message was not sent").because(error)
        }
        _ => error,
    })
}
