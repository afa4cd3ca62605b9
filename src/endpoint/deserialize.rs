//! An endpoint in a config file. Each field becomes the text that it would be in a URL.

use std::fmt;

use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::keys::check_key;
use super::{Brokers, Endpoint};
use crate::config::url::Query;
use crate::{Error, Result};

/// The `tls` key.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct TlsSettings {
    pub required: bool,
    pub ca_file: Option<String>,
    pub cert_file: Option<String>,
    pub key_file: Option<String>,
}

impl Brokers {
    pub(super) fn set_tls(&mut self, json: &str) -> Result<()> {
        let TlsSettings { required, ca_file, cert_file, key_file } = serde_json::from_str(json)
            .map_err(|error| {
                Error::invalid(format!(r#"tls must be JSON such as {{"required":true}}: {error}"#))
            })?;
        self.requires_tls |= required;
        let files = [("cacertfile", ca_file), ("certfile", cert_file), ("keyfile", key_file)];
        self.keys
            .extend(files.into_iter().filter_map(|(key, file)| Some((key.into(), vec![file?]))));
        Ok(())
    }
}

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
        let (mut url, mut keys) = (None, Query::new());
        while let Some(key) = map.next_key::<String>()? {
            if key == "url" {
                url = Some(map.next_value::<String>()?);
                continue;
            }
            check_key(&key).map_err(de::Error::custom)?;
            let value = match key.as_str() {
                "tls" => map
                    .next_value::<Option<TlsSettings>>()?
                    .map(|tls| serde_json::json!(tls).to_string()),
                // Asking for text keeps YAML's `1.10` from becoming the number 1.1.
                "queue" | "exchange" | "routing_key" | "connection_name" => map.next_value()?,
                _ => map.next_value::<Option<serde_json::Value>>()?.map(as_text),
            };
            keys.extend(value.map(|value| (key, value)));
        }
        let mut endpoint = self.visit_str(&url.ok_or_else(|| de::Error::missing_field("url"))?)?;
        endpoint.apply(&keys).map(|()| endpoint).map_err(de::Error::custom)
    }
}

fn as_text(value: serde_json::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}
