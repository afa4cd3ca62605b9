//! AMQP URLs. No error here quotes a part that could belong to a password.

use std::net::Ipv6Addr;

use percent_encoding::percent_decode_str;

use super::{Address, Credentials};
use crate::error::{Error, Result};

const SCHEMES: [(&str, bool); 4] =
    [("amqp://", false), ("amqps://", true), ("rabbitmq://", false), ("rabbitmqs://", true)];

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

pub(super) fn bad_url(why: &str) -> Error {
    Error::invalid(format!("the URL is not valid: {why}"))
}
