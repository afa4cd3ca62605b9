//! A message inside the broker, with its route and its deaths.

use std::time::Duration;

use super::refusal::{Refusable, refuse};
use crate::wire::{Message, Property, Table, Value};

#[derive(Clone, Debug)]
pub struct Letter {
    pub message: Message,
    pub exchange: String,
    /// The routing key, and after it those of `CC`.
    pub keys: Vec<Vec<u8>>,
    /// Those of `BCC`, which route but are never shown.
    hidden_keys: Vec<Vec<u8>>,
    /// Newest first. What a publisher puts in `x-death` does not count.
    deaths: Vec<Death>,
}

#[derive(Clone, Debug)]
struct Death {
    queue: String,
    reason: Reason,
    count: i64,
    details: Table,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

impl Reason {
    fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }
}

impl Letter {
    pub fn new(message: Message, exchange: String, key: Vec<u8>) -> Refusable<Self> {
        let keys_in = |header| match message.properties().header(header) {
            Ok(None) => Ok(Vec::new()),
            Ok(Some(Value::Array(keys))) => {
                let texts = keys.iter().filter(|key| matches!(key, Value::Text(_)));
                Ok(texts.filter_map(Value::as_bytes).map(Vec::from).collect())
            }
            _ => refuse(406, format!("invalid message: the header {header} is not an array")),
        };
        let (keys, hidden_keys) = ([vec![key], keys_in("CC")?].concat(), keys_in("BCC")?);
        let message = message.without_header("BCC");
        Ok(Self { message, exchange, keys, hidden_keys, deaths: Vec::new() })
    }

    pub fn all_keys(&self) -> impl Iterator<Item = &[u8]> {
        self.keys.iter().chain(&self.hidden_keys).map(Vec::as_slice)
    }

    pub fn ttl(&self) -> Option<Duration> {
        let millis = self.message.properties().expiration()?.to_str().ok()?.parse().ok()?;
        Some(Duration::from_millis(millis))
    }

    /// Records a death in `queue`, and addresses the letter to that queue's dead-letter exchange.
    pub fn die(
        mut self,
        queue: &str,
        reason: Reason,
        unix_time: u64,
        exchange: &str,
        key: Option<&str>,
    ) -> Self {
        let mut message = self.message;
        let ends: &[_] = if self.deaths.is_empty() { &["first", "last"] } else { &["last"] };
        for end in ends {
            message = message
                .header(format!("x-{end}-death-queue"), queue)
                .header(format!("x-{end}-death-reason"), reason.name())
                .header(format!("x-{end}-death-exchange"), &self.exchange);
        }
        let earlier = self.deaths.iter().position(|it| it.queue == queue && it.reason == reason);
        let mut death = earlier.map(|index| self.deaths.remove(index)).unwrap_or_else(|| {
            let keys = self.keys.iter().map(|key| Value::Text(key.clone().into()));
            let mut details = Table::new()
                .with("queue", queue)
                .with("reason", reason.name())
                .with("time", Value::Timestamp(unix_time))
                .with("exchange", &self.exchange)
                .with("routing-keys", keys.collect::<Vec<_>>());
            if let Some(expiration) = message.properties().expiration() {
                details.insert("original-expiration", expiration.to_string());
            }
            Death { queue: queue.into(), reason, count: 0, details }
        });
        death.count += 1;
        self.deaths.insert(0, death);
        let deaths = self.deaths.iter().map(|it| it.details.clone().with("count", it.count).into());
        let deaths: Vec<Value> = deaths.collect();
        self.message = message.header("x-death", deaths).without(Property::Expiration);
        self.exchange = exchange.into();
        if let Some(key) = key {
            (self.keys, self.hidden_keys) = (vec![key.into()], Vec::new());
        }
        self
    }

    /// Whether the letter would come back to a queue that it died in, with no rejection since.
    pub fn would_cycle(&self, queue: &str) -> bool {
        let mut unattended = self.deaths.iter().take_while(|it| it.reason != Reason::Rejected);
        unattended.any(|death| death.queue == queue)
    }
}
