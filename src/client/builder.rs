//! The settings of a client.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use super::Client;
use crate::config::{Address, Backoff, Config, Credentials, KEYS, Mechanism, Pem, Provider, url};
use crate::error::{Error, ErrorKind, Result};

type Setting = Arc<dyn Fn(&mut Config) + Send + Sync>;

/// Settings for a [`Client`], from [`Client::builder`].
///
/// With neither a [`url`](Self::url) nor a [`host`](Self::host), the broker is the one in the
/// environment variable `RABBITMQ_URL`, or else `amqp://localhost:5672`. A setting made here wins
/// over the same one in a URL.
///
/// ```no_run
/// # async fn example() -> leveret::Result<()> {
/// let client = leveret::Client::builder()
///     .url("amqp://rabbit-1/shop")
///     .url("amqp://rabbit-2/shop")
///     .credentials("billing", "s3cret")
///     .name("billing")
///     .connect()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    urls: Vec<String>,
    has_host: bool,
    settings: Vec<Setting>,
    runtime: Option<Handle>,
    extensions: Vec<Arc<dyn Any + Send + Sync>>,
}

impl Builder {
    /// The query keys that a [`url`](Self::url) may have.
    pub const URL_KEYS: &[&str] = &KEYS;

    /// Takes the queries off a URL or a list of them, for a layer that has query keys of its own.
    /// Gives the list without them, and the decoded keys and values of all, which are not checked.
    ///
    /// # Errors
    ///
    /// [`Invalid`](ErrorKind::Invalid) for a bad URL.
    pub fn split_url(urls: &str) -> Result<(String, Vec<(String, String)>)> {
        let (mut bare, mut pairs) = (Vec::new(), Vec::new());
        for url in url::split_list(urls) {
            pairs.extend(url::parse(url)?.1);
            bare.push(url.split_once('?').map_or(url, |(location, _)| location).trim());
        }
        Ok((bare.join(","), pairs))
    }

    /// Adds a broker, as `amqp://user:password@host:port/vhost?key=value`, or several separated by
    /// commas. They are tried in turn, for the first connection and for each later one.
    pub fn url(mut self, url: impl Into<String>) -> Self {
        self.urls.push(url.into());
        self
    }

    /// The broker's name or IP address.
    pub fn host(self, host: impl Into<String>) -> Self {
        let host = host.into();
        Self { has_host: true, ..self }.set_addresses(move |address| address.host.clone_from(&host))
    }

    /// The broker's port: by default 5672, or 5671 with TLS.
    pub fn port(self, port: u16) -> Self {
        self.set_addresses(move |address| address.port = Some(port))
    }

    /// The virtual host: by default `/`.
    pub fn vhost(self, vhost: impl Into<String>) -> Self {
        let vhost = vhost.into();
        self.set_addresses(move |address| address.vhost.clone_from(&vhost))
    }

    /// The user and password: by default `guest` and `guest`.
    pub fn credentials(self, user: impl Into<String>, password: impl Into<String>) -> Self {
        let credentials = Credentials::new(user, password);
        self.set_addresses(move |address| address.credentials.clone_from(&credentials))
    }

    /// The user alone. Each URL keeps its password.
    pub fn user(self, user: impl Into<String>) -> Self {
        let user = user.into();
        self.set_addresses(move |address| address.credentials.user.clone_from(&user))
    }

    /// The password alone. Each URL keeps its user.
    pub fn password(self, password: impl Into<String>) -> Self {
        let password = password.into();
        self.set_addresses(move |address| address.credentials.secret.clone_from(&password))
    }

