//! The settings of a connection, a queue and an exchange, as a config file has them.
//!
//! A field that is left out changes nothing, so every default stands in one place: its builder.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use super::tls::TlsSettings;
use crate::{Backoff, Builder, Client, ExchangeSpec, Pem, QueueSpec, Table};

/// A backoff is set as a whole, so these stand in for the half that is left out.
const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(5);

/// Converts to a [`Builder`], whose methods explain the fields. All are optional.
///
/// | Fields | Form |
/// |---|---|
/// | `url`, `host`, `vhost`, `username`, `password`, `connection_name` | Text |
/// | `port`, `frame_max`, `channel_max`, `max_pending_messages`, `max_pending_bytes` | A number |
/// | `heartbeat`, `timeout`, `connect_timeout`, `request_timeout`, `publish_timeout`, `close_timeout` | A time, such as `30s` |
/// | `tls` | `required`, `ca_file`, `cert_file`, `key_file`; any of them turns TLS on |
/// | `retry` | [`RetrySettings`] |
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConnectionSettings {
    url: Option<Secret>,
    host: Option<String>,
    port: Option<u16>,
    vhost: Option<String>,
    username: Option<String>,
    password: Option<Secret>,
    connection_name: Option<String>,
    tls: TlsSettings,
    heartbeat: Option<Time>,
    frame_max: Option<u32>,
    channel_max: Option<u16>,
    timeout: Option<Time>,
    connect_timeout: Option<Time>,
    request_timeout: Option<Time>,
    publish_timeout: Option<Time>,
    close_timeout: Option<Time>,
    max_pending_messages: Option<usize>,
    max_pending_bytes: Option<usize>,
    retry: RetrySettings,
}

/// How a client keeps trying. All fields are optional.
///
/// | Field | Sets |
/// |---|---|
/// | `wait_for_broker` | [`Builder::wait_for_broker`], as a time such as `1m` |
/// | `first_delay`, `max_delay` | [`Builder::reconnect_backoff`] |
/// | `max_tries` | [`Builder::reconnect_tries`] |
/// | `resend` | [`Builder::resend`] |
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RetrySettings {
    wait_for_broker: Option<Time>,
    first_delay: Option<Time>,
    max_delay: Option<Time>,
    max_tries: Option<u32>,
    resend: Option<bool>,
}

/// Converts to a [`QueueSpec`], whose methods explain the fields. Only `name` is required, and any
/// setting declares strictly.
///
/// | Fields | Form |
/// |---|---|
/// | `name`, `dead_letter_exchange`, `dead_letter_routing_key` | Text |
/// | `type` | `classic`, `quorum` or `stream` |
/// | `durable`, `exclusive`, `auto_delete`, `drop_oldest` | `true` or `false` |
/// | `max_priority`, `max_length`, `max_bytes` | A number |
/// | `message_ttl`, `expires_after` | A time, such as `30s` |
/// | `arguments` | A map |
/// | `bindings` | A list of `exchange`, `routing_key` and `arguments` |
/// | `declare` | `if_missing`, `existing` or `unchecked` |
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QueueSettings {
    name: String,
    #[serde(rename = "type")]
    kind: Option<QueueKind>,
    durable: Option<bool>,
    #[serde(default)]
    exclusive: bool,
    #[serde(default)]
    auto_delete: bool,
    max_priority: Option<u8>,
    message_ttl: Option<Time>,
    expires_after: Option<Time>,
    max_length: Option<u32>,
    max_bytes: Option<u64>,
    #[serde(default)]
    drop_oldest: bool,
    dead_letter_exchange: Option<String>,
    dead_letter_routing_key: Option<String>,
    #[serde(default)]
    arguments: Table,
    #[serde(default)]
    bindings: Vec<Binding>,
    declare: Option<QueueDeclaration>,
}

