//! `--where NAME=VALUE`.

use std::str::FromStr;

use leveret::transfer::Death;
use leveret::{Delivery, Property};

use crate::properties::{self, Field};
use crate::{flags, plain};

#[derive(Clone)]
pub struct Condition {
    subject: Subject,
    value: String,
}

#[derive(Clone)]
enum Subject {
    RoutingKey,
    Exchange,
    Error,
    DiedIn,
    Property(Property),
    Header(String),
}

impl FromStr for Condition {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, value) = flags::pair(text)?;
        if name.ends_with(['!', '<', '>', '~', ':']) {
            return Err("a condition can only be NAME=VALUE");
        }
        let subject = match &*name.replace('-', "_") {
            "routing_key" => Subject::RoutingKey,
            "exchange" => Subject::Exchange,
            "error" => Subject::Error,
            "died_in" => Subject::DiedIn,
            other => match properties::named(other) {
                Ok(property) if property != Property::Headers => Subject::Property(property),
                _ => Subject::Header(name.strip_prefix("header.").unwrap_or(&name).into()),
            },
        };
        Ok(Self { subject, value })
    }
}

impl Condition {
    /// A dead letter has two routes: the one by which it failed, and the one to its present queue.
    pub fn holds(&self, message: &Delivery) -> bool {
        let value = self.value.as_str();
        let died = |holds: fn(&Death, &str) -> bool| {
            Death::of(message).is_some_and(|it| holds(&it, value))
        };
        match &self.subject {
            Subject::RoutingKey => {
                message.routing_key() == value || died(|it, key| it.routing_key == key)
            }
            Subject::Exchange => {
                message.exchange() == value || died(|it, name| it.exchange == name)
            }
            Subject::Error => died(|it, text| it.reason.contains(text)),
            Subject::DiedIn => died(|it, queue| it.queue == queue),
            Subject::Property(property) => match properties::get(message.properties(), *property) {
                Some(Field::Text(text)) => text == value,
                Some(Field::Number(number)) => {
                    value.parse() == Ok(number)
                        || *property == Property::Timestamp && plain::timestamp(number) == value
                }
                None => false,
            },
            Subject::Header(name) => {
                message.header(name).ok().flatten().is_some_and(|it| plain::value(&it) == value)
            }
        }
    }
}
