//! The client itself.

use std::any::Any;
use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::broadcast;

use super::Events;
use super::links::Links;
use super::publish::Publisher;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::io::Setup;
use crate::proto::{BrokerInfo, Counters, Patience, Status};

/// How far a listener may fall behind before it loses events.
const EVENT_BACKLOG: usize = 64;

/// A connection to RabbitMQ that mends itself.
///
/// Clones are cheap and share the connection, which stays open while any clone, queue, exchange,
/// consumer or delivery is alive. Call [`close`](Self::close) before the program exits, or acks and
/// unawaited publishes may still be on their way.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    links: Arc<Links>,
    publishing: OnceLock<Arc<Publisher>>,
    first_broker: Arc<BrokerInfo>,
    extensions: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

impl Client {
    pub(super) async fn open(
        config: Config,
        runtime: Handle,
        extensions: Vec<Arc<dyn Any + Send + Sync>>,
    ) -> Result<Self> {
        let events = broadcast::Sender::new(EVENT_BACKLOG);
        let (registry, renewed_secret) = (Arc::default(), Mutex::new(None));
        let setup = Setup { config, runtime, registry, events: events.downgrade(), renewed_secret };
        let links = Arc::new(Links::new(setup));
        let [first, second] = &links.both;
        first.start(Patience::FailFast);
        let first_broker =
            poll_fn(|cx| first.with(|first| first.poll_connected(cx.waker()))).await?;
        second.with(|second| second.expect_broker(&first_broker));
        let (publishing, extensions) = (OnceLock::new(), Mutex::new(extensions));
        Ok(Self(Arc::new(Shared { links, publishing, first_broker, extensions })))
    }

    /// The state of the client now.
    pub fn status(&self) -> Status {
        let [first, second] = self.links().both.each_ref().map(|link| link.with(|it| it.status()));
        first.max(second)
    }

    /// A stream of what happens from now on. A listener that falls behind holds up nothing.
    pub fn events(&self) -> Events {
        Events::new(self.links().setup.events.upgrade().map(|events| events.subscribe()))
    }

    /// Totals since the client connected.
    pub fn counters(&self) -> Counters {
        let [first, second] =
            self.links().both.each_ref().map(|link| link.with(|it| it.counters()));
        first + second
    }

    /// The broker that the client last connected to, and the limits agreed with it.
    pub fn broker(&self) -> BrokerInfo {
        let latest = self.links().first().with(|session| session.broker());
        BrokerInfo::clone(latest.as_ref().unwrap_or(&self.0.first_broker))
    }

    /// Gives the broker a new token for the open connections, and uses it for later logins.
    /// [`Builder::credentials_from`](crate::Builder::credentials_from) does this by itself.
    ///
    /// # Errors
    ///
    /// [`Refused`](crate::ErrorKind::Refused) if the broker rejects the secret. It then closes the
    /// connection, and the client reconnects with the old one.
    ///
    /// # Cancel safety
    ///
    /// If dropped, the broker may have the new secret, but later logins use the old one.
    pub async fn update_secret(&self, secret: &str) -> Result<()> {
        for link in &self.links().both {
            link.update_secret(secret).await?;
        }
        let renewed = &self.links().setup.renewed_secret;
        *renewed.lock().unwrap_or_else(PoisonError::into_inner) = Some(secret.into());
        Ok(())
    }

    /// Closes the client for good, through all its handles.
    ///
    /// Consumers end, acks are written, pending publishes are confirmed (after a reconnect, if need
    /// be), and the broker takes back every unsettled delivery. Closing again gives the same result.
    ///
    /// # Errors
    ///
    /// An error counts what was given up on, and has the kind of the first: publishes that were
    /// still pending at the deadline, publishes that failed with nobody awaiting them, and acks
    /// that may not have arrived. It is [`Timeout`](crate::ErrorKind::Timeout) if only the broker's
    /// goodbye was missing. The connections are gone either way.
    ///
    /// # Cancel safety
    ///
    /// Once polled, the close goes on in the background.
    pub async fn close(&self) -> Result<()> {
        self.links().begin_close();
        let mut result = Ok(());
        // What the publishing connection lost matters more.
        let publishing = self.0.publishing.get().map(|publisher| &publisher.link);
        for link in publishing.into_iter().chain(&self.links().both) {
            result = result.and(poll_fn(|cx| link.with(|it| it.poll_closed(cx.waker()))).await);
        }
        result
    }

    /// This client's one value of type `T`, for a layer built on the client to keep its state in.
    /// It must not hold a handle, or the client would never be dropped.
    pub fn extension<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let mut extensions = self.0.extensions.lock().unwrap_or_else(PoisonError::into_inner);
        extensions.iter().find_map(|other| other.clone().downcast().ok()).unwrap_or_else(|| {
            let new = Arc::<T>::default();
            extensions.push(new.clone());
            new
        })
    }

    /// The [deadline of a publish](crate::Builder::publish_timeout).
    pub fn publish_timeout(&self) -> Duration {
        self.links().setup.config.options.publish_timeout
    }

    /// The [`Timeout`](crate::ErrorKind::Timeout) for a wait of your own that has lasted `limit`.
    /// It names the outage or the alarm, if there is one.
    pub fn timed_out(&self, limit: Duration) -> Error {
        let [first, second] = self
            .links()
            .both
            .each_ref()
            .map(|link| link.with(|it| (it.status(), it.timed_out(limit))));
        if first.0 >= second.0 { first.1 } else { second.1 }
    }

    pub(super) fn links(&self) -> &Arc<Links> {
        &self.0.links
    }

    #[inline]
    pub(super) fn publisher(&self) -> &Arc<Publisher> {
        self.0.publishing.get_or_init(|| Publisher::new(self.links(), None))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (address, status) = (self.broker().address, self.status());
        f.debug_struct("Client").field("address", &address).field("status", &status).finish()
    }
}
