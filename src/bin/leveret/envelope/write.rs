//! From a message to its envelope.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret::{Delivery, Properties, Property, Table, Value};
use serde::ser::{Error, SerializeMap};
use serde::{Serialize, Serializer};

use super::version::{ENCODED_NAME, VERSION};
use crate::failure::Result;
use crate::properties::{self, Field};

/// Appends an envelope, without a line break. `route` is an exchange and a routing key.
pub fn write(
    out: &mut Vec<u8>,
    route: [&[u8]; 2],
    properties: &Properties,
    body: &[u8],
) -> Result<()> {
    let [exchange, routing_key] = route.map(Text);
    let (properties, body) = (Json(properties), Text(body));
    let envelope = Envelope { version: VERSION, exchange, routing_key, properties, body };
    Ok(serde_json::to_writer(out, &envelope)?)
}

pub fn write_delivery(out: &mut Vec<u8>, delivery: &Delivery) -> Result<()> {
    let route = [delivery.exchange(), delivery.routing_key()].map(|it| it.as_bytes());
    write(out, route, delivery.properties(), delivery.body())
}

#[derive(Serialize)]
struct Envelope<'a> {
    version: u64,
    exchange: Text<'a>,
    routing_key: Text<'a>,
    properties: Json<'a, Properties>,
    body: Text<'a>,
}

/// Bytes that are usually text.
struct Text<'a>(&'a [u8]);

/// One of the library's types, as an envelope has it.
struct Json<'a, T>(&'a T);

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(self.0) {
            Ok(text) => out.serialize_str(text),
            Err(_) => tagged(out, "base64", BASE64_STANDARD.encode(self.0)),
        }
    }
}

impl Serialize for Json<'_, Properties> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut map = out.serialize_map(None)?;
        for property in Property::ALL.into_iter().filter(|property| self.0.has(*property)) {
            map.serialize_key(properties::name(property))?;
            match properties::get(self.0, property) {
                Some(Field::Text(text)) => map.serialize_value(&Text(text.as_bytes()))?,
                Some(Field::Number(number)) => map.serialize_value(&number)?,
                None => map.serialize_value(&Json(&self.0.headers().map_err(Error::custom)?))?,
            }
        }
        map.end()
    }
}

impl Serialize for Json<'_, Table> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.0.iter().map(|(name, value)| (key(name), Json(value))))
    }
}

impl Serialize for Json<'_, Value> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Void => out.serialize_unit(),
            Value::Bool(flag) => out.serialize_bool(*flag),
            Value::Text(text) => Text(text).serialize(out),
            Value::Array(items) => out.collect_seq(items.iter().map(Json)),
            Value::I8(number) => tagged(out, "i8", number),
            Value::U8(number) => tagged(out, "u8", number),
            Value::I16(number) => tagged(out, "i16", number),
            Value::U16(number) => tagged(out, "u16", number),
            Value::I32(number) => tagged(out, "i32", number),
            Value::U32(number) => tagged(out, "u32", number),
            Value::I64(number) => tagged(out, "i64", number),
            Value::F32(number) if number.is_finite() => tagged(out, "f32", number),
            Value::F64(number) if number.is_finite() => tagged(out, "f64", number),
            Value::F32(_) | Value::F64(_) => Err(Error::custom("a header holds NaN or infinity")),
            Value::Decimal { scale, value } => tagged(out, "decimal", (value, scale)),
            Value::Timestamp(seconds) => tagged(out, "timestamp", seconds),
            Value::Bytes(bytes) => tagged(out, "bytes", BASE64_STANDARD.encode(bytes)),
            Value::Table(table) => tagged(out, "table", Json(table)),
        }
    }
}

fn key(name: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(name) {
        Ok(text) if !text.starts_with(ENCODED_NAME) => text.into(),
        _ => format!("{ENCODED_NAME}{}", BASE64_STANDARD.encode(name)).into(),
    }
}

fn tagged<S: Serializer>(out: S, tag: &str, value: impl Serialize) -> Result<S::Ok, S::Error> {
    out.collect_map([(tag, value)])
}
