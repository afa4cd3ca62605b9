//! The stand-in for RabbitMQ that a test holds.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::model::{Entry, Queue, REPLY_TO};
use super::socket::{Shared, Socket};
use crate::client::testing::TestDelivery;
use crate::client::{Builder, Client, Delivery};
use crate::config::Dialer;
use crate::error::{Error, Result};

/// A stand-in for RabbitMQ 4.2, for unit tests. Needs the `testing` feature.
///
/// It lives in memory, listens on no port and keeps tokio's time, so it works while that is
/// paused. Clones are the same broker. What it lacks, such as streams, it refuses by name.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> leveret::Result<()> {
/// let broker = leveret::testing::Broker::new();
/// broker.connect().await?.queue("jobs").await?.publish("hello").await?;
/// assert_eq!(broker.messages("jobs")?[0].text()?, "hello");
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
pub struct Broker(Arc<Shared>);

impl Broker {
    /// A broker with no queues, and only the standard exchanges.
    pub fn new() -> Self {
        Self::default()
    }

    /// An ordinary client of this broker.
    pub async fn connect(&self) -> Result<Client> {
        self.builder().connect().await
    }

    /// Settings for a client that reaches this broker, whatever URL is added. Heartbeats are off,
    /// so that a paused clock can leap.
    pub fn builder(&self) -> Builder {
        let shared = self.0.clone();
        let dialer = Dialer(Arc::new(move || Box::new(Socket::open(&shared))));
        Client::builder().host("testing-broker").heartbeat(Duration::ZERO).dialer(dialer)
    }

    /// The names of the queues, sorted.
    pub fn queues(&self) -> Vec<String> {
        self.0.with(|model| {
            let names = model.topology().queues.keys();
            names.filter(|name| !name.starts_with(REPLY_TO)).cloned().collect()
        })
    }

    /// Copies of the messages that wait in `queue`, from its head on. Settling them does nothing.
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::ErrorKind::Invalid) if there is no such queue.
    pub fn messages(&self, queue: &str) -> Result<Vec<Delivery>> {
        self.look(queue, |queue| queue.ready().map(|entry| copy(queue, entry)).collect())
    }

    /// Like [`messages`](Self::messages), for those that are delivered and not yet settled. Acks
    /// travel in the background; [`Consumer::flush`](crate::Consumer::flush) waits for them.
    pub fn unacked(&self, queue: &str) -> Result<Vec<Delivery>> {
        self.look(queue, |queue| queue.unacked().map(|entry| copy(queue, entry)).collect())
    }

    /// Drops every connection, as a network fault would. The clients then reconnect.
    pub fn cut_connections(&self) {
        self.0.with(|model| {
            model.connections().into_iter().for_each(|connection| model.hang_up(connection));
            model.reap();
        });
    }

    /// Raises a memory alarm: a connection is blocked at its next publish.
    pub fn block_publishers(&self) {
        self.0.with(|model| model.set_alarm(true));
    }

    /// Ends the alarm.
    pub fn unblock_publishers(&self) {
        self.0.with(|model| model.set_alarm(false));
    }

    fn look<T>(&self, name: &str, at: impl FnOnce(&Queue) -> Result<T>) -> Result<T> {
        let missing = || Error::invalid(format!("the broker has no queue {name:?}"));
        self.0.with(|model| at(model.topology().queues.get(name).ok_or_else(missing)?))
    }
}

fn copy(queue: &Queue, entry: &Entry) -> Result<Delivery> {
    let first = TestDelivery::new(queue.present(entry));
    let copy = if entry.returns > 0 { first.redelivered() } else { first };
    let copy = copy.exchange(&entry.letter.exchange).routing_key(&entry.letter.keys[0]);
    Ok(copy.build()?.0.snapshot())
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").field("queues", &self.queues()).finish()
    }
}
