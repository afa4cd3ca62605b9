//! What an endpoint names, and consuming from it.

use std::collections::BTreeMap;
use std::fmt;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::tls::TlsSettings;
use crate::{
    Builder, Client, ConsumeOptions, Consumer, Error, Exchange, ExchangeSpec, Queue, QueueSpec,
    QueueType, Result, Table,
};

const DEFAULT_PREFETCH: u16 = 100;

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
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Endpoint {
    /// The queue to consume from or publish to, created durable if it is missing. With an
    /// `exchange`, it is bound to that, and its name is the routing key unless one is given.
    pub queue: Option<String>,
    /// The type of the queue, if it has to be created.
    pub queue_type: Option<QueueType>,
    /// The arguments of the queue, if it has to be created. Their key is `queue_argument`.
    pub queue_arguments: Table,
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
    /// Makes messages transient. A new queue is still durable.
    pub no_persistence: bool,
    /// Uses the queue without creating it.
    pub no_declare_queue: bool,
    /// Has [`Publisher::publish`](super::Publisher::publish) return without waiting for the confirm, and lets the broker drop
    /// a message that reaches no queue.
    pub delayed_ack: bool,
    /// Whether TLS is required, and its files. They win over those of the connection's own keys.
    pub tls: TlsSettings,
    pub(super) brokers: Brokers,
}

// Only a NaN among the arguments would not equal itself, and no broker takes one.
impl Eq for Endpoint {}

/// The part of an endpoint that says how to connect.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Brokers {
    /// Without their queries.
    pub urls: String,
    pub keys: BTreeMap<String, Vec<String>>,
}

impl Endpoint {
    /// The [`prefetch_count`](Self::prefetch_count), or its default of 100.
    pub fn prefetch(&self) -> u16 {
        self.prefetch_count.unwrap_or(DEFAULT_PREFETCH)
    }

    /// The settings for a client of this endpoint's broker, to add to or to connect with.
    pub fn builder(&self) -> Builder {
        let mut brokers = self.brokers.clone();
        brokers.keys.extend(self.tls.files().map(|(key, file)| (key.into(), vec![file.into()])));
        if self.tls.required { brokers.builder().tls() } else { brokers.builder() }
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
        self.check_source()?;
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
        self.check_source()?;
        let spec = self.named_queue().unwrap_or_else(|| self.private_queue(client));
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
            _ if self.describes_queue() && (self.queue.is_none() || self.subscribe_mode) => {
                Err(Error::invalid("queue_type and queue_argument need a named queue"))
            }
            _ => Ok(()),
        }
    }

    fn check_source(&self) -> Result<()> {
        self.check()?;
        if self.queue.is_none() && !self.subscribe_mode {
            return Err(Error::invalid(
                "consuming from an exchange needs a queue, or subscribe_mode",
            ));
        }
        Ok(())
    }

    fn describes_queue(&self) -> bool {
        self.queue_type.is_some() || !self.queue_arguments.is_empty()
    }

    pub(super) fn key(&self) -> Option<&str> {
        self.routing_key.as_deref().or(self.queue.as_deref())
    }

    pub(super) async fn open_exchange(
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

    /// The queue with its type and arguments, and without its binding. `None` if none is named.
    pub fn queue_spec(&self) -> Option<QueueSpec> {
        let name = self.queue.as_ref()?;
        let spec = match self.queue_type {
            Some(QueueType::Classic) => QueueSpec::classic(name),
            Some(QueueType::Quorum) => QueueSpec::quorum(name),
            Some(QueueType::Stream) => QueueSpec::stream(name),
            _ => QueueSpec::named(name),
        };
        Some(
            self.queue_arguments
                .iter()
                .fold(spec, |spec, (name, it)| spec.argument(name, it.clone())),
        )
    }

    pub(super) fn named_queue(&self) -> Option<QueueSpec> {
        let spec = self.queue_spec().filter(|_| !self.subscribe_mode)?;
        let spec = if self.no_declare_queue { spec.existing() } else { spec.if_missing() };
        Some(self.bound(spec, self.key()))
    }

    fn private_queue(&self, client: &Client) -> QueueSpec {
        let broker = client.broker();
        let version = broker.properties.get("version").and_then(|it| it.as_str());
        match self.key() {
            Some(key) => self.bound(QueueSpec::private(), [key]),
            None => self.bound(QueueSpec::private(), self.every_key(version)),
        }
    }

    /// `#` brings all of a topic exchange, and the empty key what goes to a direct one without a key.
    ///
    /// On RabbitMQ 4.3.0 an empty key on a topic exchange also brings other exchanges' messages. Its
    /// patch releases do that until a feature flag is enabled, which AMQP cannot see.
    fn every_key(&self, version: Option<&str>) -> Vec<&'static str> {
        let built_in = self.exchange.as_deref().and_then(|name| name.strip_prefix("amq."));
        match self.exchange_type.as_deref().or(built_in) {
            Some("topic" | "rabbitmq.trace" | "rabbitmq.log" | "rabbitmq.event") => vec!["#"],
            None if version.is_some_and(|it| it.starts_with("4.3.")) => {
                tracing::warn!("binding only #; for a direct exchange, name its type or a key");
                vec!["#"]
            }
            _ => vec!["#", ""],
        }
    }

    fn bound<'a>(&self, spec: QueueSpec, keys: impl IntoIterator<Item = &'a str>) -> QueueSpec {
        let Some(exchange) = &self.exchange else { return spec };
        keys.into_iter().fold(spec, |spec, key| spec.bind(exchange, key))
    }
}

impl Brokers {
    pub(super) fn builder(&self) -> Builder {
        let pairs = self.keys.iter().flat_map(|(key, values)| {
            values
                .iter()
                .map(move |it| format!("{key}={}&", utf8_percent_encode(it, NON_ALPHANUMERIC)))
        });
        // The keys of one URL apply to all.
        let url = format!("{}?{}", self.urls, pairs.collect::<String>());
        Client::builder().url(url)
    }
}

impl fmt::Debug for Brokers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.builder().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::Endpoint;

    #[test]
    fn on_4_3_the_empty_key_needs_a_type_that_is_not_topic() {
        for (exchange, version, keys) in [
            ("x", "4.2.5", &["#", ""][..]),
            ("x", "4.3.0", &["#"]),
            ("x&exchange_type=direct", "4.3.0", &["#", ""]),
            ("amq.direct", "4.3.5", &["#", ""]),
        ] {
            let endpoint: Endpoint = format!("amqp://?exchange={exchange}").parse().unwrap();
            assert_eq!(endpoint.every_key(Some(version)), keys, "{exchange} on {version}");
        }
    }
}
