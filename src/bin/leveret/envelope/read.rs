//! From an envelope to its message.
//!
//! Values are parsed a level at a time from their text. That keeps floats exact, and lets headers
//! nest as deep as the library allows, which is past serde's limit.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret::{Message, Property, Table, Value};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::version::{ENCODED_NAME, VERSION};
use crate::failure::{Failure, Result};
use crate::properties;

const MAX_NESTING: usize = 64;

type Object<'a> = BTreeMap<String, &'a RawValue>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope<'a> {
    version: u64,
    #[serde(rename = "exchange")]
    _exchange: Option<IgnoredAny>,
    routing_key: Option<&'a RawValue>,
    properties: Option<Object<'a>>,
    #[serde(borrow)]
    body: &'a RawValue,
}

#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Tagged<'a> {
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    F32(&'a RawValue),
    F64(&'a RawValue),
    Decimal(u32, u8),
    Timestamp(u64),
    Base64(String),
    Bytes(String),
    Table(#[serde(borrow)] &'a RawValue),
}

/// The message, and the routing key that it had.
pub fn read(json: &str) -> Result<(Message, Option<Vec<u8>>)> {
    let envelope = serde_json::from_str::<Envelope>(json).or_else(|error| {
        // Another version may have other fields.
        serde_json::from_str(json).map_or(Ok(()), |Versioned { version }| check(version))?;
        Err::<_, Failure>(format!("not an envelope: {}", Failure::from(error)).into())
    })?;
    check(envelope.version)?;
    let mut message = Message::bytes(text(envelope.body).map_err(within("body"))?);
    if let Some(properties) = envelope.properties {
        message = message.without(Property::DeliveryMode);
        for (name, value) in properties {
            message = set(message, properties::named(&name)?, value).map_err(within(&name))?;
        }
    }
    Ok((message, envelope.routing_key.map(text).transpose().map_err(within("routing_key"))?))
}

fn check(version: u64) -> Result<()> {
    match version {
        VERSION => Ok(()),
        _ => {
            Err(format!("the envelope has version {version}; this leveret reads {VERSION}").into())
        }
    }
}

fn set(message: Message, property: Property, json: &RawValue) -> Result<Message> {
    match property {
        Property::Headers => Ok(message.headers(&table(json, 1)?)),
        Property::DeliveryMode | Property::Priority | Property::Timestamp => {
            properties::set(message, property, json.get().as_bytes())
        }
        _ => properties::set(message, property, &text(json)?),
    }
}

fn text(json: &RawValue) -> Result<Vec<u8>> {
    match value(json, 1) {
        Ok(Value::Text(text)) => Ok(text.into()),
        Err(error) if json.get().starts_with('"') => Err(error),
        _ => Err(r#"expected a string, or valid base64 as {"base64":"…"}"#.into()),
    }
}

fn table(json: &RawValue, depth: usize) -> Result<Table> {
    let entry = |(name, json): (String, _)| {
        let value = value(json, depth).map_err(within(&name))?;
        let encoded = name.strip_prefix(ENCODED_NAME).map(decode);
        Ok((encoded.unwrap_or_else(|| Ok(name.into()))?, value))
    };
    parse::<Object>(json)?.into_iter().map(entry).collect()
}

fn value(json: &RawValue, depth: usize) -> Result<Value> {
    if depth > MAX_NESTING {
        return Err(format!("it nests deeper than {MAX_NESTING} levels").into());
    }
    Ok(match json.get().as_bytes().first() {
        Some(b'n') => Value::Void,
        Some(b't' | b'f') => Value::Bool(parse(json)?),
        Some(b'"') => parse::<String>(json)?.into(),
        Some(b'[') => {
            let items = parse::<Vec<&RawValue>>(json)?.into_iter();
            Value::Array(items.map(|item| value(item, depth + 1)).collect::<Result<_>>()?)
        }
        Some(b'{') => untag(parse(json)?, depth)?,
        _ => return Err(r#"a number needs its type, as in {"i64":7}"#.into()),
    })
}

fn untag(tagged: Tagged<'_>, depth: usize) -> Result<Value> {
    let not_a_float = |_| "expected a number";
    Ok(match tagged {
        Tagged::I8(number) => number.into(),
        Tagged::U8(number) => number.into(),
        Tagged::I16(number) => number.into(),
        Tagged::U16(number) => number.into(),
        Tagged::I32(number) => number.into(),
        Tagged::U32(number) => number.into(),
        Tagged::I64(number) => number.into(),
        Tagged::F32(number) => Value::F32(number.get().parse().map_err(not_a_float)?),
        Tagged::F64(number) => Value::F64(number.get().parse().map_err(not_a_float)?),
        Tagged::Decimal(value, scale) => Value::Decimal { scale, value },
        Tagged::Timestamp(seconds) => Value::Timestamp(seconds),
        Tagged::Base64(text) => Value::Text(decode(&text)?.into()),
        Tagged::Bytes(bytes) => decode(&bytes)?.into(),
        Tagged::Table(entries) => table(entries, depth + 1)?.into(),
    })
}

fn parse<'a, T: Deserialize<'a>>(json: &'a RawValue) -> Result<T> {
    Ok(serde_json::from_str(json.get())?)
}

fn decode(base64: &str) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(base64).map_err(|error| format!("not base64: {error}").into())
}

fn within(field: &str) -> impl FnOnce(Failure) -> Failure {
    move |cause| format!("{field}: {cause}").into()
}
