//! A worker's run: which job starts when.
//!
//! A job that kills its process leaves no trace but the redelivered flag, and so do all that were
//! prefetched with it. So a redelivered job is first replaced by a marked copy, which also resets a
//! quorum queue's delivery count. If the copy is redelivered too, it moves to the queue of
//! suspects. These are fetched one at a time while nothing else runs, so only there does a
//! redelivery count as a failed attempt.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_core::Stream;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::courier::{Claim, Courier, Retry};
use super::crew::Crew;
use super::{Summary, headers, names};
use crate::{ConsumeOptions, Consumer, Error, ErrorKind, Queue, QueueSpec, Result, Status};

/// How long the worker waits for its own bookkeeping, which must not keep it from draining a queue
/// during an alarm, or from shutting down during an outage.
const PATIENCE: Duration = Duration::from_secs(5);

const CRASHED: &str = "the worker's process ended while it was running this job alone";

/// Why a worker has stopped starting jobs.
enum Pause {
    Suspects,
    End(Result<()>),
}

pub struct Shift {
    crew: Crew,
    courier: Arc<Courier>,
    concurrency: usize,
    prefetch: u16,
    /// A private queue ends with its process, so no crash brings a job back.
    is_private: bool,
    consumer: Option<Consumer>,
    /// Jobs are taken even when there is no room, so that a redelivered one is replaced at once.
    waiting: VecDeque<Claim>,
    /// The replacements of redelivered jobs, as tasks so that a shutdown does not cut them in half.
    /// Each gives its job back if no copy could be made.
    replacing: JoinSet<Option<Claim>>,
    interruptions: u64,
    /// Redeliveries that this worker's own lost connection explains.
    pardons: u16,
    may_have_suspects: bool,
    is_trying_suspect: bool,
}

impl Shift {
    pub fn new(crew: Crew, concurrency: usize, prefetch: u16) -> Self {
        let is_private = names::is_private(&crew.courier.queue.name());
        Self {
            courier: crew.courier.clone(),
            crew,
            concurrency,
            prefetch,
            is_private,
            consumer: None,
            waiting: VecDeque::new(),
            replacing: JoinSet::new(),
            interruptions: 0,
            pardons: 0,
            may_have_suspects: !is_private,
            is_trying_suspect: false,
        }
    }

    /// Runs jobs until the consumer ends. If dropped, [`end`](Self::end) can take over.
    pub async fn work(&mut self) -> Result<()> {
        // Before anything is prefetched, which a crash would make suspect too.
        if self.may_have_suspects {
            self.try_suspects().await;
        }
        // Retries would stay in a stream for ever, for all its readers.
        let options = ConsumeOptions::new().refuse_stream("a worker cannot run on a stream");
        let options = options.prefetch(self.prefetch);
        self.consumer = Some(self.courier.queue.consume_with(options).await?);
        loop {
            match poll_fn(|cx| self.poll_jobs(cx)).await {
                Pause::Suspects => self.try_suspects().await,
                Pause::End(result) => return result,
            }
        }
    }

    /// Hands back what has not started, and gives the rest until `deadline`.
    pub async fn end(mut self, deadline: impl Future<Output = ()>) -> Summary {
        self.consumer = None;
        self.waiting.clear();
        let finish = async {
            while self.crew.during(self.replacing.join_next()).await.is_some() {}
            self.crew.finish().await;
        };
        unless(deadline, finish).await;
        // A job that has ended by now is not aborted.
        self.crew.during(async {}).await;
        let aborted = self.crew.abort();
        let tidy = async {
            for claim in aborted {
                // Handing a suspect back would look like a crash.
                if self.is_trying_suspect && self.courier.mark(&claim).await.is_ok() {
                    claim.ack();
                }
            }
            self.crew.finish().await;
            if self.may_have_suspects {
                self.release_suspects().await.ok();
            }
            self.courier.flush().await;
        };
        timeout(PATIENCE, tidy).await.ok();
        self.crew.summary
    }

