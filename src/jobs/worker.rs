//! The settings of a worker.

use std::fmt;
use std::future::pending;
use std::pin::Pin;
use std::time::Duration;

use tokio::time::timeout;

use super::courier::Courier;
use super::crew::Crew;
use super::shift::{Shift, unless};
use super::{Failure, Job, Policy, Summary};
use crate::{Backoff, Error, Queue, Result};

const CONCURRENCY: usize = 5;
/// A prefetched job may wait for one attempt and then run its own. Both fit in the broker's
/// consumer timeout of 30 minutes, after which it could never be acked.
const TIMEOUT: Duration = Duration::from_secs(14 * 60);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);

/// Runs a handler on each of a queue's messages, from [`Queue::worker`].
///
/// ```no_run
/// # async fn charge(order: &[u8]) -> std::io::Result<()> { Ok(()) }
/// # async fn example(orders: leveret::Queue) -> leveret::Result<()> {
/// let worker = orders.worker().concurrency(8).shutdown_on(tokio::signal::ctrl_c());
/// let summary = worker.run(|job| async move { charge(job.body()).await }).await?;
/// println!("{} orders charged", summary.succeeded);
/// # Ok(()) }
/// ```
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    queue: Queue,
    policy: Policy,
    shutdown: Signal,
    abort: Signal,
}

type Signal = Pin<Box<dyn Future<Output = ()> + Send>>;

impl Queue {
    /// Starts on the settings for a [`Worker`]. The queue needs no special arguments, but must not
    /// be a stream.
    pub fn worker(&self) -> Worker {
        let (shutdown, abort) = (Box::pin(pending()), Box::pin(pending()));
        Worker { queue: self.clone(), policy: Policy::default(), shutdown, abort }
    }
}

impl Worker {
    /// How many handlers may run at once: 5 by default.
    pub fn concurrency(mut self, handlers: usize) -> Self {
        self.policy.concurrency = Some(handlers);
        self
    }

    /// How many jobs the worker may hold, running or not: by default twice the concurrency, or
    /// only the concurrency if the [`timeout`](Self::timeout) is raised.
    pub fn prefetch(mut self, jobs: u16) -> Self {
        self.policy.prefetch = Some(jobs);
        self
    }

    /// How many failed attempts send a job to the dead-letter queue: 3 by default.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.policy.max_attempts = Some(attempts);
        self
    }

    /// The pauses between attempts: by default from a second to a minute, and never over
    /// [30 days](super::MAX_DELAY). The job waits on the broker.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.policy.backoff = Some(backoff);
        self
    }

    /// Drops a handler that runs for longer, as a failed attempt: 14 minutes by default. The broker's
    /// consumer timeout takes a job back after 30 minutes, so for longer jobs raise that too.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.policy.timeout = Some(timeout);
        self
    }

    /// Where jobs go after their last attempt: `<queue>.dead` by default. It is created, durable,
    /// when a job needs it and it is missing.
    pub fn dead_letter(mut self, queue: impl Into<String>) -> Self {
        self.policy.dead_letter = Some(queue.into());
        self
    }

    /// Shuts the worker down when `signal` completes, whatever its output.
    pub fn shutdown_on(self, signal: impl Future + Send + 'static) -> Self {
        Self { shutdown: Box::pin(async { _ = signal.await }), ..self }
    }

    /// Like [`shutdown_on`](Self::shutdown_on), but aborts the running jobs at once, even during a
    /// shutdown. Unlike dropping [`run`](Self::run), this can never be taken for a crash.
    pub fn abort_on(self, signal: impl Future + Send + 'static) -> Self {
        Self { abort: Box::pin(async { _ = signal.await }), ..self }
    }

    /// How long a shutdown waits for the running jobs: 30 s by default.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.policy.shutdown_timeout = Some(timeout);
        self
    }

    /// Replaces all settings so far, other than the signals.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// Runs `handler` on each job, in a task of its own, until the shutdown signal or the client's
    /// close. It carries on after a lost connection.
    ///
    /// `Ok` acks the job. An error, a panic or a time-out is a failed attempt: the job is copied to
    /// a delay or to the dead-letter queue, and acked once the broker has confirmed the copy. A job
    /// may run more than once, so handlers should be idempotent.
    ///
    /// A shutdown takes no more jobs, waits for the running ones up to its timeout, and hands back
    /// the rest without counting an attempt.
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::ErrorKind::Invalid) for a setting that cannot work, or for a stream,
    /// by its first job at the latest. Otherwise those of [`Queue::consume`] and
    /// [`Consumer::recv`](crate::Consumer::recv), after a shutdown as above.
    ///
    /// # Cancel safety
    ///
    /// If dropped, the handlers are aborted and their jobs go back to the queue.
    pub async fn run<F, E>(
        self,
        handler: impl Fn(Job) -> F + Send + Sync + 'static,
    ) -> Result<Summary>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<Failure>,
    {
        let Self { queue, policy, shutdown, mut abort } = self;
        let concurrency = policy.concurrency.unwrap_or(CONCURRENCY);
        if concurrency == 0 {
            return Err(Error::invalid("the concurrency must be at least 1"));
        }
        let limit = policy.timeout.unwrap_or(TIMEOUT);
        let held = concurrency.saturating_mul(if limit > TIMEOUT { 1 } else { 2 });
        let prefetch = policy.prefetch.unwrap_or(held.try_into().unwrap_or(u16::MAX));
        let crew = Crew::new(handler, limit, Courier::new(queue, &policy).await?);
        let mut shift = Shift::new(crew, concurrency, prefetch);
        let worked = unless(&mut abort, unless(shutdown, shift.work())).await;
        let patience = policy.shutdown_timeout.unwrap_or(SHUTDOWN_TIMEOUT);
        let is_aborted = worked.is_none();
        let deadline = async {
            if !is_aborted {
                timeout(patience, abort).await.ok();
            }
        };
        let summary = shift.end(deadline).await;
        worked.flatten().unwrap_or(Ok(())).map(|()| summary)
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("queue", &self.queue).field("policy", &self.policy).finish()
    }
}
