#![doc = include_str!("../../docs/endpoints.md")]

#[cfg(feature = "serde")]
mod deserialize;
mod keys;
mod publisher;
#[cfg(feature = "serde")]
mod settings;
#[cfg(feature = "serde")]
mod table;

use std::collections::BTreeMap;
use std::fmt;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
pub use publisher::Publisher;
#[cfg(feature = "serde")]
pub use settings::{ConnectionSettings, ExchangeSettings, QueueSettings, RetrySettings};

use crate::{
    Builder, Client, ConsumeOptions, Consumer, Error, Exchange, ExchangeSpec, Queue, QueueSpec,
    Result,
};

/// What a subscription without a routing key binds: all of a topic exchange, and what is published
/// to a direct exchange without a key.
const EVERY_KEY: [&str; 2] = ["#", ""];

/// A broker with a queue or an exchange on it.
///
/// It is parsed from a URL whose query holds the fields below, the keys of any
/// [connection URL](Builder::url), and `tls`. With the `serde` feature it is deserialized from such
/// a URL, or from a map with `url` and any of those keys, which win over the URL's. An unknown key
/// is an error that lists the right ones. `Debug` leaves the password out.
///
/// ```no_run
/// # async fn example() -> leveret::Result<()> {
/// let events: leveret::Endpoint = "amqp://localhost?exchange=events&subscribe_mode=true".parse()?;
/// let mut consumer = events.consumer().await?;
/// events.publisher().await?.publish("hello").await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Endpoint {
    /// The queue to consume from or publish to, created durable if it is missing. With an
    /// `exchange`, it is bound to that, and its name is the routing key unless one is given.
    pub queue: Option<String>,
    /// The exchange to publish to or bind to.
    pub exchange: Option<String>,
    /// Declares the exchange, durable and of this type. Without a type it must exist.
    pub exchange_type: Option<String>,
    /// The key to publish with and bind with.
    pub routing_key: Option<String>,
    /// Consumes through a [private](QueueSpec::private) queue bound to the exchange. When
    /// publishing, having no listener is no error.
    pub subscribe_mode: bool,
    /// How many unsettled deliveries a consumer may have: 100 by default.
    pub prefetch_count: Option<u16>,
    /// Makes messages transient, and a new queue non-durable, which RabbitMQ 4.3 refuses.
    pub no_persistence: bool,
    /// Uses the queue without creating it.
    pub no_declare_queue: bool,
    /// Has [`Publisher::publish`] return without waiting for the confirm, and lets the broker drop
    /// a message that reaches no queue.
    pub delayed_ack: bool,
    brokers: Brokers,
}

/// The part of an endpoint that says how to connect.
#[derive(Clone, Default, PartialEq, Eq)]
struct Brokers {
    /// Without their queries.
    urls: Vec<String>,
    keys: BTreeMap<String, Vec<String>>,
    requires_tls: bool,
}

impl Endpoint {
    /// The [`prefetch_count`](Self::prefetch_count), or its default of 100.
    pub fn prefetch(&self) -> u16 {
        self.prefetch_count.unwrap_or(crate::config::PREFETCH)
    }

    /// The settings for a client of this endpoint's broker, to add to or to connect with.
    pub fn builder(&self) -> Builder {
        self.brokers.builder()
    }

    /// Connects, and makes sure of the exchange, the queue and their binding.
    ///
    /// # Errors
    ///
    /// Those of [`check`](Self::check), [`Builder::connect`] and [`Client::queue`].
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

    /// Connects, makes sure of the exchange, the queue and their binding, and starts consuming.
    /// [Close](Consumer::close) the consumer before the program exits, so that its acks arrive.
    ///
    /// # Errors
    ///
    /// Those of [`publisher`](Self::publisher) and [`Queue::consume`], and
    /// [`Invalid`](crate::ErrorKind::Invalid) with neither a queue nor `subscribe_mode`.
    ///
    /// # Cancel safety
    ///
    /// If dropped, the connection is closed, and no message is lost.
    pub async fn consumer(&self) -> Result<Consumer> {
        self.source_spec().map(drop)?;
        self.consumer_on(&self.builder().connect().await?).await
    }

