//! The headers that this layer writes. They are stored on brokers, so they must never change.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;

use crate::{Delivery, Message, Property, ShortStr, Value};

pub const QUEUE: &str = "leveret-v1-queue";
pub const EXCHANGE: &str = "leveret-v1-exchange";
pub const ROUTING_KEY: &str = "leveret-v1-routing-key";
pub const ATTEMPTS: &str = "leveret-v1-attempts";
pub const INTERRUPTED: &str = "leveret-v1-interrupted";
pub const SUSPECT: &str = "leveret-v1-suspect";
pub const DUE: &str = "leveret-v1-due";
pub const GIVEN_UP: &str = "leveret-v1-given-up";
pub const JOB: &str = "leveret-v1-job";
pub const WORKER: &str = "leveret-v1-worker";
pub const GATE: &str = "leveret-v1-gate";
const ERROR: &str = "leveret-v1-error";
const FAILED_AT: &str = "leveret-v1-failed-at";

// These keep what the broker would act on again if it were left in place on a copy.
const CC: &str = "leveret-v1-cc";
const EXPIRATION: &str = "leveret-v1-expiration";
const USER_ID: &str = "leveret-v1-user-id";
const DELIVERY_MODE: &str = "leveret-v1-delivery-mode";

const PERSISTENT: u8 = 2;

// What the broker notes of a message's past. RabbitMQ 3 drops a message that is dead-lettered to
// a queue which its `x-death` names.
const DEATHS: [&str; 7] = [
    "x-death",
    "x-first-death-exchange",
    "x-first-death-queue",
    "x-first-death-reason",
    "x-last-death-exchange",
    "x-last-death-queue",
    "x-last-death-reason",
];
const DELIVERIES: [&str; 2] = ["x-delivery-count", "x-acquired-count"];

/// Says whether a delayed message waits on this rung of the ladder or passes it.
pub fn wait(level: usize) -> String {
    format!("leveret-v1-wait-{level:02}")
}

/// A header of ours. One that cannot be read was not written by us, and counts as absent.
pub fn read(delivery: &Delivery, name: &str) -> Option<Value> {
    delivery.header(name).ok().flatten()
}

/// Whether the message has been copied or delayed.
pub fn has_travelled(delivery: &Delivery) -> bool {
    [ATTEMPTS, ROUTING_KEY, GATE].iter().any(|name| read(delivery, name).is_some())
}

/// How many attempts have failed.
pub fn attempts(delivery: &Delivery) -> u32 {
    read(delivery, ATTEMPTS).and_then(|count| count.as_i64()?.try_into().ok()).unwrap_or(0)
}

/// The exchange and routing key that the job was first published with.
pub fn origin(delivery: &Delivery) -> [Bytes; 2] {
    [(EXCHANGE, delivery.exchange()), (ROUTING_KEY, delivery.routing_key())].map(|(name, own)| {
        short_text(delivery, name).unwrap_or_else(|| Bytes::copy_from_slice(own.as_bytes()))
    })
}

/// The message as its producer published it.
pub fn original(delivery: &Delivery) -> Message {
    let mut message = with_cc(without_record(delivery.to_message()), delivery);
    if let Some(expiration) = short_text(delivery, EXPIRATION) {
        message = message.expiration(expiration);
    }
    if let (Some(user), None) = (short_text(delivery, USER_ID), delivery.properties().user_id()) {
        message = message.user_id(user);
    }
    message = match read(delivery, DELIVERY_MODE).and_then(|mode| mode.as_i64()?.try_into().ok()) {
        Some(0) => message.without(Property::DeliveryMode),
        Some(mode) => message.delivery_mode(mode),
        None => message,
    };
    without_ours(message, [CC, EXPIRATION, USER_ID, DELIVERY_MODE])
}

/// What a [stand-in](stand_in) was made from, if `delivery` is one. Its `user_id` stays in the
/// header, since the broker has not checked it there.
pub fn stood_in_for(delivery: &Delivery) -> Option<Message> {
    read(delivery, ROUTING_KEY).filter(|_| read(delivery, ATTEMPTS).is_none())?;
    Some(without_ours(with_cc(delivery.to_message(), delivery), [CC, EXCHANGE, ROUTING_KEY]))
}