/// Converts to an [`ExchangeSpec`], whose methods explain the fields. Only `name` is required.
///
/// | Fields | Form |
/// |---|---|
/// | `name`, `type`, `alternate` | Text. Without a type, the exchange must exist |
/// | `durable`, `auto_delete`, `internal` | `true` or `false` |
/// | `arguments` | A map |
/// | `declare` | `existing` or `unchecked` |
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExchangeSettings {
    name: String,
    #[serde(rename = "type")]
    kind: Option<String>,
    durable: Option<bool>,
    #[serde(default)]
    auto_delete: bool,
    #[serde(default)]
    internal: bool,
    alternate: Option<String>,
    #[serde(default)]
    arguments: Table,
    declare: Option<ExchangeDeclaration>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum QueueKind {
    Classic,
    Quorum,
    Stream,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum QueueDeclaration {
    IfMissing,
    Existing,
    Unchecked,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ExchangeDeclaration {
    Existing,
    Unchecked,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Binding {
    exchange: String,
    #[serde(default)]
    routing_key: String,
    #[serde(default)]
    arguments: Table,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(transparent)]
struct Time(#[serde(with = "humantime_serde")] Duration);

/// Text that neither `Debug` nor a type error shows.
#[derive(Clone)]
struct Secret(String);

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let not_text = |_| de::Error::custom("a URL or password must be text; put it in quotes");
        String::deserialize(deserializer).map(Self).map_err(not_text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// Lets a chain of setters skip those whose setting was left out.
trait Chain: Sized {
    fn with<T>(self, setting: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match setting {
            Some(value) => set(self, value),
            None => self,
        }
    }

    fn with_time(self, time: Option<Time>, set: impl FnOnce(Self, Duration) -> Self) -> Self {
        self.with(time.map(|time| time.0), set)
    }

    fn when(self, is_set: bool, set: impl FnOnce(Self) -> Self) -> Self {
        if is_set { set(self) } else { self }
    }
}

impl Chain for Builder {}
impl Chain for QueueSpec {}
impl Chain for ExchangeSpec {}

impl From<ConnectionSettings> for Builder {
    fn from(it: ConnectionSettings) -> Self {
        let TlsSettings { required, ca_file, cert_file, key_file } = it.tls;
        // One file may hold both.
        let [chain, key] = [cert_file.clone().or(key_file.clone()), key_file.or(cert_file)]
            .map(|file| file.map(Pem::file));
        let builder = Client::builder()
            .with(it.url, |builder, url| builder.url(url.0))
            .with(it.host, Self::host)
            .with(it.port, Self::port)
            .with(it.vhost, Self::vhost)
            .with(it.username, Self::user)
            .with(it.password, |builder, password| builder.password(password.0))
            .with(it.connection_name, Self::name)
            .when(required, Self::tls)
            .with(ca_file.map(Pem::file), Self::ca)
            .with(chain.zip(key), |builder, (chain, key)| builder.client_certificate(chain, key))
            .with_time(it.heartbeat, Self::heartbeat)
            .with(it.frame_max, Self::frame_max)
            .with(it.channel_max, Self::channel_max)
            .with_time(it.timeout, Self::timeout)
            .with_time(it.connect_timeout, Self::connect_timeout)
            .with_time(it.request_timeout, Self::request_timeout)
            .with_time(it.publish_timeout, Self::publish_timeout)
            .with_time(it.close_timeout, Self::close_timeout)
            .with(it.max_pending_messages, Self::max_pending_messages)
            .with(it.max_pending_bytes, Self::max_pending_bytes);
        it.retry.apply(builder)
    }
}

impl RetrySettings {
    /// Adds these settings to `builder`, such as that of an [`Endpoint`](super::Endpoint::builder).
    pub fn apply(&self, builder: Builder) -> Builder {
        let first = self.first_delay.map_or(FIRST_DELAY, |time| time.0);
        let longest = self.max_delay.map_or(MAX_DELAY.max(first), |time| time.0);
        builder
            .with(
                self.first_delay.or(self.max_delay).map(|_| Backoff::new(first, longest)),
                Builder::reconnect_backoff,
            )
            .with_time(self.wait_for_broker, Builder::wait_for_broker)
            .with(self.max_tries, Builder::reconnect_tries)
            .with(self.resend, Builder::resend)
    }
}

impl From<QueueSettings> for QueueSpec {
    fn from(it: QueueSettings) -> Self {
        let spec = match it.kind {
            None => Self::named(it.name),
            Some(QueueKind::Classic) => Self::classic(it.name),
            Some(QueueKind::Quorum) => Self::quorum(it.name),
            Some(QueueKind::Stream) => Self::stream(it.name),
        };
        let spec =
            it.arguments.iter().fold(spec, |spec, (name, it)| spec.argument(name, it.clone()));
        it.bindings
            .into_iter()
            .fold(spec, |spec, to| spec.bind_with(to.exchange, to.routing_key, to.arguments))
            .with(it.durable, Self::durable)
            .when(it.exclusive, Self::exclusive)
            .when(it.auto_delete, Self::auto_delete)
            .with(it.max_priority, Self::max_priority)
            .with_time(it.message_ttl, Self::message_ttl)
            .with_time(it.expires_after, Self::expires_after)
            .with(it.max_length, Self::max_length)
            .with(it.max_bytes, Self::max_bytes)
            .when(it.drop_oldest, Self::drop_oldest)
            .with(it.dead_letter_exchange, Self::dead_letter_exchange)
            .with(it.dead_letter_routing_key, Self::dead_letter_routing_key)
            .with(it.declare, |spec, declaration| match declaration {
                QueueDeclaration::IfMissing => spec.if_missing(),
                QueueDeclaration::Existing => spec.existing(),
                QueueDeclaration::Unchecked => spec.unchecked(),
            })
    }
}

impl From<ExchangeSettings> for ExchangeSpec {
    fn from(it: ExchangeSettings) -> Self {
        let spec = match it.kind {
            Some(kind) => Self::of_type(it.name, kind),
            None => Self::named(it.name),
        };
        it.arguments
            .iter()
            .fold(spec, |spec, (name, value)| spec.argument(name, value.clone()))
            .with(it.durable, Self::durable)
            .when(it.auto_delete, Self::auto_delete)
            .when(it.internal, Self::internal)
            .with(it.alternate, Self::alternate)
            .with(it.declare, |spec, declaration| match declaration {
                ExchangeDeclaration::Existing => spec.existing(),
                ExchangeDeclaration::Unchecked => spec.unchecked(),
            })
    }
}
