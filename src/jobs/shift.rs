//! A worker's run: which job starts when.
//!
//! A job that kills its process leaves no trace but the redelivered flag, and so do all that were
//! prefetched with it. So a redelivered job is first replaced by a marked copy, which also resets a
//! quorum queue's delivery count. If the copy is redelivered too, it moves to the queue of
//! suspects. These are fetched one at a time while nothing else runs, so only there does a
//! redelivery count as a failed attempt.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use futures_core::Stream;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::courier::{Claim, Courier, Retry};
use super::crew::Crew;
use super::{Summary, headers};
use crate::{ConsumeOptions, Consumer, Delivery, Error, QueueSpec, Result, Status};

/// How long the worker waits for its own bookkeeping, which must not keep it from draining a queue
/// during an alarm, or from shutting down during an outage.
const PATIENCE: Duration = Duration::from_secs(5);

const CRASHED: &str = "the worker's process ended while it was running this job alone";

pub struct Shift {
    crew: Crew,
    courier: Arc<Courier>,
    concurrency: usize,
    prefetch: u16,
    consumer: Option<Consumer>,
    /// The replacement of a redelivered job, as a task so that a shutdown does not cut it in half.
    /// It gives the job back if no copy could be made.
    replacing: JoinSet<Option<Claim>>,
    /// Redeliveries that this worker's own lost connection explains.
    pardons: u16,
    may_have_suspects: bool,
    is_trying_suspect: bool,
}

impl Shift {
    pub fn new(crew: Crew, concurrency: usize, prefetch: u16) -> Self {
        Self {
            courier: crew.courier.clone(),
            crew,
            concurrency,
            prefetch,
            consumer: None,
            replacing: JoinSet::new(),
            pardons: 0,
            may_have_suspects: false,
            is_trying_suspect: false,
        }
    }

    /// Runs jobs until the consumer ends. If dropped, [`end`](Self::end) can take over.
    pub async fn work(&mut self) -> Result<()> {
        // Before anything is prefetched, which a crash would make suspect too.
        self.try_suspects().await;
        let options = ConsumeOptions::new().prefetch(self.prefetch);
        self.consumer = Some(self.courier.queue.consume_with(options).await?);
        while let Some(delivery) = self.next().await? {
            let claim = Claim::new(delivery);
            if claim.redelivered() {
                self.take_redelivered(claim).await;
            } else {
                self.crew.start(claim);
            }
        }
        Ok(())
    }

    /// Hands back what has not started, and gives the rest until `deadline`.
    pub async fn end(mut self, deadline: Duration) -> Summary {
        self.consumer = None;
        let finish = async {
            self.crew.during(self.replacing.join_next()).await;
            self.crew.finish().await;
        };
        timeout(deadline, finish).await.ok();
        let aborted = self.crew.abort();
        let tidy = async {
            for claim in aborted {
                // Handing a suspect back would look like a crash.
                if self.is_trying_suspect && self.courier.mark(&claim).await.is_ok() {
                    claim.ack();
                }
            }
            self.crew.finish().await;
            self.courier.flush().await;
        };
        timeout(PATIENCE, tidy).await.ok();
        self.crew.summary
    }

    /// The next delivery, once there is room for it. Suspects go first when it has to wait.
    async fn next(&mut self) -> Result<Option<Delivery>> {
        loop {
            let next = poll_fn(|cx| {
                self.crew.reap(cx);
                let has_room = self.crew.running() < self.concurrency;
                let Some(consumer) = self.consumer.as_mut().filter(|_| has_room) else {
                    return Poll::Pending;
                };
                match Pin::new(consumer).poll_next(cx) {
                    Poll::Pending if self.may_have_suspects => Poll::Ready(None),
                    polled => polled.map(Some),
                }
            });
            match next.await {
                Some(Some(Ok(delivery))) if self.may_have_suspects && !delivery.redelivered() => {
                    let waiting = Claim::new(delivery);
                    self.try_suspects().await;
                    self.crew.start(waiting);
                }
                Some(delivery) => return delivery.transpose(),
                None => self.try_suspects().await,
            }
        }
    }

    async fn take_redelivered(&mut self, claim: Claim) {
        let interruptions = self.consumer.as_ref().map_or(0, Consumer::interruptions);
        if self.courier.interruptions.swap(interruptions, Ordering::Relaxed) != interruptions {
            self.pardons = self.prefetch;
        }
        let is_pardoned = self.pardons > 0;
        self.pardons = self.pardons.saturating_sub(1);
        // Whoever held this job may have left suspects behind.
        self.may_have_suspects = true;
        let is_suspect = !is_pardoned && headers::read(&claim, headers::INTERRUPTED).is_some();
        if let Some(claim) = self.replace(claim, is_suspect).await {
            self.crew.start(claim);
        }
    }

    /// Swaps a job for a marked copy. No handler starts meanwhile: if the copy crashed the process
    /// before the original's ack was out, there would be two of it.
    async fn replace(&mut self, claim: Claim, is_suspect: bool) -> Option<Claim> {
        if self.courier.queue.client().status() == Status::Blocked {
            return Some(claim);
        }
        let courier = self.courier.clone();
        self.replacing.spawn(async move {
            let copy = async {
                if is_suspect { courier.isolate(&claim).await } else { courier.mark(&claim).await }
            };
            let Ok(Ok(())) = timeout(PATIENCE, copy).await else { return Some(claim) };
            claim.ack();
            courier.flush().await;
            None
        });
        self.crew.during(self.replacing.join_next()).await?.ok()?
    }

    /// Runs each suspect alone. Usually there is not even a queue of them.
    async fn try_suspects(&mut self) {
        let error = self.try_each_suspect().await.err().filter(|error| !error.is_missing());
        // After any other error, the next redelivery or start has another look.
        self.may_have_suspects = error.as_ref().is_some_and(Error::is_timeout);
        if let Some(error) = error {
            tracing::warn!(queue = self.courier.suspects, %error, "cannot fetch interrupted jobs");
        }
    }

    async fn try_each_suspect(&mut self) -> Result<()> {
        let existing = QueueSpec::named(&self.courier.suspects).existing();
        let suspects = self.crew.during(self.courier.queue.client().queue(existing)).await?;
        if self.crew.during(suspects.depth()).await? == 0 {
            return Ok(());
        }
        self.crew.idle().await;
        let mut reconnects = suspects.client().counters().reconnects;
        while let Some(suspect) = self.crew.during(suspects.get()).await? {
            let claim = Claim::new(suspect);
            let now = suspects.client().counters().reconnects;
            let is_pardoned = mem::replace(&mut reconnects, now) != now;
            let to_run = match (claim.redelivered(), is_pardoned) {
                (false, _) => Some(claim),
                (true, true) => self.replace(claim, true).await,
                (true, false) => {
                    self.crew.fail(claim, CRASHED.into(), Retry::Alone);
                    None
                }
            };
            if let Some(claim) = to_run {
                self.is_trying_suspect = true;
                self.crew.start(claim);
                self.crew.idle().await;
                self.is_trying_suspect = false;
            }
            timeout(PATIENCE, self.crew.finish()).await.ok();
            self.crew.during(self.courier.flush()).await;
        }
        Ok(())
    }
}
