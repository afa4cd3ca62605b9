//! Headers and arguments in a config file.

use serde::{Deserialize, Deserializer, de};

use crate::{Table, Value};

/// From a map, with the `serde` feature. Numbers become 64-bit integers or floats.
impl<'de> Deserialize<'de> for Table {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        table(Deserialize::deserialize(deserializer)?)
    }
}

fn table<E: de::Error>(map: serde_json::Map<String, serde_json::Value>) -> Result<Table, E> {
    map.into_iter().map(|(name, json)| Ok((name, value(json)?))).collect()
}

fn value<E: de::Error>(json: serde_json::Value) -> Result<Value, E> {
    use serde_json::Value as Json;
    Ok(match json {
        Json::Null => Value::Void,
        Json::Bool(flag) => flag.into(),
        Json::Number(number) => match (number.as_i64(), number.as_f64()) {
            (Some(integer), _) => integer.into(),
            (None, Some(float)) if number.is_f64() => float.into(),
            _ => return Err(E::custom(format!("{number} does not fit a signed 64-bit integer"))),
        },
        Json::String(text) => text.into(),
        Json::Array(items) => Value::Array(items.into_iter().map(value).collect::<Result<_, E>>()?),
        Json::Object(map) => table(map)?.into(),
    })
}