    /// Like [`consumer`](Self::consumer), on a client that is already connected.
    pub async fn consumer_on(&self, client: &Client) -> Result<Consumer> {
        self.queue_on(client).await?.consume_with(self.consume_options()).await
    }

    /// The options that [`consumer_on`](Self::consumer_on) would use, to add to.
    pub fn consume_options(&self) -> ConsumeOptions {
        ConsumeOptions::new().prefetch(self.prefetch())
    }

    /// The queue that [`consumer_on`](Self::consumer_on) would read, for a worker or for other
    /// consume options. Errors and cancel safety are the same.
    pub async fn queue_on(&self, client: &Client) -> Result<Queue> {
        let spec = self.source_spec()?;
        // Held until the queue is bound, which then keeps it.
        let _exchange = self.open_exchange(client, |exchange| exchange).await?;
        client.queue(spec).await
    }

    /// Fails with [`Invalid`](crate::ErrorKind::Invalid) if the fields name nothing, or cannot work
    /// together. Parsing does not check this, so that a program can fill in the rest.
    pub fn check(&self) -> Result<()> {
        let need_an_exchange = [
            ("exchange_type", self.exchange_type.is_some()),
            ("routing_key", self.routing_key.is_some()),
            ("subscribe_mode", self.subscribe_mode),
        ];
        match (&self.exchange, need_an_exchange.iter().find(|(_, is_set)| *is_set)) {
            (None, Some((key, _))) => Err(Error::invalid(format!("{key} needs an exchange"))),
            (None, None) if self.queue.is_none() => {
                Err(Error::invalid("neither a queue nor an exchange is named"))
            }
            _ => Ok(()),
        }
    }

    fn key(&self) -> Option<&str> {
        self.routing_key.as_deref().or(self.queue.as_deref())
    }

    async fn open_exchange(
        &self,
        client: &Client,
        adjust: impl FnOnce(ExchangeSpec) -> ExchangeSpec,
    ) -> Result<Exchange> {
        let spec = match (&self.exchange, &self.exchange_type) {
            (None, _) => return Ok(client.default_exchange()),
            (Some(name), None) => ExchangeSpec::named(name),
            (Some(name), Some(kind)) => ExchangeSpec::of_type(name, kind),
        };
        client.exchange(adjust(spec)).await
    }

    fn named_queue(&self) -> Option<QueueSpec> {
        let spec = QueueSpec::named(self.queue.as_ref().filter(|_| !self.subscribe_mode)?);
        let spec = spec.durable(!self.no_persistence);
        Some(self.bound(if self.no_declare_queue { spec.existing() } else { spec.if_missing() }))
    }

    fn source_spec(&self) -> Result<QueueSpec> {
        self.check()?;
        let private = self.subscribe_mode.then(|| self.bound(QueueSpec::private()));
        private.or_else(|| self.named_queue()).ok_or_else(|| {
            Error::invalid("consuming from an exchange needs a queue, or subscribe_mode")
        })
    }

    fn bound(&self, spec: QueueSpec) -> QueueSpec {
        match (&self.exchange, self.key()) {
            (None, _) => spec,
            (Some(exchange), Some(key)) => spec.bind(exchange, key),
            (Some(exchange), None) => {
                EVERY_KEY.iter().fold(spec, |spec, key| spec.bind(exchange, *key))
            }
        }
    }
}

impl Brokers {
    fn builder(&self) -> Builder {
        let pairs = self.keys.iter().flat_map(|(key, values)| {
            values
                .iter()
                .map(move |it| format!("{key}={}&", utf8_percent_encode(it, NON_ALPHANUMERIC)))
        });
        // The keys of one URL apply to all.
        let url = format!("{}?{}", self.urls.join(","), pairs.collect::<String>());
        let builder = Client::builder().url(url);
        if self.requires_tls { builder.tls() } else { builder }
    }
}

impl fmt::Debug for Brokers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.builder().fmt(f)
    }
}
