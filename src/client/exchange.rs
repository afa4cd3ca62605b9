//! Exchange mode.

use std::fmt;
use std::sync::Arc;

use super::declared::{Declared, binding};
use super::publish::PublishTarget;
use super::{BatchResults, Client, Confirm, ConsumeOptions, Consumer, ExchangeSpec, QueueSpec};
use crate::error::{Error, Result};
use crate::proto::{Blueprint, EntityKind};
use crate::wire::{Message, Name, Table};

/// An exchange to publish to and subscribe to, made by [`Client::exchange`]. Clones are cheap.
///
/// Publishing works as it does for a [`Queue`](crate::Queue), with a routing key for each message.
#[derive(Clone)]
pub struct Exchange {
    declared: Arc<Declared>,
    name: Name,
    mandatory: bool,
}

impl Client {
    /// Makes sure of an exchange, and returns its handle.
    ///
    /// A bare name only checks that it exists; see [`ExchangeSpec`]. Errors and cancel safety are
    /// those of [`queue`](Self::queue).
    pub async fn exchange(&self, spec: impl Into<ExchangeSpec>) -> Result<Exchange> {
        Declared::build(self, spec.into().blueprint()?).await.map(Exchange::new)
    }

    /// The nameless exchange, which routes a message to the queue that its routing key names.
    pub fn default_exchange(&self) -> Exchange {
        let nameless = Blueprint::assumed(EntityKind::Exchange, Name::default());
        Exchange::new(Declared::assume(self, nameless))
    }
}

impl Exchange {
    fn new(declared: Declared) -> Self {
        let name = declared.entity.name().into_owned();
        Self { declared: Arc::new(declared), name, mandatory: true }
    }

    /// The exchange's name.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    /// The client that this handle belongs to.
    pub fn client(&self) -> &Client {
        &self.declared.client
    }

    /// A handle for which a message that reaches no queue is no error: the broker drops it and
    /// confirms. This suits events that may have no listener.
    #[must_use]
    pub fn allow_unroutable(self) -> Self {
        Self { mandatory: false, ..self }
    }

    /// Whether this handle came from [`allow_unroutable`](Self::allow_unroutable).
    pub fn allows_unroutable(&self) -> bool {
        !self.mandatory
    }

    /// Publishes a message, and waits until every queue that it was routed to has taken
    /// responsibility for it. Errors and cancel safety are those of
    /// [`Queue::publish`](crate::Queue::publish). After a nack, some queues may have the message.
    pub async fn publish(
        &self,
        routing_key: impl AsRef<[u8]>,
        message: impl Into<Message>,
    ) -> Result<()> {
        self.target().publish(routing_key.as_ref(), message.into()).await
    }

    /// Starts a publish, and waits only for room; see [`Queue::submit`](crate::Queue::submit).
    pub async fn submit(
        &self,
        routing_key: impl AsRef<[u8]>,
        message: impl Into<Message>,
    ) -> Result<Confirm> {
        self.target().submit(routing_key.as_ref(), message.into()).await
    }

    /// Publishes pairs of routing key and message, with a result for each; see
    /// [`Queue::publish_batch`](crate::Queue::publish_batch).
    pub fn publish_batch<K: AsRef<[u8]> + Send, M: Into<Message>>(
        &self,
        messages: impl IntoIterator<IntoIter: Send, Item = (K, M)>,
    ) -> impl Future<Output = BatchResults> + Send {
        let messages = messages.into_iter().map(|(key, message)| (key, message.into()));
        self.target().publish_batch(messages)
    }

    /// Publishes without waiting for the result; see
    /// [`Queue::publish_unconfirmed`](crate::Queue::publish_unconfirmed).
    pub async fn publish_unconfirmed(
        &self,
        routing_key: impl AsRef<[u8]>,
        message: impl Into<Message>,
    ) -> Result<()> {
        self.submit(routing_key, message).await.map(drop)
    }

    /// Receives the messages that match any of `keys` from now on, through a
    /// [private](QueueSpec::private) queue. A fanout exchange takes any key, such as `""`.
    ///
    /// The queue ends with its connection, so messages published while the connection is down are
    /// missed; [`Consumer::interruptions`] tells. To miss none, bind a durable queue.
    ///
    /// Errors and cancel safety are those of [`Client::queue`] and
    /// [`Queue::consume`](crate::Queue::consume).
    pub async fn subscribe(&self, keys: impl IntoIterator<Item: Into<String>>) -> Result<Consumer> {
        self.subscribe_with(keys, ConsumeOptions::new()).await
    }

    /// Like [`subscribe`](Self::subscribe), with options.
    pub async fn subscribe_with(
        &self,
        keys: impl IntoIterator<Item: Into<String>>,
        options: ConsumeOptions,
    ) -> Result<Consumer> {
        let keys: Vec<String> = keys.into_iter().map(Into::into).collect();
        if keys.is_empty() {
            return Err(Error::invalid("a subscription without a key would receive nothing"));
        }
        let spec =
            keys.into_iter().fold(QueueSpec::private(), |spec, key| spec.bind(self.name(), key));
        self.client().queue(spec).await?.consume_with(options).await
    }

    /// Has the exchange `source` pass on to this one the messages that match `key`. Otherwise it is
    /// like [`Queue::bind`](crate::Queue::bind).
    pub async fn bind(&self, source: &str, key: &str) -> Result<()> {
        self.bind_with(source, key, &Table::new()).await
    }

    /// Like [`bind`](Self::bind), with arguments, as a headers exchange needs.
    pub async fn bind_with(&self, source: &str, key: &str, arguments: &Table) -> Result<()> {
        self.declared.bind(binding(source, key, arguments)?).await
    }

    /// Removes a binding from `source`; see [`Queue::unbind`](crate::Queue::unbind).
    pub async fn unbind(&self, source: &str, key: &str) -> Result<()> {
        self.unbind_with(source, key, &Table::new()).await
    }

    /// Like [`unbind`](Self::unbind), for a binding with arguments.
    pub async fn unbind_with(&self, source: &str, key: &str, arguments: &Table) -> Result<()> {
        self.declared.unbind(binding(source, key, arguments)?).await
    }

    /// Deletes the exchange with its bindings; see [`Queue::delete`](crate::Queue::delete).
    pub async fn delete(&self) -> Result<()> {
        self.declared.delete().await.map(drop)
    }

    #[inline]
    fn target(&self) -> PublishTarget<'_> {
        let (publisher, exchange) = (self.client().publisher(), self.name().as_bytes());
        PublishTarget { publisher, exchange, mandatory: self.mandatory, confirmed: true }
    }
}

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Exchange").field(&self.name()).finish()
    }
}
