//! The keys of an endpoint, from a URL or from a config file.

use std::str::FromStr;

use super::{Brokers, Endpoint};
use crate::config::{Config, url};
use crate::{Error, Result};

const KEYS: [&str; 10] = [
    "queue",
    "exchange",
    "exchange_type",
    "routing_key",
    "subscribe_mode",
    "prefetch_count",
    "no_persistence",
    "no_declare_queue",
    "delayed_ack",
    "tls",
];

impl FromStr for Endpoint {
    type Err = Error;

    /// Parses a URL, or several separated by commas. Fails with
    /// [`Invalid`](crate::ErrorKind::Invalid), and never quotes the password.
    fn from_str(urls: &str) -> Result<Self> {
        let mut endpoint = Self {
            queue: None,
            exchange: None,
            exchange_type: None,
            routing_key: None,
            subscribe_mode: false,
            prefetch_count: None,
            no_persistence: false,
            no_declare_queue: false,
            delayed_ack: false,
            brokers: Brokers::default(),
        };
        let mut keys = url::Query::new();
        for url in url::split_list(urls) {
            keys.extend(url::parse(url)?.1);
            let location = url.split_once('?').map_or(url, |(location, _)| location);
            endpoint.brokers.urls.push(location.trim().into());
        }
        endpoint.apply(&keys).map(|()| endpoint)
    }
}

impl Endpoint {
    /// Sets the keys of one source, in place of those from an earlier one.
    pub(super) fn apply(&mut self, keys: &url::Query) -> Result<()> {
        self.brokers.keys.retain(|old, _| keys.iter().all(|(new, _)| new != old));
        for (key, value) in keys {
            self.set(key, value)?;
            // Taking one of two queues or routing keys would silently miss the other's messages.
            if KEYS.contains(&key.as_str()) && keys.iter().any(|it| it.0 == *key && it.1 != *value)
            {
                return Err(Error::invalid(format!("{key} is given twice, with different values")));
            }
        }
        Ok(())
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
            #[cfg(feature = "serde")]
            "tls" => self.brokers.set_tls(value)?,
            #[cfg(not(feature = "serde"))]
            "tls" => {
                return Err(Error::invalid(
                    "the key tls needs leveret's serde feature; amqps:// and cacertfile do not",
                ));
            }
            _ => {
                check_key(key)?;
                Config::default().set(key, value)?;
                self.brokers.keys.entry(key.into()).or_default().push(value.into());
            }
        }
        Ok(())
    }
}

pub(super) fn check_key(key: &str) -> Result<()> {
    let known = [KEYS.as_slice(), &url::KEYS].concat();
    if known.contains(&key) {
        return Ok(());
    }
    Err(Error::invalid(format!("unknown key {key:?}; the keys are {}", known.join(", "))))
}