fn with_cc(message: Message, delivery: &Delivery) -> Message {
    match read(delivery, CC) {
        Some(keys @ Value::Array(_)) => message.header("CC", keys),
        _ => message,
    }
}

fn without_ours<const N: usize>(message: Message, names: [&str; N]) -> Message {
    let message = without(message, names);
    let has_none = message.properties().headers().is_ok_and(|headers| headers.is_empty());
    if has_none { message.without(Property::Headers) } else { message }
}

/// A copy of a job that goes to one queue alone, does not expire, and may be sent by any user. It
/// is persistent, since the job may have been safe only because it was in a quorum queue.
pub fn copy(delivery: &Delivery, queue: &str, attempts: u32) -> Message {
    let copy = with_origin(bare_copy(delivery).delivery_mode(PERSISTENT), delivery);
    let mode = delivery.properties().delivery_mode().unwrap_or(0);
    let added = [
        (EXPIRATION, delivery.properties().expiration().map(text)),
        (DELIVERY_MODE, (mode != PERSISTENT).then(|| i64::from(mode).into())),
        (QUEUE, Some(queue.into())),
        (ATTEMPTS, Some(i64::from(attempts).into())),
    ];
    with_headers(copy, added)
}

/// A copy to take a message's place in its queue. It keeps all that does not route it, including
/// the record of a failed job or a broker's dead letter.
pub fn stand_in(delivery: &Delivery) -> Message {
    let copy = without(delivery.to_message(), DELIVERIES.into_iter().chain(["CC", "BCC"]));
    with_origin(copy.without(Property::UserId), delivery)
}

fn with_origin(copy: Message, delivery: &Delivery) -> Message {
    let [exchange, routing_key] = origin(delivery).map(Value::Text);
    let added = [
        (CC, read(delivery, "CC")),
        (USER_ID, delivery.properties().user_id().map(text)),
        (EXCHANGE, Some(exchange)),
        (ROUTING_KEY, Some(routing_key)),
    ];
    with_headers(copy, added)
}

/// Adds the headers that have a value.
pub fn with_headers<const N: usize>(
    mut copy: Message,
    added: [(&str, Option<Value>); N],
) -> Message {
    for (name, value) in added {
        if let Some(value) = value {
            copy = copy.header(name, value);
        }
    }
    copy
}

/// Like [`copy`], but with nothing added, so that it is no larger than what the producer sent.
pub fn bare_copy(delivery: &Delivery) -> Message {
    let message = without(without_record(delivery.to_message()), ["CC", "BCC"]);
    message.without(Property::Expiration).without(Property::UserId)
}

/// Notes on a dead letter why and when it failed.
pub fn with_error(copy: Message, error: &str) -> Message {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    copy.header(ERROR, error).header(FAILED_AT, Value::Timestamp(now.as_secs()))
}

/// Makes a message fit for the ladder, where an expiration would cut its wait short.
pub fn delayable(message: Message) -> Message {
    let message = without_history(message);
    match message.properties().expiration().map(text) {
        Some(expiration) => message.without(Property::Expiration).header(EXPIRATION, expiration),
        None => message,
    }
}

fn without_record(message: Message) -> Message {
    let record = [QUEUE, EXCHANGE, ROUTING_KEY, ATTEMPTS, INTERRUPTED, ERROR, FAILED_AT];
    without(without_history(message), record.into_iter().chain([SUSPECT, DUE, GIVEN_UP]))
}

fn without_history(message: Message) -> Message {
    let waits = (0..).map(wait).take_while(|name| has(&message, name)).collect::<Vec<_>>();
    without(without(message, waits), DEATHS.into_iter().chain(DELIVERIES).chain([GATE]))
}

fn without(mut message: Message, names: impl IntoIterator<Item: AsRef<str>>) -> Message {
    for name in names {
        message = message.without_header(name.as_ref());
    }
    message
}

fn has(message: &Message, name: &str) -> bool {
    matches!(message.properties().header(name), Ok(Some(_)))
}

fn short_text(delivery: &Delivery, name: &str) -> Option<Bytes> {
    match read(delivery, name)? {
        Value::Text(text) if text.len() <= usize::from(u8::MAX) => Some(text),
        _ => None,
    }
}

fn text(short: ShortStr<'_>) -> Value {
    Value::Text(Bytes::copy_from_slice(short.as_bytes()))
}
