//! The set-up and the assertions that these tests share.

use std::fmt::Debug;
use std::ops::Range;
use std::time::Duration;

use leveret::{Builder, Client, Consumer, Delivery, Error, ErrorKind, Queue, QueueSpec, ReplyCode};

use crate::support::{Proxy, RawClient, Vhost, eventually_eq, in_time};

/// A client in a vhost of its own.
pub struct Rig {
    pub vhost: Vhost,
    pub client: Client,
}

impl Rig {
    pub async fn new() -> Self {
        let vhost = Vhost::new().await;
        Self { client: leveret::connect(vhost.url()).await.unwrap(), vhost }
    }

    /// A client with these settings, whose connections pass through the proxy.
    pub async fn proxied(settings: Builder) -> (Self, Proxy) {
        let vhost = Vhost::new().await;
        let proxy = vhost.proxy();
        let client = settings.url(vhost.url_via(&proxy)).connect().await.unwrap();
        (Self { vhost, client }, proxy)
    }

    pub async fn queue(&self, spec: impl Into<QueueSpec>) -> Queue {
        self.client.queue(spec).await.unwrap()
    }

    /// A queue that holds the messages "0", "1" and so on.
    pub async fn filled(&self, spec: impl Into<QueueSpec>, count: usize) -> Queue {
        let queue = self.queue(spec).await;
        queue.publish_batch(numbers(0..count)).await.into_result().unwrap();
        queue
    }

    pub async fn raw(&self) -> RawClient {
        RawClient::connect(&self.vhost).await
    }

    /// Empties `queue` through another client, and returns the bodies as text.
    pub async fn drain(&self, queue: &str) -> Vec<String> {
        let bodies = self.raw().await.drain(queue).await;
        bodies.into_iter().map(|body| String::from_utf8(body).unwrap()).collect()
    }

    /// Waits until the broker counts this many ready and unacknowledged messages in `queue`.
    pub async fn expect_counts(&self, queue: &str, ready: usize, unacked: usize) {
        let counts = async || (self.vhost.ready(queue).await, self.vhost.unacked(queue).await);
        eventually_eq("ready and unacked messages", (ready, unacked), counts).await;
    }

    pub async fn expect_consumers(&self, queue: &str, count: usize) {
        eventually_eq("consumers", count, async || self.vhost.consumers(queue).await).await;
    }

    /// Asserts that the broker has closed no connection.
    #[track_caller]
    pub fn assert_never_reconnected(&self) {
        let state = (self.client.status(), self.client.counters().reconnects);
        assert_eq!(state, (leveret::Status::Connected, 0));
    }
}

pub fn numbers(range: Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub async fn next(consumer: &mut Consumer) -> Delivery {
    in_time("a delivery", consumer.recv()).await.unwrap().expect("the consumer has ended")
}

pub async fn take(consumer: &mut Consumer, count: usize) -> Vec<Delivery> {
    let mut deliveries = Vec::new();
    while deliveries.len() < count {
        deliveries.push(next(consumer).await);
    }
    deliveries
}

/// Acks the delivery, and returns its text.
pub fn acked(delivery: Delivery) -> String {
    let text = delivery.text().unwrap().to_owned();
    delivery.ack().unwrap();
    text
}

/// Acks the next deliveries one by one, and returns their texts.
pub async fn ack_next(consumer: &mut Consumer, count: usize) -> Vec<String> {
    let mut texts = Vec::new();
    while texts.len() < count {
        texts.push(acked(next(consumer).await));
    }
    texts
}

/// The error, which must be of this kind and hold this phrase.
#[track_caller]
pub fn fails(result: leveret::Result<impl Debug>, kind: ErrorKind, phrase: &str) -> Error {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(phrase), "{phrase:?} is not in: {error}");
    error
}

/// The error, which must be the broker's refusal with this code and phrase.
#[track_caller]
pub fn refused(result: leveret::Result<impl Debug>, code: u16, phrase: &str) -> Error {
    let error = fails(result, ErrorKind::Refused, phrase);
    assert_eq!(error.code(), Some(ReplyCode(code)), "{error}");
    assert!(error.broker_text().unwrap().contains(phrase), "{error}");
    error
}
