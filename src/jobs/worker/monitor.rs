//! What a worker is doing, and what it has done.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[cfg(feature = "metrics")]
use super::export::{Mirror, Others};
use crate::{Client, Error, ErrorKind, Result, Status};

/// What a worker did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Attempts that succeeded.
    pub succeeded: u64,
    /// Attempts that failed, whether or not they were a job's last.
    pub failed: u64,
    /// Jobs that were moved to the dead-letter queue, or rejected.
    pub dead_lettered: u64,
    /// Attempts that were aborted at the shutdown's deadline.
    pub aborted: u64,
}

/// A worker's jobs now, and its totals so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Handlers that are running.
    pub running: u64,
    /// Jobs that wait in the worker for their next attempt.
    pub waiting: u64,
    /// Jobs that have had their last attempt, and whose dead letter the broker will not take.
    pub stuck: u64,
    /// Attempts that succeeded.
    pub succeeded: u64,
    /// Attempts that failed, whether or not they were a job's last.
    pub failed: u64,
    /// Failed attempts that another is to follow.
    pub retried: u64,
    /// Jobs that were moved to the dead-letter queue, or rejected.
    pub dead_lettered: u64,
    /// Attempts that were aborted at the shutdown's deadline.
    pub aborted: u64,
}

/// A live view of a worker, from [`Worker::monitor`](super::Worker::monitor). Clones are cheap.
#[derive(Clone, Default)]
pub struct Monitor(pub(super) Arc<Meters>);

impl Monitor {
    /// The counts now.
    pub fn counts(&self) -> Counts {
        let meters = &*self.0;
        Counts {
            running: meters.running.get(),
            waiting: meters.waiting.get(),
            stuck: lock(&meters.stuck).len() as u64,
            succeeded: meters.succeeded.get(),
            failed: meters.failed.get(),
            retried: meters.retried.get(),
            dead_lettered: meters.dead_lettered.get(),
            aborted: meters.aborted.get(),
        }
    }

    /// `Ok` if the worker is consuming and no job is stuck, for a readiness check.
    ///
    /// # Errors
    ///
    /// The text gives the reason. The kind is [`Closed`](ErrorKind::Closed) before the worker has
    /// subscribed and once it shuts down, [`Connection`](ErrorKind::Connection) during an outage,
    /// that of the broker's refusal while a job is stuck, and [`Limit`](ErrorKind::Limit) while too
    /// many retries have to wait in the worker.
    pub fn ready(&self) -> Result<()> {
        match lock(&self.0.consuming).as_ref().map(Client::status) {
            None | Some(Status::Closed) => {
                return Err(Error::new(ErrorKind::Closed, "the worker is not running"));
            }
            Some(Status::Connected | Status::Blocked) => {}
            Some(_) => {
                return Err(Error::new(ErrorKind::Connection, "the client is reconnecting"));
            }
        }
        let stuck = lock(&self.0.stuck);
        if let Some(cause) = stuck.values().next_back() {
            let text = format!("{} of the worker's jobs cannot be dead-lettered", stuck.len());
            return Err(Error::new(cause.kind(), text).because(cause.clone()));
        }
        if self.0.is_overfull.load(Relaxed) {
            return Err(Error::new(ErrorKind::Limit, "too many retries wait in the worker"));
        }
        Ok(())
    }

    pub(super) fn summary(&self) -> Summary {
        let Counts { running, succeeded, failed, dead_lettered, aborted, .. } = self.counts();
        // A handler that blocks its thread cannot even be aborted.
        Summary { succeeded, failed, dead_lettered, aborted: aborted + running }
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Monitor").field(&self.counts()).finish()
    }
}

/// The side of a [`Monitor`] that the worker writes.
#[derive(Default)]
pub struct Meters {
    pub running: Counter,
    pub waiting: Counter,
    pub succeeded: Counter,
    pub failed: Counter,
    pub retried: Counter,
    pub dead_lettered: Counter,
    pub aborted: Counter,
    /// Why each stuck job is stuck.
    pub stuck: Mutex<BTreeMap<u64, Error>>,
    /// Whether so many jobs wait in the worker that it asks for no more.
    pub is_overfull: AtomicBool,
    /// The worker's client, while the worker takes jobs.
    pub consuming: Mutex<Option<Client>>,
    #[cfg(feature = "metrics")]
    pub exported: std::sync::OnceLock<Others>,
}

#[cfg(feature = "metrics")]
impl Meters {
    /// From now on, each count is also a metric with this label.
    pub fn export(&self, queue: &str) {
        self.exported.get_or_init(|| Others::new(queue));
        for (counter, mirror) in [
            (&self.running, Mirror::level(queue, "running")),
            (&self.waiting, Mirror::level(queue, "waiting")),
            (&self.succeeded, Mirror::total(queue, "succeeded")),
            (&self.failed, Mirror::total(queue, "failed")),
            (&self.retried, Mirror::total(queue, "retried")),
            (&self.dead_lettered, Mirror::total(queue, "dead_lettered")),
            (&self.aborted, Mirror::total(queue, "aborted")),
        ] {
            counter.mirror.get_or_init(|| mirror);
        }
    }
}

#[derive(Default)]
pub struct Counter {
    count: AtomicU64,
    #[cfg(feature = "metrics")]
    mirror: std::sync::OnceLock<Mirror>,
}

impl Counter {
    pub fn get(&self) -> u64 {
        self.count.load(Relaxed)
    }

    /// Returns the count before.
    pub fn increment(&self) -> u64 {
        #[cfg(feature = "metrics")]
        self.mirror.get().inspect(|mirror| mirror.add(1));
        self.count.fetch_add(1, Relaxed)
    }

    pub fn decrement(&self) {
        #[cfg(feature = "metrics")]
        self.mirror.get().inspect(|mirror| mirror.add(-1));
        self.count.fetch_sub(1, Relaxed);
    }

    /// Counts one more until the result is dropped.
    pub fn hold(&self) -> impl Drop + Send + '_ {
        struct Held<'a>(&'a Counter);
        impl Drop for Held<'_> {
            fn drop(&mut self) {
                self.0.decrement();
            }
        }
        self.increment();
        Held(self)
    }
}

/// No update under these locks can be left half done.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
