//! A client behind a proxy, and the steps that many of these tests share.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use leveret::{
    Builder, Client, Consumer, Delivery, Event, Events, Message, Queue, QueueSpec, Status,
};
use tokio::sync::OnceCell;
use tokio::time::sleep;

use crate::support::{Broker, Peer, Proxy, RawClient, Vhost, eventually, eventually_eq, in_time};

pub const SECOND: Duration = Duration::from_secs(1);

/// The `max_message_size` of [`strict_vhost`].
pub const SIZE_LIMIT: usize = 10_000;

pub struct Rig {
    pub vhost: Vhost,
    pub proxy: Proxy,
    pub client: Client,
}

impl Rig {
    pub async fn new() -> Self {
        Self::with(|defaults| defaults).await
    }

    pub async fn with(settings: impl FnOnce(Builder) -> Builder) -> Self {
        Self::on(Vhost::new().await, settings).await
    }

    pub async fn on(vhost: Vhost, settings: impl FnOnce(Builder) -> Builder) -> Self {
        let proxy = vhost.proxy();
        let builder = settings(Client::builder().url(vhost.url_via(&proxy)));
        Self { client: builder.connect().await.unwrap(), vhost, proxy }
    }

    /// Cuts the connections, keeps new ones out, and waits until the client has noticed.
    pub async fn go_offline(&self) {
        self.proxy.refuse();
        self.proxy.cut();
        self.reaches(Status::Recovering).await;
    }

    pub async fn reaches(&self, status: Status) {
        eventually_eq("the client's status", status, async || self.client.status()).await;
    }

    /// Waits until the client is whole again, having reconnected this often since it was made.
    pub async fn recovers(&self, reconnects: u64) {
        eventually("reconnects", async || self.client.counters().reconnects >= reconnects).await;
        self.reaches(Status::Connected).await;
    }

    /// Empties `queue` without the library's help, and returns the bodies in order.
    pub async fn drain(&self, queue: &str) -> Vec<String> {
        let bodies = RawClient::connect(&self.vhost).await.drain(queue).await;
        bodies.into_iter().map(|body| String::from_utf8(body).unwrap()).collect()
    }
}

/// A vhost on a broker that takes only small messages, and lets a delivery be held for two seconds.
pub async fn strict_vhost() -> Vhost {
    static BROKER: OnceCell<Broker> = OnceCell::const_new();
    let launch = async || {
        let size_limit = format!("max_message_size = {SIZE_LIMIT}");
        let broker = Broker::private(&[&size_limit, "consumer_timeout = 2000"]).await;
        broker.eval("application:set_env(rabbit, channel_tick_interval, 200)").await;
        broker
    };
    BROKER.get_or_init(launch).await.vhost().await
}

pub async fn next(consumer: &mut Consumer) -> Delivery {
    in_time("a delivery", consumer.recv()).await.unwrap().expect("the consumer has ended")
}

/// Acks deliveries up to the one with this text. A fault may have put duplicates before it.
pub async fn receive(consumer: &mut Consumer, text: &str) {
    loop {
        let delivery = next(consumer).await;
        let is_wanted = delivery.text().unwrap() == text && !delivery.is_stale();
        delivery.ack().unwrap();
        if is_wanted {
            return;
        }
    }
}

/// Consumes from a scripted peer, without declaring anything, until this text has been acked.
pub async fn receive_from(peer: &Peer, spec: QueueSpec, text: &str) {
    let client = leveret::connect(peer.url()).await.unwrap();
    let queue = client.queue(spec.unchecked()).await.unwrap();
    receive(&mut queue.consume().await.unwrap(), text).await;
}

/// For nine seconds, publishes 100 times a second to a good queue and makes `trouble` 14 times a
/// second. Each of the former must succeed. Returns the results of the latter.
pub async fn healthy_beside(
    rig: &Rig,
    what: &str,
    trouble: impl AsyncFn(usize) -> leveret::Result<()>,
) -> Vec<leveret::Result<()>> {
    rig.proxy.stop_recording();
    let good = rig.client.queue("good").await.unwrap();
    let healthy = (0..900).map(async |number| {
        sleep(SECOND * number / 100).await;
        let began = Instant::now();
        good.publish("healthy").await.unwrap();
        began.elapsed()
    });
    let troubled = (0..9 * 14).map(async |number| {
        sleep(SECOND * number / 14).await;
        trouble(number as usize).await
    });
    let (mut waits, results) = tokio::join!(join_all(healthy), join_all(troubled));
    waits.sort();
    println!("beside {what}: p95 {:?}, longest {:?}", waits[855], waits[899]);
    results
}

/// Skips events until `pick` finds something in one.
pub async fn event<T>(events: &mut Events, pick: impl Fn(Event) -> Option<T>) -> T {
    in_time("an event", async {
        loop {
            if let Some(found) = pick(events.recv().await.expect("the events have ended")) {
                return found;
            }
        }
    })
    .await
}

/// The texts `"0"`, `"1"` and so on.
pub fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

pub async fn fill(queue: &Queue, count: usize) {
    queue.publish_batch(numbers(count)).await.into_result().unwrap();
}

/// A message of `size` bytes, whose [`number_of`] is `number`.
pub fn padded(number: usize, size: usize) -> Message {
    let mut body = number.to_string().into_bytes();
    body.resize(size, b' ');
    Message::bytes(body)
}

pub fn number_of(body: impl AsRef<[u8]>) -> usize {
    str::from_utf8(body.as_ref().trim_ascii_end()).unwrap().parse().unwrap()
}
