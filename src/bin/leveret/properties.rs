//! A message's properties, by the names that flags and envelopes give them.

use std::str::FromStr;

use leveret::{Endpoint, Message, Properties, Property, ShortStr};

use crate::failure::Result;

/// A property's value. Headers are handled apart.
pub enum Field<'a> {
    Text(ShortStr<'a>),
    Number(u64),
}

pub fn name(property: Property) -> &'static str {
    match property {
        Property::ContentType => "content_type",
        Property::ContentEncoding => "content_encoding",
        Property::Headers => "headers",
        Property::DeliveryMode => "delivery_mode",
        Property::Priority => "priority",
        Property::CorrelationId => "correlation_id",
        Property::ReplyTo => "reply_to",
        Property::Expiration => "expiration",
        Property::MessageId => "message_id",
        Property::Timestamp => "timestamp",
        Property::Kind => "type",
        Property::UserId => "user_id",
        Property::AppId => "app_id",
        Property::ClusterId => "cluster_id",
    }
}

pub fn named(wanted: &str) -> Result<Property> {
    Property::ALL.into_iter().find(|property| name(*property) == wanted).ok_or_else(|| {
        let names = Property::ALL.map(name).join(", ");
        format!("unknown property {wanted:?}; the properties are {names}").into()
    })
}

pub fn get(properties: &Properties, property: Property) -> Option<Field<'_>> {
    use Field::{Number, Text};
    match property {
        Property::ContentType => properties.content_type().map(Text),
        Property::ContentEncoding => properties.content_encoding().map(Text),
        Property::Headers => None,
        Property::DeliveryMode => properties.delivery_mode().map(u64::from).map(Number),
        Property::Priority => properties.priority().map(u64::from).map(Number),
        Property::CorrelationId => properties.correlation_id().map(Text),
        Property::ReplyTo => properties.reply_to().map(Text),
        Property::Expiration => properties.expiration().map(Text),
        Property::MessageId => properties.message_id().map(Text),
        Property::Timestamp => properties.timestamp().map(Number),
        Property::Kind => properties.kind().map(Text),
        Property::UserId => properties.user_id().map(Text),
        Property::AppId => properties.app_id().map(Text),
        Property::ClusterId => properties.cluster_id().map(Text),
    }
}

/// Numbers are given as their digits.
pub fn set(message: Message, property: Property, value: &[u8]) -> Result<Message> {
    Ok(match property {
        Property::ContentType => message.content_type(value),
        Property::ContentEncoding => message.content_encoding(value),
        Property::Headers => return Err("headers are set with --header".into()),
        Property::DeliveryMode => message.delivery_mode(number(property, value, "1 or 2")?),
        Property::Priority => message.priority(number(property, value, "0 to 255")?),
        Property::CorrelationId => message.correlation_id(value),
        Property::ReplyTo => message.reply_to(value),
        Property::Expiration => message.expiration(value),
        Property::MessageId => message.message_id(value),
        Property::Timestamp => message.timestamp(number(property, value, "seconds since 1970")?),
        Property::Kind => message.kind(value),
        Property::UserId => message.user_id(value),
        Property::AppId => message.app_id(value),
        Property::ClusterId => message.cluster_id(value),
    })
}

fn number<T: FromStr>(property: Property, digits: &[u8], expected: &str) -> Result<T> {
    let digits = String::from_utf8_lossy(digits);
    let wrong = |_| format!("{} must be {expected}, not {digits:?}", name(property)).into();
    digits.parse().map_err(wrong)
}

/// Readies a message that has been routed before. On its way to one queue, its `CC` header would
/// put copies in others, and perhaps back in the one that it came from.
pub fn bound_for(destination: &Endpoint, message: Message) -> Message {
    if destination.exchange.is_none()
        && let Ok(Some(keys)) = message.properties().header("CC")
    {
        return message.without_header("CC").header("leveret-v1-cc", keys);
    }
    message
}
