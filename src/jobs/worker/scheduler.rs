//! Taking jobs from the queue as handlers come free, and ending in order.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_core::Stream;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::Instrument;

use super::attempt::Handler;
use super::held::HeldJob;
use super::monitor::{Summary, lock};
use super::runner::Runner;
use super::shutdown::{Phase, until};
use super::suspects;
use crate::jobs::names;
use crate::{ConsumeOptions, Consumer, ErrorKind, Result};

/// How long the worker waits for its own bookkeeping, which must not keep it from shutting down
/// during an alarm or an outage.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long a shutdown waits for a job that has been asked for.
const LAST_JOB_PATIENCE: Duration = Duration::from_millis(250);

/// Dropping it aborts the handlers and hands their jobs back.
pub struct Scheduler<H> {
    runner: Arc<Runner>,
    handler: Arc<H>,
    /// Each gives its job back, so that acks go out in batches.
    jobs: JoinSet<HeldJob>,
    suspects: JoinSet<()>,
    consumer: Option<Consumer>,
    /// Whether the consumer has been asked for a job that has not come yet.
    has_asked: bool,
    /// Whether a quorum queue had charged the last job more than once, as it may have the next.
    was_worn: bool,
}

/// Why the scheduler has stopped taking jobs.
enum Halt {
    /// A suspect has ended. If the next job crashed before that ack was out, it would be charged.
    Flush,
    Ended(Result<()>),
}

impl<H: Handler> Scheduler<H> {
    pub fn new(runner: Runner, handler: H) -> Self {
        let (jobs, suspects, consumer, has_asked, was_worn) = Default::default();
        let (runner, handler) = (runner.into(), handler.into());
        Self { runner, handler, jobs, suspects, consumer, has_asked, was_worn }
    }

    /// Runs jobs until the consumer ends. If dropped, [`end`](Self::end) can take over.
    pub async fn work(&mut self) -> Result<()> {
        let runner = self.runner.clone();
        let queue = &runner.republisher.queue;
        // Retries would stay in a stream for ever, for all its readers.
        let options = ConsumeOptions::new().refuse_stream("a worker cannot run on a stream");
        self.consumer = Some(queue.consume_with(options.prefetch(runner.rules.prefetch)).await?);
        *lock(&runner.meters().consuming) = Some(queue.client().clone());
        if !names::is_private(&queue.name()) {
            let suspects = suspects::run(runner.clone(), self.handler.clone());
            self.suspects.spawn(suspects.instrument(runner.span.clone()));
        }
        loop {
            match until(runner.slots.released.notified(), poll_fn(|cx| self.poll_jobs(cx))).await {
                Some(Halt::Ended(result)) => return result,
                Some(Halt::Flush) => _ = self.flush().await,
                None => {}
            }
        }
    }

    /// Hands back what has not started, and gives the rest until `deadline`.
    pub async fn end(mut self, deadline: impl Future<Output = ()>) -> Summary {
        let runner = self.runner.clone();
        *lock(&runner.meters().consuming) = None;
        runner.shutdown.enter(Phase::Stopping);
        self.take_last_job().await;
        if !runner.rules.in_order {
            timeout(PATIENCE, self.cancel()).await.ok();
        }
        let mut last = Vec::new();
        {
            let mut finish = pin!(async {
                while let Some(job) = self.jobs.join_next().await {
                    last.extend(job.ok().filter(|_| runner.rules.in_order));
                }
                self.suspects.join_next().await;
            });
            if until(deadline, &mut finish).await.is_none() {
                runner.shutdown.enter(Phase::Aborting);
                timeout(PATIENCE, finish).await.ok();
            }
        }
        let summary = runner.reporter.monitor.summary();
        self.jobs.abort_all();
        // A job that goes back is held until the consumer's end. Otherwise a consumer that stands
        // by could get the next job first.
        last.into_iter().for_each(HeldJob::settle_or_hold);
        match self.flush().await {
            Err(error) if error.kind() != ErrorKind::Closed => {
                let queue = runner.republisher.queue.name();
                tracing::warn!(queue, %error, "jobs that are done may be delivered again");
            }
            _ => {}
        }
        summary
    }

    /// Settles the jobs that have ended, and takes one for each slot that is free.
    fn poll_jobs(&mut self, cx: &mut Context<'_>) -> Poll<Halt> {
        let (runner, consumer) = (&self.runner, self.consumer.as_mut().expect("it has started"));
        loop {
            while let Poll::Ready(Some(job)) = self.jobs.poll_join_next(cx) {
                if job.is_ok_and(|job| job.ran_alone) {
                    return Poll::Ready(Halt::Flush);
                }
            }
            let mut has_started = false;
            while let Some(slot) = runner.slots.try_take() {
                let Poll::Ready(next) = Pin::new(&mut *consumer).poll_next(cx) else {
                    self.has_asked = true;
                    let spare = runner.rules.prefetch.saturating_sub(runner.rules.concurrency);
                    if runner.parked.claim_renewal(spare) {
                        consumer.renew_prefetch();
                    }
                    break;
                };
                let Some(Ok(delivery)) = next else {
                    return Poll::Ready(Halt::Ended(next.transpose().map(drop)));
                };
                (self.has_asked, self.was_worn) = (false, delivery.delivery_count() > 1);
                if delivery.redelivered() {
                    runner.parked.notice(consumer.interruptions());
                }
                let (runner, handler) = (runner.clone(), self.handler.clone());
                let job = HeldJob::new(delivery, Some(slot));
                self.jobs.spawn(async move { runner.run(&*handler, job).await });
                has_started = true;
            }
            // Polling the new jobs has their ends wake this task.
            if !has_started {
                return Poll::Pending;
            }
        }
    }

    /// A worn job that is on its way might not survive being handed back, so it gets its turn.
    async fn take_last_job(&mut self) {
        if let Some(consumer) = self.consumer.as_mut().filter(|_| self.has_asked && self.was_worn)
            && let Ok(Ok(Some(delivery))) = timeout(LAST_JOB_PATIENCE, consumer.recv()).await
        {
            let (runner, handler) = (self.runner.clone(), self.handler.clone());
            let job = HeldJob::new(delivery, runner.slots.try_take());
            self.jobs.spawn(async move { runner.run(&*handler, job).await });
        }
    }

    /// Takes no more jobs, and hands back those that have been sent.
    async fn cancel(&mut self) {
        let Some(consumer) = &mut self.consumer else { return };
        consumer.cancel();
        while let Ok(Some(delivery)) = consumer.recv().await {
            delivery.hand_back().ok();
        }
    }

    async fn flush(&self) -> Result<()> {
        let Some(consumer) = &self.consumer else { return Ok(()) };
        let timed_out = |_| Err(self.runner.republisher.queue.client().timed_out(PATIENCE));
        timeout(PATIENCE, consumer.flush()).await.unwrap_or_else(timed_out)
    }
}

impl<H> Drop for Scheduler<H> {
    fn drop(&mut self) {
        *lock(&self.runner.meters().consuming) = None;
    }
}