    /// Asks `provider` for credentials before each login, and again whenever they say that they
    /// [need refreshing](Credentials::refresh_after). Its future runs on the connection's task, so
    /// it must not block. If it fails, that try to connect fails.
    pub fn credentials_from<F, E>(self, provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: fmt::Display,
    {
        let failed = |error: E| {
            Error::new(ErrorKind::Connection, format!("the credentials provider failed: {error}"))
        };
        let provider = Provider(Arc::new(move || {
            let fetch = provider();
            Box::pin(async move { fetch.await.map_err(failed) })
        }));
        self.set(move |config| config.provider = Some(provider.clone()))
    }

    /// How to log in: by default with [`Mechanism::Plain`].
    pub fn mechanism(self, mechanism: Mechanism) -> Self {
        self.set(move |config| config.options.mechanisms = vec![mechanism])
    }

    /// The name that the broker's tools show for this client's connections.
    pub fn name(self, name: impl Into<String>) -> Self {
        let name = name.into();
        self.set(move |config| config.options.connection_name = Some(name.clone()))
    }

    /// Uses TLS, as `amqps://` does. The broker's certificate is always verified, by default
    /// against the system's roots.
    pub fn tls(self) -> Self {
        self.set_addresses(|address| address.tls = true)
    }

    /// Uses TLS, and trusts only the certificate authorities in `pem`. A broker's self-signed
    /// certificate may stand there for itself.
    pub fn ca(self, pem: Pem) -> Self {
        self.tls().set(move |config| config.tls.ca = Some(pem.clone()))
    }

    /// Uses TLS, and shows this certificate chain to the broker. The key must not be encrypted.
    pub fn client_certificate(self, chain: Pem, key: Pem) -> Self {
        self.tls().set(move |config| {
            (config.tls.certificate, config.tls.key) = (Some(chain.clone()), Some(key.clone()));
        })
    }

    /// Uses TLS, and expects this name in the broker's certificate in place of the host's.
    pub fn server_name(self, name: impl Into<String>) -> Self {
        let name = name.into();
        self.tls().set(move |config| config.tls.server_name = Some(name.clone()))
    }

    /// Uses TLS with your own rustls settings, in place of any CA or client certificate.
    #[cfg(feature = "tls")]
    pub fn tls_config(self, tls: impl Into<Arc<rustls::ClientConfig>>) -> Self {
        let tls = tls.into();
        self.tls().set(move |config| config.tls.custom = Some(tls.clone()))
    }

    /// The heartbeat interval, in whole seconds: 10 by default, or the broker's if that is shorter.
    /// A connection that is silent for two intervals is replaced. Zero turns heartbeats off.
    pub fn heartbeat(self, interval: Duration) -> Self {
        let seconds = interval.as_nanos().div_ceil(1_000_000_000).try_into().unwrap_or(u16::MAX);
        self.set(move |config| config.options.heartbeat = seconds)
    }

    /// Lowers the largest frame, which limits a message's headers. By default, and with 0, it is
    /// the broker's.
    pub fn frame_max(self, bytes: u32) -> Self {
        self.set(move |config| config.options.frame_max = bytes)
    }

    /// Lowers the number of channels on a connection; each consumer takes one. By default, and
    /// with 0, it is the broker's.
    pub fn channel_max(self, channels: u16) -> Self {
        self.set(move |config| config.options.channel_max = channels)
    }

    /// Sets the deadlines for connecting, requests, publishes and closing at once. Each is 30 s by
    /// default.
    pub fn timeout(self, timeout: Duration) -> Self {
        let all = self.connect_timeout(timeout).request_timeout(timeout);
        all.publish_timeout(timeout).close_timeout(timeout)
    }

    /// The deadline for name lookup, TCP, TLS and login together. Several URLs share it equally.
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        self.set(move |config| config.options.connect_timeout = timeout)
    }

    /// The deadline for a declare, bind, get or other request, with any wait for a reconnect.
    pub fn request_timeout(self, timeout: Duration) -> Self {
        self.set(move |config| config.options.request_timeout = timeout)
    }

    /// The deadline for a publish, from the call to its confirm, with any wait for room, for a
    /// reconnect or for the end of an alarm.
    pub fn publish_timeout(self, timeout: Duration) -> Self {
        self.set(move |config| config.options.publish_timeout = timeout)
    }

    /// The deadline for [`Client::close`].
    pub fn close_timeout(self, timeout: Duration) -> Self {
        self.set(move |config| config.options.close_timeout = timeout)
    }

    /// Keeps trying for the first connection this long, for a broker that may still be starting.
    /// By default each URL is tried once. A refused login or virtual host fails at once.
    pub fn wait_for_broker(self, patience: Duration) -> Self {
        self.set(move |config| config.options.wait_for_broker = patience)
    }

    /// The pauses between tries to reconnect: by default from 100 ms to 5 s. Each is shortened by
    /// up to half, at random.
    pub fn reconnect_backoff(self, backoff: Backoff) -> Self {
        self.set(move |config| config.options.reconnect_backoff = backoff)
    }

