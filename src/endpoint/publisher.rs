//! Publishing to an endpoint.

use std::time::Duration;

use super::description::Endpoint;
use crate::{
    BatchResults, Client, Confirm, Exchange, ExchangeSpec, Message, Queue, QueueSpec, Result,
};

/// Publishes to an [`Endpoint`], and keeps its exchange, queue and binding on the broker. Clones
/// are cheap.
#[derive(Clone, Debug)]
pub struct Publisher {
    exchange: Exchange,
    routing_key: Option<String>,
    _queue: Option<Queue>,
    is_transient: bool,
    awaits_confirms: bool,
}

impl Endpoint {
    /// Connects, and makes sure of the exchange, the queue and their binding.
    ///
    /// # Errors
    ///
    /// Those of [`check`](Self::check), [`Builder::connect`](crate::Builder::connect) and [`Client::queue`].
    ///
    /// # Cancel safety
    ///
    /// If dropped, the connection is closed. What was declared stays.
    pub async fn publisher(&self) -> Result<Publisher> {
        self.check()?;
        self.publisher_on(&self.builder().connect().await?).await
    }

    /// Like [`publisher`](Self::publisher), on a client that is already connected.
    pub async fn publisher_on(&self, client: &Client) -> Result<Publisher> {
        self.publisher_with(client, |exchange| exchange, |queue| queue).await
    }

    /// Like [`publisher_on`](Self::publisher_on), but first adjusts the exchange and the queue, for
    /// settings that have no key.
    pub async fn publisher_with(
        &self,
        client: &Client,
        adjust_exchange: impl FnOnce(ExchangeSpec) -> ExchangeSpec,
        adjust_queue: impl FnOnce(QueueSpec) -> QueueSpec,
    ) -> Result<Publisher> {
        self.check()?;
        let exchange = self.open_exchange(client, adjust_exchange).await?;
        let queue = match self.named_queue() {
            Some(spec) => Some(client.queue(adjust_queue(spec)).await?),
            None => None,
        };
        Ok(Publisher::new(self, exchange, queue))
    }
}

impl Publisher {
    fn new(endpoint: &Endpoint, exchange: Exchange, queue: Option<Queue>) -> Self {
        let may_be_dropped = endpoint.subscribe_mode || endpoint.delayed_ack;
        Self {
            exchange: if may_be_dropped { exchange.allow_unroutable() } else { exchange },
            routing_key: endpoint.key().map(Into::into),
            _queue: queue,
            is_transient: endpoint.no_persistence,
            awaits_confirms: !endpoint.delayed_ack,
        }
    }

    /// The client, to [close](Client::close) before the program exits.
    pub fn client(&self) -> &Client {
        self.exchange.client()
    }

    /// The endpoint's routing key, or else the name of its queue. With neither, messages go with
    /// an empty key.
    pub fn routing_key(&self) -> Option<&str> {
        self.routing_key.as_deref()
    }

    /// Publishes a message, with the errors and cancel safety of [`Queue::publish`].
    ///
    /// With `delayed_ack` it waits only for room, so `Ok` does **not** mean that the message
    /// arrived; [`Client::close`] tells of failures.
    pub async fn publish(&self, message: impl Into<Message>) -> Result<()> {
        let (key, message) = (self.key(), self.prepare(message.into()));
        if self.awaits_confirms {
            self.exchange.publish(key, message).await
        } else {
            self.exchange.publish_unconfirmed(key, message).await
        }
    }

    /// Starts a publish, and waits only for room; see [`Queue::submit`].
    pub async fn submit(&self, message: impl Into<Message>) -> Result<Confirm> {
        self.submit_to(self.key(), message).await
    }

    /// Like [`submit`](Self::submit), with a routing key in place of the endpoint's.
    pub async fn submit_to(
        &self,
        routing_key: impl AsRef<[u8]>,
        message: impl Into<Message>,
    ) -> Result<Confirm> {
        self.exchange.submit(routing_key, self.prepare(message.into())).await
    }

    /// Like [`submit_to`](Self::submit_to), for a message that is routed after `delay`; see
    /// [`Exchange::submit_after`].
    pub async fn submit_after(
        &self,
        delay: Duration,
        routing_key: impl AsRef<[u8]>,
        message: impl Into<Message>,
    ) -> Result<Confirm> {
        self.exchange.submit_after(delay, routing_key, self.prepare(message.into())).await
    }

    /// Publishes messages in order, pipelined, with a result for each; see
    /// [`Queue::publish_batch`]. It waits for the confirms even with `delayed_ack`.
    pub fn publish_batch(
        &self,
        messages: impl IntoIterator<IntoIter: Send, Item: Into<Message>>,
    ) -> impl Future<Output = BatchResults> + Send {
        let addressed = messages.into_iter().map(|it| (self.key(), self.prepare(it.into())));
        self.exchange.publish_batch(addressed)
    }

    fn key(&self) -> &str {
        self.routing_key().unwrap_or_default()
    }

    #[inline]
    fn prepare(&self, message: Message) -> Message {
        if self.is_transient { message.transient() } else { message }
    }
}
