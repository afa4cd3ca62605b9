//! The keys of an endpoint, from a URL or from a config file.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::description::{Brokers, Endpoint};
use super::tls::TlsSettings;
use crate::{Builder, Error, QueueType, Result, Table, Value};

const KEYS: [&str; 12] = [
    "queue",
    "exchange",
    "exchange_type",
    "routing_key",
    "subscribe_mode",
    "prefetch_count",
    "no_persistence",
    "no_declare_queue",
    "delayed_ack",
    "queue_type",
    "queue_argument",
    "tls",
];

impl FromStr for Endpoint {
    type Err = Error;

    /// Parses a URL, or several separated by commas. Fails with
    /// [`Invalid`](crate::ErrorKind::Invalid), and never quotes the password.
    fn from_str(urls: &str) -> Result<Self> {
        let (urls, keys) = Builder::split_url(urls)?;
        let mut endpoint = Self {
            queue: None,
            queue_type: None,
            queue_arguments: Table::new(),
            exchange: None,
            exchange_type: None,
            routing_key: None,
            subscribe_mode: false,
            prefetch_count: None,
            no_persistence: false,
            no_declare_queue: false,
            delayed_ack: false,
            tls: TlsSettings::default(),
            brokers: Brokers { urls, keys: BTreeMap::new() },
        };
        endpoint.apply(&keys).map(|()| endpoint)
    }
}

impl Endpoint {
    /// Sets the keys of one source, in place of those from an earlier one.
    pub(super) fn apply(&mut self, keys: &[(String, String)]) -> Result<()> {
        self.brokers.keys.retain(|old, _| keys.iter().all(|(new, _)| new != old));
        for (key, value) in keys {
            self.set(key, value)?;
            // Taking one of two queues or routing keys would silently miss the other's messages.
            let is_single = KEYS.contains(&key.as_str()) && key != "queue_argument";
            if is_single && keys.iter().any(|it| it.0 == *key && it.1 != *value) {
                return Err(Error::invalid(format!("{key} is given twice, with different values")));
            }
        }
        // With TLS on, this checks each key for itself: a later source may still require TLS.
        self.brokers.builder().tls().check()
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let expected = |what| Error::invalid(format!("{key} must be {what}, not {value:?}"));
        let name = || (!value.is_empty()).then(|| value.to_owned());
        let flag = || match value.to_ascii_lowercase().as_str() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err(expected("true or false")),
        };
        match key {
            "queue" => self.queue = name(),
            "queue_type" => {
                self.queue_type = Some(match value {
                    "classic" => QueueType::Classic,
                    "quorum" => QueueType::Quorum,
                    "stream" => QueueType::Stream,
                    _ => return Err(expected("classic, quorum or stream")),
                });
            }
            "queue_argument" => {
                let (name, value) = parse_argument(value)?;
                self.queue_arguments.insert(name, value);
            }
            "exchange" => self.exchange = name(),
            "exchange_type" => self.exchange_type = name(),
            "routing_key" => self.routing_key = Some(value.into()),
            "subscribe_mode" => self.subscribe_mode = flag()?,
            "prefetch_count" => {
                let count = value.parse().ok().filter(|count| *count > 0);
                self.prefetch_count = Some(count.ok_or_else(|| expected("1 to 65535"))?);
            }
            "no_persistence" => self.no_persistence = flag()?,
            "no_declare_queue" => self.no_declare_queue = flag()?,
            "delayed_ack" => self.delayed_ack = flag()?,
            "tls" => self.tls.merge(value.parse()?),
            _ => {
                check_key(key)?;
                self.brokers.keys.entry(key.into()).or_default().push(value.into());
            }
        }
        Ok(())
    }
}

/// Reads `NAME=VALUE`, as the key `queue_argument` takes it. A whole number, `true` and `false`
/// have those types. Anything else is text, and so is a value in double quotes.
pub fn parse_argument(text: &str) -> Result<(String, Value)> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    let (name, value) =
        pair.ok_or_else(|| Error::invalid(format!("an argument is NAME=VALUE, not {text:?}")))?;
    let typed = value.parse().map(Value::I64).or_else(|_| value.parse().map(Value::Bool));
    let unquoted = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    // The command's typed headers are written `NAME:=VALUE`, so people will write that here.
    let name = name.strip_suffix(':').unwrap_or(name);
    Ok((name.into(), typed.unwrap_or_else(|_| unquoted.unwrap_or(value).into())))
}

pub(super) fn check_key(key: &str) -> Result<()> {
    let known = [KEYS.as_slice(), Builder::URL_KEYS].concat();
    if known.contains(&key) {
        return Ok(());
    }
    Err(Error::invalid(format!("unknown key {key:?}; the keys are {}", known.join(", "))))
}
