//! The calls that delay a message.

use std::time::Duration;

use tokio::time::timeout;

use super::gate::Gate;
use super::ladder::Rung;
use super::route::{KnownParts, Part};
use crate::jobs::headers;
use crate::jobs::names::{self, DelayNames};
use crate::{
    Builder, Client, Confirm, Error, ErrorKind, Exchange, ExchangeSpec, Message, Queue, Result,
};

/// The longest delay: 30 days.
pub const MAX_DELAY: Duration = Duration::from_secs(30 * 24 * 60 * 60);

impl Builder {
    /// Puts `prefix` before the names of the [queues that delayed messages wait
    /// in](crate::jobs#delay-topology), with nothing in between. Without one, all applications in a
    /// virtual host share those queues, and can read each other's delayed messages.
    ///
    /// A delay is [`Invalid`](ErrorKind::Invalid) if the prefix has over 100 bytes, or starts with
    /// `amq.`. Messages that wait under another prefix still arrive.
    pub fn delay_prefix(self, prefix: impl Into<String>) -> Self {
        self.extension(DelayNames::with_prefix(prefix.into()))
    }
}

impl Queue {
    /// Publishes a message that reaches the queue after `delay`, and never sooner.
    ///
    /// `Ok` means that the queue exists and that the broker has stored the message, which then needs
    /// no client. If the queue is missing or full when the time comes, the broker keeps the message
    /// and tries again every three minutes. A delay declares the
    /// [queues that it waits in](crate::jobs#delay-topology). The message's expiration is moved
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
    /// publish. It looks for the queue only every two seconds;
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
    ///
    /// It is [`Refused`](ErrorKind::Refused) if a [policy](crate::jobs#policies) would replace the
    /// routing key on the way.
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
            async { Delayed::new(self, routing_key.as_ref(), delay, &message)?.publish().await };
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
            async { Delayed::new(self, routing_key.as_ref(), delay, &message)?.submit().await };
        submit.await.map_err(|error| error.with_message(message))
    }
}

/// One message, and its way down the ladder.
struct Delayed<'a> {
    client: &'a Client,
    routing_key: &'a [u8],
    message: Message,
    entrance: String,
    /// What must exist for the message to arrive.
    destination: Option<Part>,
    route: Vec<Part>,
}

impl<'a> Delayed<'a> {
    fn new(to: &'a Exchange, key: &'a [u8], delay: Duration, message: &Message) -> Result<Self> {
        if delay > MAX_DELAY {
            return Err(Error::invalid(format!("the delay is {delay:?}; the limit is 30 days")));
        }
        if message.properties().header("BCC")?.is_some() {
            return Err(Error::invalid("the broker forgets a BCC header during a delay; use CC"));
        }
        let names = to.client().extension::<DelayNames>();
        names.check()?;
        let queue = to.name().is_empty().then(|| str::from_utf8(key)).transpose();
        let queue =
            queue.map_err(|_| Error::invalid("the routing key is no queue name: not UTF-8"))?;
        let destination = match queue {
            Some(queue) => (!to.allows_unroutable()).then(|| Part::Queue(queue.into())),
            None => Some(Part::Exchange(to.name().into())),
        };
        // A private queue never comes back under its name, and must leave no gate behind.
        let gate = if to.allows_unroutable() || queue.is_some_and(names::is_private) {
            Gate::lossy(&names, to.name())
        } else if let (Some(queue), None) = (queue, message.properties().header("CC")?) {
            Gate::to_queue(&names, queue)
        } else {
            Gate::to_exchange(&names, to.name(), key)
        };

        let rungs = Rung::all_for(delay, message);
        let mut message = headers::delayable(message.clone()).header(headers::GATE, &gate.name);
        for (name, value) in rungs.iter().map(|rung| rung.header()) {
            message = message.header(name, value);
        }
        let entrance = rungs.last().expect("a delay has a tick").entrance(&names);
        let trial = gate.needs_the_messages_key().then_some(Part::Trial);
        let route = rungs.into_iter().map(Part::Rung).chain([Part::Gate(gate)]).chain(trial);
        let (client, route) = (to.client(), route.collect());
        Ok(Self { client, routing_key: key, message, entrance, destination, route })
    }

    async fn publish(mut self) -> Result<()> {
        if let Some(destination) = self.destination.take() {
            before_publishing(self.client, destination.establish(self.client)).await?;
        }
        let publish = async || self.submit().await?.await;
        match publish().await {
            Err(error) if is_gone(&error) => self.client.extension::<KnownParts>().forget(),
            result => return result,
        }
        publish().await
    }

    async fn submit(&self) -> Result<Confirm> {
        let known = self.client.extension::<KnownParts>();
        let prepare = async {
            known.ensure(self.client, self.destination.iter().cloned()).await?;
            known.ensure(self.client, [Part::Due].into_iter()).await?;
            known.ensure(self.client, self.route.iter().cloned()).await
        };
        before_publishing(self.client, prepare).await?;
        let entrance =
            self.client.exchange(ExchangeSpec::named(&self.entrance).unchecked()).await?;
        entrance.submit(self.routing_key, self.message.clone()).await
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
