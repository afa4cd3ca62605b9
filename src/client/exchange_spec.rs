//! The description of an exchange.

use super::declared::Declaration;
use crate::error::{Error, Result};
use crate::proto::{ALTERNATE_EXCHANGE, Blueprint, EntityKind, Settings};
use crate::wire::{Name, Table, Value};

/// An exchange's name, type and settings, for [`Client::exchange`](crate::Client::exchange).
///
/// With a type, the exchange is declared, durable unless told otherwise, and the broker refuses
/// (406) if it exists with other settings. A bare name only checks that it exists.
///
/// ```
/// let logs = leveret::ExchangeSpec::topic("logs").alternate("unrouted");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ExchangeSpec {
    name: String,
    kind: String,
    declaration: Declaration,
    durable: bool,
    auto_delete: bool,
    internal: bool,
    arguments: Table,
}

impl ExchangeSpec {
    /// An exchange of any type, such as `x-consistent-hash` from a plugin.
    pub fn of_type(name: impl Into<String>, kind: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            kind: kind.into(),
            declaration: Declaration::Strict,
            durable: true,
            auto_delete: false,
            internal: false,
            arguments: Table::new(),
        }
    }

    /// An exchange that must exist already.
    pub fn named(name: impl Into<String>) -> Self {
        Self::of_type(name, "").existing()
    }

    /// Routes to the queues bound with exactly the message's routing key.
    pub fn direct(name: impl Into<String>) -> Self {
        Self::of_type(name, "direct")
    }

    /// Routes by patterns over dotted keys, where `*` is one word and `#` is any number of them.
    pub fn topic(name: impl Into<String>) -> Self {
        Self::of_type(name, "topic")
    }

    /// Routes to every bound queue.
    pub fn fanout(name: impl Into<String>) -> Self {
        Self::of_type(name, "fanout")
    }

    /// Routes by comparing a message's headers with each binding's arguments.
    pub fn headers(name: impl Into<String>) -> Self {
        Self::of_type(name, "headers")
    }

    /// Whether the exchange survives a restart of the broker, as it does by default.
    pub fn durable(self, durable: bool) -> Self {
        Self { durable, ..self }
    }

    /// Has the broker delete the exchange when its last binding goes.
    pub fn auto_delete(self) -> Self {
        Self { auto_delete: true, ..self }
    }

    /// Lets only other exchanges publish to this one.
    pub fn internal(self) -> Self {
        Self { internal: true, ..self }
    }

    /// Passes messages that reach no queue on to this exchange. If it routes them, they count as
    /// routed.
    pub fn alternate(self, exchange: impl Into<String>) -> Self {
        self.argument(ALTERNATE_EXCHANGE, exchange.into())
    }

    /// Sets any argument of `exchange.declare`.
    pub fn argument(mut self, name: impl AsRef<[u8]>, value: impl Into<Value>) -> Self {
        self.arguments.insert(name, value);
        self
    }

    /// Only checks that the exchange exists, and never creates it.
    pub fn existing(self) -> Self {
        Self { declaration: Declaration::CheckOnly, ..self }
    }

    /// Sends no declaration at all, for a user without the `configure` permission.
    pub fn unchecked(self) -> Self {
        Self { declaration: Declaration::Skip, ..self }
    }

    pub(super) fn blueprint(&self) -> Result<Blueprint> {
        let Self { durable, auto_delete, internal, .. } = *self;
        let has_settings = !durable || auto_delete || internal || !self.arguments.is_empty();
        if self.kind.is_empty() && (has_settings || self.declaration == Declaration::Strict) {
            return Err(Error::invalid(format!(
                "declaring the exchange {:?} needs a type",
                self.name
            )));
        }
        let name = Name::of_entity("exchange name", &self.name)?;
        let (exchange_type, arguments) =
            (Name::new("exchange type", &self.kind)?, self.arguments.clone());
        let settings =
            Settings { exchange_type, internal, exclusive: false, durable, auto_delete, arguments };
        // The nameless exchange always exists, and the broker refuses even to check it.
        let declaration = if self.name.is_empty() { Declaration::Skip } else { self.declaration };
        let (checks, creates) = declaration.steps();
        Blueprint { checks, creates, settings, ..Blueprint::assumed(EntityKind::Exchange, name) }
            .checked()
    }
}

impl<Text: AsRef<str>> From<Text> for ExchangeSpec {
    fn from(name: Text) -> Self {
        Self::named(name.as_ref())
    }
}
