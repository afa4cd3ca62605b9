//! Reading why a message is a dead letter.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::{Delivery, Table, Value};

/// Where, when and why a message last died, by a [worker's headers](crate::jobs) or the broker's
/// `x-death`. Any publisher can write those.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Death {
    /// The queue that it died in.
    pub queue: String,
    /// A worker's error, or the broker's `rejected`, `expired`, `maxlen` or `delivery_limit`.
    pub reason: String,
    /// When it died, to the second.
    pub time: Option<SystemTime>,
    /// The exchange by which it had come to that queue.
    pub exchange: String,
    /// The routing key by which it had come to that queue.
    pub routing_key: String,
}

impl Death {
    /// `None` if the message has not died. Passing through a delay's queues is no death.
    pub fn of(message: &Delivery) -> Option<Self> {
        let headers = message.headers().ok()?;
        let noted = |name| text(headers.get(format!("leveret-v1-{name}")));
        let (exchange, routing_key) = (noted("exchange"), noted("routing-key"));
        if let (Some(queue), Some(reason)) = (noted("queue"), noted("error")) {
            let time = time(headers.get("leveret-v1-failed-at"));
            let [exchange, routing_key] = [exchange, routing_key].map(Option::unwrap_or_default);
            return Some(Self { queue, reason, time, exchange, routing_key });
        }
        let Value::Array(newest_first) = headers.get("x-death")? else { return None };
        let death = newest_first.iter().find_map(|entry| match entry {
            Value::Table(entry) => Self::from_broker(entry).filter(|it| !it.is_a_delay()),
            _ => None,
        })?;
        // A retry comes through the default exchange, and remembers its first route.
        let exchange = exchange.unwrap_or(death.exchange);
        Some(Self { exchange, routing_key: routing_key.unwrap_or(death.routing_key), ..death })
    }

    fn from_broker(entry: &Table) -> Option<Self> {
        let first_key = match entry.get("routing-keys") {
            Some(Value::Array(keys)) => keys.first(),
            _ => None,
        };
        Some(Self {
            queue: text(entry.get("queue"))?,
            reason: text(entry.get("reason"))?,
            time: time(entry.get("time")),
            exchange: text(entry.get("exchange")).unwrap_or_default(),
            routing_key: text(first_key).unwrap_or_default(),
        })
    }

    /// A delay's queues are named by a prefix, a version such as `v1`, and `delay` or `due`.
    fn is_a_delay(&self) -> bool {
        let is_version =
            |word: &str| word.strip_prefix('v').is_some_and(|it| it.parse::<u8>().is_ok());
        let mut pairs = self.queue.split('.').zip(self.queue.split('.').skip(1));
        self.reason == "expired"
            && pairs.any(|(word, next)| is_version(word) && matches!(next, "delay" | "due"))
    }
}

fn text(value: Option<&Value>) -> Option<String> {
    Some(String::from_utf8_lossy(value?.as_bytes()?).into())
}

fn time(value: Option<&Value>) -> Option<SystemTime> {
    let Value::Timestamp(seconds) = value? else { return None };
    UNIX_EPOCH.checked_add(Duration::from_secs(*seconds))
}
