//! An endpoint in a config file. A number or a flag may be given as text, as in a URL.

use std::fmt;

use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::description::Endpoint;
use super::keys::check_key;
use super::tls::TlsSettings;
use crate::{Result, Table};

impl<'de> Deserialize<'de> for Endpoint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UrlOrFields)
    }
}

struct UrlOrFields;

impl<'de> Visitor<'de> for UrlOrFields {
    type Value = Endpoint;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a URL, or a map with a url")
    }

    fn visit_str<E: de::Error>(self, url: &str) -> Result<Endpoint, E> {
        url.parse().map_err(E::custom)
    }

    fn visit_map<Map: MapAccess<'de>>(self, mut map: Map) -> Result<Endpoint, Map::Error> {
        let (mut url, mut keys) = (None, Vec::new());
        let (mut tls, mut arguments) = (None::<TlsSettings>, None::<Table>);
        while let Some(key) = map.next_key::<String>()? {
            if key == "url" {
                url = Some(map.next_value::<String>()?);
                continue;
            }
            check_key(&key).map_err(de::Error::custom)?;
            let value = match key.as_str() {
                "tls" => {
                    tls = map.next_value()?;
                    continue;
                }
                "queue_argument" => {
                    arguments = map.next_value()?;
                    continue;
                }
                // Asking for text keeps YAML's `1.10` from becoming the number 1.1.
                "queue" | "exchange" | "routing_key" | "connection_name" => map.next_value()?,
                _ => map.next_value::<Option<serde_json::Value>>()?.map(as_text),
            };
            keys.extend(value.map(|value| (key, value)));
        }
        let mut endpoint = self.visit_str(&url.ok_or_else(|| de::Error::missing_field("url"))?)?;
        endpoint.tls.merge(tls.unwrap_or_default());
        for (name, value) in arguments.unwrap_or_default().iter() {
            endpoint.queue_arguments.insert(name, value.clone());
        }
        endpoint.apply(&keys).map(|()| endpoint).map_err(de::Error::custom)
    }
}

fn as_text(value: serde_json::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}
