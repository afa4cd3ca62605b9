//! The last queue on a delayed message's way.

use std::time::Duration;

use super::ladder::{at_least_once, timed_queue};
use crate::jobs::headers;
use crate::jobs::names::DelayNames;
use crate::{Client, Result, Table};

/// A queue that passes its messages on at once. The broker stalls a queue that holds 32 dead
/// letters it cannot deliver; with a gate each, a full or missing destination stalls only itself.
/// An exchange has several, so that a key that matches nothing stalls few others.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Gate {
    pub name: String,
    exchange: String,
    /// The key that it gives its messages, whatever a policy has made of their own.
    routing_key: Option<String>,
    keeps_undeliverable: bool,
}

impl Gate {
    pub fn to_queue(names: &DelayNames, queue: &str) -> Self {
        let (name, routing_key) = (names.queue_gate(queue), Some(queue.into()));
        Self { name, exchange: String::new(), routing_key, keeps_undeliverable: true }
    }

    /// A gate that routes a message by the keys that it has.
    pub fn to_exchange(names: &DelayNames, exchange: &str, routing_key: &[u8]) -> Self {
        let name = names.exchange_gate(exchange, routing_key);
        Self { name, exchange: exchange.into(), routing_key: None, keeps_undeliverable: true }
    }

    /// The same, but it tries only once.
    pub fn lossy(names: &DelayNames, exchange: &str) -> Self {
        let name = names.lossy_gate(exchange);
        Self { name, exchange: exchange.into(), routing_key: None, keeps_undeliverable: false }
    }

    pub fn needs_the_messages_key(&self) -> bool {
        self.routing_key.is_none()
    }

    /// The exchange before the gates must exist.
    pub async fn declare(&self, client: &Client, names: &DelayNames) -> Result<()> {
        let mut spec = timed_queue(&self.name, Duration::ZERO, &self.exchange);
        if self.keeps_undeliverable {
            spec = at_least_once(spec);
        }
        if let Some(key) = &self.routing_key {
            spec = spec.dead_letter_routing_key(key);
        }
        let matching = Table::new().with(headers::GATE, &self.name);
        client.queue(spec.bind_with(names.due(), "", matching)).await.map(drop)
    }
}
