//! The description of a queue.

use std::time::Duration;

use super::declared::{Declaration, binding};
use crate::error::{Error, Result};
use crate::proto::{Blueprint, EntityKind, QUEUE_TYPE, Settings};
use crate::wire::{Name, Table, Value};

/// A queue's name, settings and bindings, for [`Client::queue`](crate::Client::queue).
///
/// A bare name, or [`named`](Self::named), uses the queue if it exists and otherwise creates it
/// durable. Any explicit setting declares strictly: the broker refuses (406) if the queue exists
/// with other settings. [`if_missing`](Self::if_missing), [`existing`](Self::existing) and
/// [`unchecked`](Self::unchecked) choose otherwise.
///
/// ```
/// use leveret::QueueSpec;
///
/// let errors = QueueSpec::quorum("errors").max_length(100_000).bind("logs", "*.error");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct QueueSpec {
    name: Option<String>,
    /// As the user chose it; otherwise it follows from `has_settings`.
    declaration: Option<Declaration>,
    has_settings: bool,
    durable: bool,
    exclusive: bool,
    auto_delete: bool,
    arguments: Table,
    bindings: Vec<(String, String, Table)>,
}

impl QueueSpec {
    /// A durable queue of the virtual host's default type.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: Some(name.into()),
            declaration: None,
            has_settings: false,
            durable: true,
            exclusive: false,
            auto_delete: false,
            arguments: Table::new(),
            bindings: Vec::new(),
        }
    }

    /// A classic queue, which lives on one node.
    pub fn classic(name: impl Into<String>) -> Self {
        Self::named(name).argument(QUEUE_TYPE, "classic")
    }

    /// A quorum queue, which is replicated. From RabbitMQ 4.0 it drops or dead-letters a message
    /// that has been requeued 20 times, unless `x-delivery-limit` says otherwise.
    pub fn quorum(name: impl Into<String>) -> Self {
        Self::named(name).argument(QUEUE_TYPE, "quorum")
    }

    /// A stream: a log that consumers read from an [offset](crate::ConsumeOptions::offset).
    pub fn stream(name: impl Into<String>) -> Self {
        Self::named(name).argument(QUEUE_TYPE, "stream")
    }

    /// An exclusive queue that the broker names. It is deleted with its last handle or consumer,
    /// and comes back empty, under a new name, after a lost connection.
    pub fn private() -> Self {
        Self { name: None, ..Self::named("").durable(false).exclusive().if_missing() }
    }

    /// Whether the queue survives a restart of the broker, as it does by default. RabbitMQ 4.3
    /// refuses a queue that is neither durable nor exclusive.
    pub fn durable(self, durable: bool) -> Self {
        Self { durable, has_settings: true, ..self }
    }

    /// Lets only this client use the queue, and has the broker delete it with the connection.
    pub fn exclusive(self) -> Self {
        Self { exclusive: true, has_settings: true, ..self }
    }

    /// Has the broker delete the queue, with its messages, when its last consumer goes.
    pub fn auto_delete(self) -> Self {
        Self { auto_delete: true, has_settings: true, ..self }
    }

    /// Makes this a classic queue that delivers higher [priorities](crate::Message::priority)
    /// first, up to `highest`.
    pub fn max_priority(self, highest: u8) -> Self {
        let kind = self.arguments.get(QUEUE_TYPE).cloned().unwrap_or("classic".into());
        self.argument(QUEUE_TYPE, kind).argument("x-max-priority", i32::from(highest))
    }

    /// Has the broker deliver to one consumer at a time, while the others stand by.
    pub fn single_active_consumer(self) -> Self {
        self.argument("x-single-active-consumer", true)
    }

    /// Has the broker drop or dead-letter a message that has waited this long.
    pub fn message_ttl(self, ttl: Duration) -> Self {
        self.argument("x-message-ttl", milliseconds(ttl))
    }

    /// Has the broker delete the queue when it has been unused for this long.
    pub fn expires_after(self, unused: Duration) -> Self {
        self.argument("x-expires", milliseconds(unused))
    }

    /// Limits the number of waiting messages. A publish to the full queue is
    /// [nacked](crate::ErrorKind::Nacked), unless the queue [drops its oldest](Self::drop_oldest).
    pub fn max_length(self, messages: u32) -> Self {
        self.limit("x-max-length", messages.into())
    }

    /// Limits the total size of the waiting bodies, as [`max_length`](Self::max_length) does their
    /// number. A stream discards its oldest segments.
    pub fn max_bytes(self, bytes: u64) -> Self {
        self.limit("x-max-length-bytes", bytes.try_into().unwrap_or(i64::MAX))
    }

    /// Has a full queue drop or dead-letter its oldest message to take a new one.
    pub fn drop_oldest(self) -> Self {
        self.argument("x-overflow", "drop-head")
    }

    /// Sends rejected, expired and dropped messages to this exchange.
    pub fn dead_letter_exchange(self, exchange: impl Into<String>) -> Self {
        self.argument("x-dead-letter-exchange", exchange.into())
    }

    /// Replaces the routing key of dead-lettered messages.
    pub fn dead_letter_routing_key(self, key: impl Into<String>) -> Self {
        self.argument("x-dead-letter-routing-key", key.into())
    }

    /// Sets any argument of `queue.declare`.
    pub fn argument(mut self, name: impl AsRef<[u8]>, value: impl Into<Value>) -> Self {
        self.arguments.insert(name, value);
        Self { has_settings: true, ..self }
    }

    /// Binds the queue to an exchange, which must exist. This is no setting: a bare name stays
    /// lenient.
    pub fn bind(self, exchange: impl Into<String>, key: impl Into<String>) -> Self {
        self.bind_with(exchange, key, Table::new())
    }

    /// Binds with arguments, as a headers exchange needs.
    pub fn bind_with(
        mut self,
        exchange: impl Into<String>,
        key: impl Into<String>,
        arguments: Table,
    ) -> Self {
        self.bindings.push((exchange.into(), key.into(), arguments));
        self
    }

    /// Uses the queue as it is if it exists, and applies the settings only to a new one.
    pub fn if_missing(self) -> Self {
        Self { declaration: Some(Declaration::IfMissing), ..self }
    }

    /// Never creates the queue. It checks that the queue exists, if the user may look.
    pub fn existing(self) -> Self {
        Self { declaration: Some(Declaration::CheckOnly), ..self }
    }

    /// Takes the queue to exist, and neither checks nor creates it.
    pub fn unchecked(self) -> Self {
        Self { declaration: Some(Declaration::Skip), ..self }
    }

    /// RabbitMQ's own default is to drop the oldest message, which was confirmed.
    fn limit(self, name: &str, value: i64) -> Self {
        let is_decided = self.is_stream() || self.arguments.get("x-overflow").is_some();
        let limited = self.argument(name, value);
        if is_decided { limited } else { limited.argument("x-overflow", "reject-publish") }
    }

    fn is_stream(&self) -> bool {
        self.arguments.get(QUEUE_TYPE).and_then(Value::as_str) == Some("stream")
    }

    pub(super) fn blueprint(&self) -> Result<Blueprint> {
        let implied = if self.has_settings { Declaration::Strict } else { Declaration::IfMissing };
        let declaration = self.declaration.unwrap_or(implied);
        let name = self.name.as_deref().map(queue_name).transpose()?;
        let Self { durable, exclusive, auto_delete, .. } = *self;
        let arguments = self.arguments.clone();
        let settings =
            Settings { exclusive, durable, auto_delete, arguments, ..Settings::default() };
        let (checks, creates) = declaration.steps();
        if name.is_none() && !creates {
            return Err(Error::invalid("a private queue has no name until it is created"));
        }
        let bindings =
            self.bindings.iter().map(|(exchange, key, table)| binding(exchange, key, table));
        let bindings = bindings.collect::<Result<_>>()?;
        Blueprint { kind: EntityKind::Queue, name, checks, creates, settings, bindings }.checked()
    }
}

/// To the broker an empty name means a new queue, or the one last declared on the channel.
pub fn queue_name(name: &str) -> Result<Name> {
    if name.is_empty() {
        return Err(Error::invalid("the queue name is empty; QueueSpec::private() needs none"));
    }
    Name::of_entity("queue name", name)
}

fn milliseconds(time: Duration) -> i64 {
    time.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i64::MAX)
}

impl<Text: AsRef<str>> From<Text> for QueueSpec {
    fn from(name: Text) -> Self {
        Self::named(name.as_ref())
    }
}
