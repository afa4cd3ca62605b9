//! What a queue was declared with.

use std::time::Duration;

use super::refusal::{Refusable, Refusal, check_same, refuse};
use crate::wire::{Table, Value};

/// The default of a quorum queue, from RabbitMQ 4.0.
const DELIVERY_LIMIT: u64 = 20;

#[derive(Clone, Copy)]
enum Takes {
    Count,
    Integer,
    Text,
    Flag,
    OneOf(&'static [&'static str]),
}

/// Each argument that the model has, with its values and the one queue type that it may be for.
const ARGUMENTS: [(&str, Takes, Option<&str>); 14] = [
    ("x-queue-type", Takes::OneOf(&["classic", "quorum"]), None),
    ("x-message-ttl", Takes::Count, None),
    ("x-expires", Takes::Count, None),
    ("x-max-length", Takes::Count, None),
    ("x-max-length-bytes", Takes::Count, None),
    ("x-overflow", Takes::OneOf(&["drop-head", "reject-publish"]), None),
    ("x-dead-letter-exchange", Takes::Text, None),
    ("x-dead-letter-routing-key", Takes::Text, None),
    ("x-single-active-consumer", Takes::Flag, None),
    ("x-queue-leader-locator", Takes::OneOf(&["client-local", "balanced"]), None),
    ("x-max-priority", Takes::Count, Some("classic")),
    ("x-dead-letter-strategy", Takes::OneOf(&["at-most-once", "at-least-once"]), Some("quorum")),
    ("x-delivery-limit", Takes::Integer, Some("quorum")),
    ("x-quorum-initial-group-size", Takes::Count, Some("quorum")),
];

#[derive(Clone, Debug, Default)]
pub struct Declaration {
    pub durable: bool,
    pub auto_delete: bool,
    /// The connection of an exclusive queue.
    pub owner: Option<u64>,
    pub arguments: Table,
}

impl Declaration {
    pub fn check(&self, queue: &str) -> Refusable {
        let kind = self.kind();
        // RabbitMQ itself ignores the others.
        for (name, value) in self.arguments.iter().filter(|(name, _)| name.starts_with(b"x-")) {
            let name = String::from_utf8_lossy(name);
            let lacking = || Refusal::lacking(format!("the queue argument {name} = {value}"));
            let (_, takes, only) = ARGUMENTS.iter().find(|it| it.0 == name).ok_or_else(lacking)?;
            let fits = match (takes, value.as_str()) {
                (Takes::OneOf(known), Some(text)) if !known.contains(&text) => {
                    return Err(lacking());
                }
                (Takes::OneOf(_) | Takes::Text, text) => text.is_some(),
                (Takes::Count, _) => value.as_i64() >= Some((name == "x-expires").into()),
                (Takes::Integer, _) => value.as_i64().is_some(),
                (Takes::Flag, _) => matches!(value, Value::Bool(_)),
            };
            let is_orphan =
                name == "x-dead-letter-routing-key" && self.dead_letter_exchange().is_none();
            if !fits || is_orphan || only.is_some_and(|only| only != kind) {
                return refuse(
                    406,
                    format!("invalid arg '{name}' for {queue} of queue type rabbit_{kind}_queue"),
                );
            }
        }
        let flags = [
            ("exclusive-owner", self.owner.is_some()),
            ("auto-delete", self.auto_delete),
            ("non-durable", !self.durable),
        ];
        match flags.iter().find(|(_, is_set)| *is_set && self.is_quorum()) {
            Some((flag, _)) => refuse(406, format!("invalid property '{flag}' for {queue}")),
            None => Ok(()),
        }
    }

    pub fn check_repeats(&self, current: &Self, queue: &str) -> Refusable {
        check_same(queue, "durable", Some(self.durable), Some(current.durable))?;
        check_same(queue, "auto_delete", Some(self.auto_delete), Some(current.auto_delete))?;
        check_same(queue, "x-queue-type", Some(self.kind()), Some(current.kind()))?;
        ARGUMENTS[1..].iter().try_for_each(|(name, ..)| {
            check_same(queue, name, self.arguments.get(name), current.arguments.get(name))
        })
    }

    pub fn kind(&self) -> &str {
        self.text("x-queue-type").unwrap_or("classic")
    }

    pub fn is_quorum(&self) -> bool {
        self.kind() == "quorum"
    }

    pub fn has_single_active_consumer(&self) -> bool {
        self.arguments.get("x-single-active-consumer") == Some(&Value::Bool(true))
    }

    pub fn rejects_publishes(&self) -> bool {
        self.text("x-overflow") == Some("reject-publish")
    }

    pub fn dead_letter_exchange(&self) -> Option<&str> {
        self.text("x-dead-letter-exchange")
    }

    pub fn keeps_dead_letters(&self) -> bool {
        self.text("x-dead-letter-strategy") == Some("at-least-once") && self.rejects_publishes()
    }

    /// A negative one means none.
    pub fn delivery_limit(&self) -> Option<u64> {
        match self.arguments.get("x-delivery-limit") {
            Some(_) => self.count("x-delivery-limit"),
            None => self.is_quorum().then_some(DELIVERY_LIMIT),
        }
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.arguments.get(name)?.as_str()
    }

    pub fn count(&self, name: &str) -> Option<u64> {
        self.arguments.get(name)?.as_i64()?.try_into().ok()
    }

    pub fn time(&self, name: &str) -> Option<Duration> {
        self.count(name).map(Duration::from_millis)
    }
}
