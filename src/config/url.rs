//! AMQP URLs. No error here quotes a part that could belong to a password.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::tls::DECRYPT_KEY;
use super::{Config, Credentials, Mechanism, Pem};
use crate::error::{Error, Result};

const SCHEMES: [(&str, bool); 4] =
    [("amqp://", false), ("amqps://", true), ("rabbitmq://", false), ("rabbitmqs://", true)];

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

/// One broker, and how to log in to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    /// `None` stands for the scheme's own.
    pub port: Option<u16>,
    pub tls: bool,
    pub vhost: String,
    pub credentials: Credentials,
}

impl Address {
    pub fn port(&self) -> u16 {
        self.port.unwrap_or(if self.tls { 5671 } else { 5672 })
    }
}

impl Default for Address {
    fn default() -> Self {
        let (host, vhost) = ("localhost".into(), "/".into());
        Self { host, port: None, tls: false, vhost, credentials: Credentials::default() }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            host if host.contains(':') => write!(f, "[{host}]:{}", self.port()),
            host => write!(f, "{host}:{}", self.port()),
        }
    }
}

/// A URL's query keys and values, decoded.
pub(crate) type Query = Vec<(String, String)>;

/// Splits at each comma that is followed by a scheme, so that passwords may hold commas.
pub(crate) fn split_list(urls: &str) -> Vec<&str> {
    let mut rest = urls.trim_end().trim_end_matches(',');
    let mut list = Vec::new();
    let before_scheme = |rest: &str| {
        let mut commas = rest.match_indices(',').map(|(at, _)| at);
        commas.find(|at| strip_scheme(rest[at + 1..].trim_start()).is_some())
    };
    while let Some(comma) = before_scheme(rest) {
        list.push(&rest[..comma]);
        rest = &rest[comma + 1..];
    }
    list.push(rest);
    list
}

pub(crate) fn parse(url: &str) -> Result<(Address, Query)> {
    let (tls, rest) = strip_scheme(url.trim()).ok_or_else(|| {
        bad_url("it must start with amqp://, amqps://, rabbitmq:// or rabbitmqs://")
    })?;
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, path) = location.split_once('/').unwrap_or((location, ""));
    let (login, host_and_port) = authority.rsplit_once('@').unwrap_or(("", authority));

    if path.contains('@') || query.contains('@') || location.contains('#') {
        return Err(unescaped());
    }
    let (host, port) = parse_host(host_and_port)?;
    let credentials = parse_login(login)?;
    Ok((Address { host, port, tls, vhost: parse_vhost(path)?, credentials }, parse_query(query)?))
}

fn strip_scheme(url: &str) -> Option<(bool, &str)> {
    SCHEMES.iter().find_map(|(scheme, tls)| {
        let (start, rest) = url.split_at_checked(scheme.len())?;
        start.eq_ignore_ascii_case(scheme).then_some((*tls, rest))
    })
}

fn parse_login(login: &str) -> Result<Credentials> {
    let guest = Credentials::default();
    Ok(match login.split_once(':') {
        Some((user, password)) => {
            Credentials::new(decode("user", user)?, decode("password", password)?)
        }
        None if login.is_empty() => guest,
        None => Credentials { user: decode("user", login)?, ..guest },
    })
}

fn parse_host(host_and_port: &str) -> Result<(String, Option<u16>)> {
    let is_separator = |c: char| c.is_whitespace() || matches!(c, ',' | ';');
    let (host, port) = match host_and_port.strip_prefix('[').map(|rest| rest.split_once(']')) {
        Some(Some((host, ""))) if host.parse::<Ipv6Addr>().is_ok() => (host, ""),
        Some(Some((host, rest))) if host.parse::<Ipv6Addr>().is_ok() && rest.starts_with(':') => {
            (host, &rest[1..])
        }
        None if host_and_port.matches(':').count() < 2 && !host_and_port.contains(is_separator) => {
            host_and_port.split_once(':').unwrap_or((host_and_port, ""))
        }
        _ => {
            return Err(bad_url(
                "the host is neither a name nor an IPv6 address in brackets, such as [::1]; for \
                 several brokers, give whole URLs separated by commas",
            ));
        }
    };
    let port = match port.parse() {
        Ok(port @ 1..) => Some(port),
        _ if port.is_empty() => None,
        _ => return Err(bad_url("the port is not a number from 1 to 65535")),
    };
    let host = if host.is_empty() { Address::default().host } else { decode("host", host)? };
    Ok((host, port))
}

// By the letter of the URI specification a bare slash names the empty vhost, which nobody means.
fn parse_vhost(path: &str) -> Result<String> {
    match path {
        "" | "/" => Ok(Address::default().vhost),
        _ if path.contains('/') => Err(bad_url(
            "the path must be the vhost alone; leave out an exchange or queue after it, as in \
             Symfony's /%2f/messages, and write a slash in the vhost's name as %2f",
        )),
        _ => decode("vhost", path),
    }
}

// `#` is text here, since it is a wildcard in routing keys and AMQP URLs have no fragments.
fn parse_query(query: &str) -> Result<Query> {
    let pairs = query.split('&').filter(|pair| !pair.is_empty());
    let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.map(|(key, value)| Ok((decode("query", key)?, decode("query", value)?))).collect()
}

fn decode(part: &str, text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| bad_url(&format!("the {part} does not decode to UTF-8")))
}

fn unescaped() -> Error {
    bad_url("a password or other part seems to hold one of / ? # @; write them as %2F %3F %23 %40")
}

fn bad_url(why: &str) -> Error {
    Error::invalid(format!("the URL is not valid: {why}"))
}

impl Config {
    /// Applies one query key.
    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<()> {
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