    /// Starts jobs as room comes. None starts during a replacement: if the copy crashed the process
    /// before the original's ack was out, there would be two of it.
    fn poll_jobs(&mut self, cx: &mut Context<'_>) -> Poll<Pause> {
        self.notice_interruption();
        while let Some(Poll::Ready(next)) =
            self.consumer.as_mut().map(|consumer| Pin::new(consumer).poll_next(cx))
        {
            match next {
                Some(Ok(delivery)) => self.take(Claim::new(delivery)),
                ending => return Poll::Ready(Pause::End(ending.transpose().map(drop))),
            }
        }
        while let Poll::Ready(Some(replaced)) = self.replacing.poll_join_next(cx) {
            self.waiting.extend(replaced.ok().flatten());
        }
        loop {
            self.crew.reap(cx);
            let room = self.concurrency.saturating_sub(self.crew.running());
            if room == 0 || !self.replacing.is_empty() {
                return Poll::Pending;
            } else if self.may_have_suspects {
                return Poll::Ready(Pause::Suspects);
            } else if self.waiting.is_empty() {
                return Poll::Pending;
            }
            let starting = self.waiting.drain(..room.min(self.waiting.len()));
            starting.for_each(|claim| self.crew.start(claim));
        }
    }

    /// Lets go of the jobs that the broker has taken back. Those of a private queue would not
    /// come again.
    fn notice_interruption(&mut self) {
        let now = self.consumer.as_ref().map_or(0, Consumer::interruptions);
        if mem::replace(&mut self.interruptions, now) != now && !self.is_private {
            self.pardons = self.prefetch;
            self.waiting.clear();
            self.replacing = JoinSet::new();
            self.crew.lose_claims();
        }
    }

    fn take(&mut self, claim: Claim) {
        if !claim.redelivered() || self.is_private {
            return self.waiting.push_back(claim);
        }
        let is_pardoned = self.pardons > 0;
        self.pardons = self.pardons.saturating_sub(1);
        // Whoever held this job may have left suspects behind.
        self.may_have_suspects = true;
        let is_suspect = !is_pardoned && headers::read(&claim, headers::INTERRUPTED).is_some();
        self.replacing.spawn(replace(self.courier.clone(), claim, is_suspect));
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
        let suspects = self.crew.during(suspects(&self.courier)).await?;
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
                (true, true) => {
                    self.replacing.spawn(replace(self.courier.clone(), claim, true));
                    self.crew.during(self.replacing.join_next()).await.and_then(|it| it.ok()?)
                }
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

    /// Puts the suspects back in their queue, since the workers that remain do not look for them.
    async fn release_suspects(&self) -> Result<()> {
        let suspects = suspects(&self.courier).await?;
        while let Some(suspect) = suspects.get().await? {
            let claim = Claim::new(suspect);
            self.courier.mark(&claim).await?;
            claim.ack();
        }
        Ok(())
    }
}

/// Awaits `work`, or drops it when `signal` completes.
pub async fn unless<T>(signal: impl Future, work: impl Future<Output = T>) -> Option<T> {
    let (mut signal, mut work) = (pin!(signal), pin!(work));
    poll_fn(|cx| match signal.as_mut().poll(cx) {
        Poll::Ready(_) => Poll::Ready(None),
        Poll::Pending => work.as_mut().poll(cx).map(Some),
    })
    .await
}

async fn suspects(courier: &Courier) -> Result<Queue> {
    courier.queue.client().queue(QueueSpec::named(&courier.suspects).existing()).await
}

/// Swaps a job for a marked copy, or gives it back if none can be made.
async fn replace(courier: Arc<Courier>, claim: Claim, is_suspect: bool) -> Option<Claim> {
    if courier.queue.client().status() == Status::Blocked {
        return Some(claim);
    }
    let copy = async {
        if !is_suspect {
            match courier.mark(&claim).await {
                // The queue is full, or the mark does not fit.
                Err(error) if matches!(error.kind(), ErrorKind::Nacked | ErrorKind::Invalid) => {}
                marked => return marked,
            }
        }
        courier.isolate(&claim).await
    };
    let Ok(Ok(())) = timeout(PATIENCE, copy).await else { return Some(claim) };
    claim.ack();
    courier.flush().await;
    None
}
