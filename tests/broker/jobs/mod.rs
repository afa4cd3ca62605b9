//! Workers, delays, request/reply and streams.

mod child;
mod copies;
mod crashes;
mod delays;
mod ledger;
mod monitoring;
mod order;
mod pauses;
mod policies;
mod requests;
mod rights;
#[cfg(feature = "serde")]
mod settings;
mod shutdown;
mod stand_ins;
mod streams;
mod version_1;
mod workers;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use leveret::jobs::{Failure, Job, Monitor, Summary, Worker};
use leveret::{Backoff, Client, Consumer, Delivery, Queue, QueueSpec, Value};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::support::{Proxy, Vhost, eventually, eventually_eq, in_time};

const NO_BACKOFF: Backoff = Backoff::fixed(Duration::ZERO);
const SHORT_BACKOFF: Backoff = Backoff::fixed(Duration::from_millis(200));

/// The longest pause that a worker waits out itself. No test lasts that long.
const LONG_BACKOFF: Backoff = Backoff::fixed(Duration::from_secs(60));
const SLOW_LINK: Duration = Duration::from_millis(60);

/// Moves tokio's clock on. The client must have no heartbeat.
async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

async fn connect_without_heartbeat() -> (Vhost, Client) {
    let vhost = Vhost::new().await;
    let client = leveret::connect(format!("{}?heartbeat=0", vhost.url())).await.unwrap();
    (vhost, client)
}

/// A broker that has just started may fail to pass delayed messages on, and tries again later.
const REDELIVERY_PATIENCE: Duration = Duration::from_secs(240);

async fn next_after_restart(consumer: &mut Consumer) -> Delivery {
    let next = tokio::time::timeout(REDELIVERY_PATIENCE, consumer.recv()).await;
    next.expect("a message is missing").unwrap().unwrap()
}

async fn connect() -> (Vhost, Client) {
    let vhost = Vhost::new().await;
    let client = leveret::connect(vhost.url()).await.unwrap();
    (vhost, client)
}

async fn connect_via_proxy() -> (Vhost, Proxy, Client) {
    let vhost = Vhost::new().await;
    let proxy = vhost.proxy();
    let client = leveret::connect(vhost.url_via(&proxy)).await.unwrap();
    (vhost, proxy, client)
}

/// The URL of a new user with these patterns for `configure`, `write` and `read`.
async fn url_with_rights(vhost: &Vhost, user: &str, rights: [&str; 3]) -> String {
    let user = format!("{user}-{}", vhost.name());
    vhost.add_user(&user, "secret").await;
    vhost.set_permissions(&user, rights).await;
    vhost.url().replace("guest:guest", &format!("{user}:secret"))
}

/// A queue of each type, named after it.
async fn both_types(client: &Client) -> [Queue; 2] {
    let classic = client.queue(QueueSpec::classic("classic")).await.unwrap();
    [classic, client.queue(QueueSpec::quorum("quorum")).await.unwrap()]
}

/// Publishes the numbers below `count`.
async fn fill(queue: &Queue, count: usize) {
    for result in queue.publish_batch((0..count).map(|number| number.to_string())).await {
        result.unwrap();
    }
}

fn number(delivery: &Delivery) -> usize {
    delivery.text().unwrap().parse().unwrap()
}

fn header(delivery: &Delivery, name: &str) -> Value {
    delivery.header(name).unwrap().unwrap_or_else(|| panic!("no {name} in {delivery:?}"))
}

/// The next message of a queue that may not exist yet. It is left to settle.
async fn next_in(vhost: &Vhost, client: &Client, queue: &str) -> Delivery {
    eventually(queue, async || vhost.has_queue(queue).await).await;
    let queue = client.queue(QueueSpec::named(queue).existing()).await.unwrap();
    let mut next = None;
    eventually("a message", async || {
        next = queue.get().await.unwrap();
        next.is_some()
    })
    .await;
    next.unwrap()
}

async fn expect_counts(vhost: &Vhost, queue: &str, ready: usize, unacked: usize) {
    let counts = async || (vhost.ready(queue).await, vhost.unacked(queue).await);
    eventually_eq("ready and unacked messages", (ready, unacked), counts).await;
}

/// A worker in a task of its own, and every job that its handler was given.
struct Running {
    jobs: Arc<Mutex<Vec<Arc<Job>>>>,
    monitor: Monitor,
    stop: oneshot::Sender<()>,
    task: JoinHandle<leveret::Result<Summary>>,
}

impl Running {
    fn start<F>(worker: Worker, handler: impl Fn(Arc<Job>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let (stop, stopped) = oneshot::channel();
        let jobs = Arc::<Mutex<Vec<_>>>::default();
        let (record, monitor) = (jobs.clone(), worker.monitor());
        let task = tokio::spawn(worker.shutdown_on(stopped).run(move |job| {
            let job = Arc::new(job);
            record.lock().unwrap().push(job.clone());
            handler(job)
        }));
        Self { jobs, monitor, stop, task }
    }

    fn failing(worker: Worker) -> Self {
        Self::start(worker, |_| async { Err("no luck".into()) })
    }

    fn jobs(&self) -> Vec<Arc<Job>> {
        self.jobs.lock().unwrap().clone()
    }

    fn attempts(&self) -> Vec<u32> {
        self.jobs().iter().map(|job| job.attempt()).collect()
    }

    fn numbers(&self) -> Vec<usize> {
        self.jobs().iter().map(|job| number(job)).collect()
    }

    async fn has_counts(&self, waiting: u64, stuck: u64, succeeded: u64) {
        eventually_eq("waiting, stuck and succeeded", (waiting, stuck, succeeded), async || {
            let counts = self.monitor.counts();
            (counts.waiting, counts.stuck, counts.succeeded)
        })
        .await;
    }

    async fn has_started(&self, attempts: usize) {
        eventually_eq("attempts", attempts, async || self.jobs().len()).await;
    }

    /// Shuts down, and returns the numbers of successes, failures and dead letters.
    async fn stop(self) -> (u64, u64, u64) {
        let summary = self.summary().await;
        (summary.succeeded, summary.failed, summary.dead_lettered)
    }

    async fn summary(self) -> Summary {
        drop(self.stop);
        in_time("the shutdown", self.task).await.unwrap().unwrap()
    }
}
