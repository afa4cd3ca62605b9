//! The settings of a worker.

use std::fmt;
use std::future::pending;
use std::pin::Pin;
use std::time::Duration;

use tokio::time::timeout;

use super::monitor::{Monitor, Summary};
use super::outcome::{Outcome, Reporter};
use super::republisher::Republisher;
use super::runner::Runner;
use super::scheduler::Scheduler;
use super::shutdown::until;
use crate::jobs::failure::Failure;
use crate::jobs::job::Job;
use crate::jobs::policy::Policy;
use crate::{Backoff, Queue, Result};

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
    reporter: Reporter,
    shutdown: Signal,
    abort: Signal,
}

type Signal = Pin<Box<dyn Future<Output = ()> + Send>>;

impl Queue {
    /// Starts on the settings for a [`Worker`]. The queue needs no special arguments, but must not
    /// be a stream.
    pub fn worker(&self) -> Worker {
        let (shutdown, abort) = (Box::pin(pending()), Box::pin(pending()));
        let (policy, reporter) = Default::default();
        Worker { queue: self.clone(), policy, reporter, shutdown, abort }
    }
}

impl Worker {
    /// How many handlers may run at once: 5 by default.
    pub fn concurrency(mut self, handlers: usize) -> Self {
        self.policy.concurrency = Some(handlers);
        self
    }

    /// How many jobs the worker may hold, running or about to: by default twice the concurrency, or
    /// only the concurrency if the [`timeout`](Self::timeout) is raised. Jobs that wait for a retry
    /// come on top.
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
    /// [30 days](crate::jobs::MAX_DELAY). A job waits out up to a minute in the worker, where it
    /// takes no handler's place, and longer pauses on the broker.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.policy.backoff = Some(backoff);
        self
    }

    /// Drops a handler that runs for longer, as a failed attempt: 14 minutes by default. The broker's
    /// consumer timeout takes a job back after 30 minutes, so for longer jobs raise that too.
    ///
    /// A handler is dropped only at an `await`. Code that blocks, or that it has spawned, runs on,
    /// and may overlap the retry.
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

    /// Rejects a job after its last attempt, so that it goes to the queue's own dead-letter
    /// exchange, and not to the [`dead_letter`](Self::dead_letter) queue. **A queue that has no
    /// dead-letter exchange discards it.**
    pub fn reject(mut self) -> Self {
        self.policy.reject = Some(true);
        self
    }

    /// Runs one job at a time, whatever the concurrency and prefetch, and starts none until the one
    /// before has succeeded or is dead-lettered. See [order](crate::jobs#order).
    pub fn in_order(mut self) -> Self {
        self.policy.in_order = Some(true);
        self
    }

    /// A view of this worker's counts and readiness, for use while it runs.
    pub fn monitor(&self) -> Monitor {
        self.reporter.monitor.clone()
    }

    /// Calls `listener` with the outcome of each attempt. It runs in the job's task, so it should
    /// be quick.
    pub fn on_outcome(mut self, listener: impl Fn(Outcome<'_>) + Send + Sync + 'static) -> Self {
        self.reporter.listener = Some(Box::new(listener));
        self
    }

    /// Shuts the worker down when `signal` completes, whatever its output.
    pub fn shutdown_on(self, signal: impl Future + Send + 'static) -> Self {
        Self { shutdown: Box::pin(async { _ = signal.await }), ..self }
    }

    /// Like [`shutdown_on`](Self::shutdown_on), but aborts the running jobs at once, even during a
    /// shutdown. Unlike dropping [`run`](Self::run), this keeps the attempts of the jobs that wait.
    pub fn abort_on(self, signal: impl Future + Send + 'static) -> Self {
        Self { abort: Box::pin(async { _ = signal.await }), ..self }
    }

    /// How long a shutdown waits for the running jobs: 30 s by default.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.policy.shutdown_timeout = Some(timeout);
        self
    }

    /// Takes over the settings that `policy` has, and keeps the others.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy: policy.or(self.policy), ..self }
    }

    /// Runs `handler` on each job, in a task of its own, until the shutdown signal or the client's
    /// close. It carries on after a lost connection.
    ///
    /// `Ok` acks the job. An error, a panic or a time-out is a failed attempt: the job is retried
    /// after a pause, or acked once the dead-letter queue has confirmed a copy of it. A job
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
        let Self { queue, policy, reporter, shutdown, mut abort } = self;
        let rules = policy.rules()?;
        let patience = rules.shutdown_timeout;
        let republisher = Republisher::new(queue, policy.dead_letter).await?;
        let mut scheduler = Scheduler::new(Runner::new(rules, republisher, reporter), handler);
        // The signals come first, so that a worker that was stopped at once takes no job.
        let signals = async { until(shutdown, &mut abort).await.is_some() };
        let mut worked = Ok(());
        let stopped = until(async { worked = scheduler.work().await }, signals).await;
        let is_aborted = stopped == Some(true);
        let deadline = async {
            if !is_aborted {
                timeout(patience, abort).await.ok();
            }
        };
        let summary = scheduler.end(deadline).await;
        worked.map(|()| summary)
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("queue", &self.queue).field("policy", &self.policy).finish()
    }
}