    /// Gives up after this many failed tries in a row, and fails every call. By default the client
    /// never gives up. A refused login or virtual host is a failed try like any other, once the
    /// client has been connected. Zero turns recovery off.
    pub fn reconnect_tries(self, tries: u32) -> Self {
        self.set(move |config| config.options.reconnect_tries = Some(tries))
    }

    /// Whether unconfirmed messages are sent again after a lost channel or connection, as they are
    /// by default. If not, they fail as [`Unknown`](ErrorKind::Unknown) and are never duplicated.
    pub fn resend(self, resend: bool) -> Self {
        self.set(move |config| config.options.resend = resend)
    }

    /// How many messages may await their confirms before publishers wait: 4,096 by default.
    /// The limit is for each queue or exchange, and the whole client holds at most twice as many.
    pub fn max_pending_messages(self, messages: usize) -> Self {
        self.set(move |config| config.options.max_pending_messages = messages)
    }

    /// How many bytes may await their confirms before publishers wait: 32 MiB by default. A larger
    /// message goes alone. It applies as [`max_pending_messages`](Self::max_pending_messages) does.
    pub fn max_pending_bytes(self, bytes: usize) -> Self {
        self.set(move |config| config.options.max_pending_bytes = bytes)
    }

    /// Runs the connections on this runtime in place of the caller's, so that heartbeats go on
    /// while the caller's threads are blocked. It needs I/O and time enabled.
    pub fn runtime(self, runtime: Handle) -> Self {
        Self { runtime: Some(runtime), ..self }
    }

    /// Presets what [`Client::extension`] returns for `T`, so that a layer built on the client can
    /// have settings. Clients from clones of this builder share the value.
    pub fn extension<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        self.extensions.retain(|other| !other.is::<T>());
        self.extensions.push(Arc::new(value));
        self
    }

    /// Fails as [`connect`](Self::connect) would on a bad URL or setting, but opens no socket and
    /// reads no file.
    pub fn check(&self) -> Result<()> {
        self.config().map(drop)
    }

    /// Connects and logs in.
    ///
    /// # Errors
    ///
    /// [`Invalid`](ErrorKind::Invalid) for a bad URL, setting or PEM file. Otherwise the kind says
    /// how far the last try got: [`Connection`](ErrorKind::Connection),
    /// [`Timeout`](ErrorKind::Timeout), [`Tls`](ErrorKind::Tls), [`Protocol`](ErrorKind::Protocol),
    /// [`Authentication`](ErrorKind::Authentication) or [`VirtualHost`](ErrorKind::VirtualHost).
    ///
    /// # Cancel safety
    ///
    /// If dropped, the connection is closed.
    pub async fn connect(self) -> Result<Client> {
        let config = self.config()?;
        let runtime = self.runtime.or_else(|| Handle::try_current().ok());
        let runtime = runtime.ok_or_else(|| Error::invalid("no tokio runtime is running"))?;
        Client::open(config, runtime, self.extensions).await
    }

    #[cfg(feature = "testing")]
    pub(crate) fn dialer(self, dialer: crate::config::Dialer) -> Self {
        self.set(move |config| config.dialer = Some(dialer.clone()))
    }

    fn config(&self) -> Result<Config> {
        let mut config = Config::default();
        let from_environment = std::env::var("RABBITMQ_URL")
            .ok()
            .filter(|url| self.urls.is_empty() && !self.has_host && !url.trim().is_empty());
        self.urls.iter().chain(&from_environment).try_for_each(|url| config.add_urls(url))?;
        if config.addresses.is_empty() {
            config.addresses.push(Address::default());
        }
        self.settings.iter().for_each(|setting| setting(&mut config));
        config.check().map(|()| config)
    }

    fn set(mut self, setting: impl Fn(&mut Config) + Send + Sync + 'static) -> Self {
        self.settings.push(Arc::new(setting));
        self
    }

    fn set_addresses(self, setting: impl Fn(&mut Address) + Send + Sync + 'static) -> Self {
        self.set(move |config| config.addresses.iter_mut().for_each(&setting))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Builder").field(&self.config()).finish()
    }
}
