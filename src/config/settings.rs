//! All of a client's settings, and the query keys that set them.

use std::str::FromStr;
use std::time::Duration;

use super::tls::DECRYPT_KEY;
use super::url::{self, bad_url};
use super::{Address, Mechanism, Options, Pem, Provider, Tls};
use crate::error::{Error, Result};

/// The query keys that [`Config::set`] knows.
pub(crate) const KEYS: [&str; 14] = [
    "heartbeat",
    "connection_timeout",
    "frame_max",
    "channel_max",
    "connection_name",
    "auth_mechanism",
    "cacertfile",
    "certfile",
    "keyfile",
    "server_name_indication",
    "verify",
    "depth",
    "fail_if_no_peer_cert",
    "password",
];

/// Everything that a [`Builder`](crate::Builder) collects.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The brokers, in the order in which they are tried.
    pub addresses: Vec<Address>,
    pub(crate) provider: Option<Provider>,
    #[cfg(feature = "testing")]
    pub(crate) dialer: Option<super::Dialer>,
    pub tls: Tls,
    pub options: Options,
}

impl Config {
    /// Adds a URL, or several separated by commas. Their query keys apply to all.
    pub fn add_urls(&mut self, urls: &str) -> Result<()> {
        for url in url::split_list(urls) {
            let (address, query) = url::parse(url)?;
            self.addresses.push(address);
            query.iter().try_for_each(|(key, value)| self.set(key, value))?;
        }
        Ok(())
    }

    /// Fails on settings that cannot work together.
    pub(crate) fn check(&self) -> Result<()> {
        // Errors quote the host, and a URL may hold a password.
        if self.addresses.iter().any(|address| address.host.contains(['/', '@'])) {
            return Err(Error::invalid("the host holds / or @; a whole URL goes to Builder::url"));
        }
        // Carrying on would send in the clear what the user believes to be encrypted.
        if self.tls.is_set() && self.addresses.iter().any(|address| !address.tls) {
            return Err(Error::invalid("TLS settings were given for an amqp:// URL; use amqps://"));
        }
        self.options.check()
    }

    /// Applies one query key.
    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let (options, tls) = (&mut self.options, &mut self.tls);
        let expected = |what| bad_url(&format!("{key} must be {what}, not {value:?}"));
        fn number<T: FromStr>(value: &str) -> Option<T> {
            value.parse().ok()
        }
        match key {
            "heartbeat" => {
                options.heartbeat = number(value).ok_or_else(|| expected("0 to 65535 seconds"))?;
            }
            "connection_timeout" => {
                let millis = number(value).ok_or_else(|| expected("a number of milliseconds"))?;
                options.connect_timeout = Duration::from_millis(millis);
            }
            "frame_max" => {
                options.frame_max = number(value).ok_or_else(|| expected("a number of bytes"))?;
            }
            "channel_max" => {
                options.channel_max = number(value).ok_or_else(|| expected("0 to 65535"))?;
            }
            "connection_name" => options.connection_name = Some(value.into()),
            "auth_mechanism" => {
                let mut known = [Mechanism::Plain, Mechanism::External].into_iter();
                // The Erlang client also takes the name of its function for a mechanism.
                let name = value.strip_prefix("amqp_auth_mechanisms:").unwrap_or(value);
                let named = known.find(|mechanism| mechanism.name().eq_ignore_ascii_case(name));
                options
                    .mechanisms
                    .push(named.ok_or_else(|| {
                        expected("plain (for any login by password) or external")
                    })?);
            }
            "cacertfile" => tls.ca = Some(Pem::file(value)),
            "certfile" => tls.certificate = Some(Pem::file(value)),
            "keyfile" => tls.key = Some(Pem::file(value)),
            "server_name_indication" if value == "disable" => tls.withholds_name = true,
            "server_name_indication" => tls.server_name = Some(value.into()),
            "verify" if value == "verify_peer" => {}
            "verify" => return Err(expected("verify_peer (TLS always verifies; see cacertfile)")),
            "depth" => tls.depth = Some(number(value).ok_or_else(|| expected("0 to 255"))?),
            // A server's setting, which RabbitMQ's clients accept. A broker must show a certificate.
            "fail_if_no_peer_cert" if matches!(value, "true" | "false") => {}
            "fail_if_no_peer_cert" => return Err(expected("true or false")),
            "password" => {
                return Err(bad_url(&format!(
                    "the key password is for an encrypted keyfile, which cannot be used; \
                     {DECRYPT_KEY} and leave password out. A login goes before the host, as \
                     user:password"
                )));
            }
            _ => {
                let known = KEYS.join(", ");
                return Err(bad_url(&format!("unknown key {key:?}; the keys are {known}")));
            }
        }
        Ok(())
    }
}
