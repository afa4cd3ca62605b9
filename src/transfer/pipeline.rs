//! Take, select, deliver, settle.

use std::collections::VecDeque;
use std::future::pending;
use std::mem;
use std::time::Duration;

use tokio::time::timeout;

use super::options::{Effect, Transfer};
use super::sink::{Outcome, Sink};
use super::source::{Leaving, Source};
use super::stop::{Stop, race};
use crate::{Confirm, Delivery, Error, ErrorKind, Result};

/// How long each step at the broker may take once the transfer is ending.
const GRACE: Duration = Duration::from_secs(10);

/// A message with this many earlier deliveries is near a delivery limit. AMQP cannot read the limit,
/// so this suits a low one. It is not 1, since a copy costs the message its place.
const WORN: u64 = 2;

/// How long an ending transfer waits for a message that it had asked for.
const LAST_ARRIVAL: Duration = Duration::from_millis(250);

/// How many more messages may be on their way for each that has succeeded.
const GROWTH: usize = 8;

/// What a [`Transfer`] did.
#[derive(Debug, Default)]
#[non_exhaustive]
#[must_use = "it may hold an error"]
pub struct Report {
    /// Messages that the sink has made safe, or in a dry run would have been given.
    pub delivered: u64,
    /// Messages that were looked at and not selected.
    pub skipped: u64,
    /// Messages that the sink failed on. They are still in the queue.
    pub failed: u64,
    /// Whether it was [stopped](Transfer::stop_on) before its end.
    pub was_stopped: bool,
    /// The first failure, of a message or of the transfer itself.
    pub error: Option<Error>,
}

impl Transfer {
    /// Runs the transfer to its end, its first failure or its stop. With no error in the report,
    /// the broker has read the ack of every message that was removed.
    ///
    /// # Cancel safety
    ///
    /// If dropped, no message is lost, but some may be both in the queue and in the sink.
    pub async fn run(mut self, sink: &mut impl Sink) -> Report {
        let mut stop = mem::replace(&mut self.stop, Stop::on(pending()));
        let leaves_failures = sink.outlasts_failures();
        let opened = stop.allow(Duration::ZERO, Source::open(&mut self, leaves_failures)).await;
        let (source, leaving) = match opened {
            Some(Ok(opened)) => opened,
            Some(Err(error)) => return Report { error: Some(error), ..Report::default() },
            None => return Report { was_stopped: true, ..Report::default() },
        };
        // Only a failure that ends the transfer leaves what was taken behind it untried.
        let is_careful = leaving == Leaving::Counted && !leaves_failures;
        let window = if is_careful { 1 } else { self.extent.prefetch.into() };
        let mut pipeline = Pipeline {
            wanted: self.extent.count.unwrap_or(u64::MAX),
            transfer: Self { stop, ..self },
            source,
            leaving,
            leaves_failures,
            window,
            sent: VecDeque::new(),
            to_copy: Vec::new(),
            worn: 0,
            is_asking: false,
            must_end: false,
            report: Report::default(),
        };
        let pumped = pipeline.pump(sink).await;
        pipeline.finish(pumped).await
    }
}

struct Pipeline {
    transfer: Transfer,
    source: Source,
    leaving: Leaving,
    leaves_failures: bool,
    /// What is left of the count.
    wanted: u64,
    /// How many messages may be taken and not yet settled.
    window: usize,
    sent: VecDeque<(Delivery, Confirm)>,
    /// Messages that must stay in the queue, and cannot afford to be put back.
    to_copy: Vec<Delivery>,
    /// How many of those were worn.
    worn: u64,
    /// Whether a wait for messages was given up, so that one may be on its way.
    is_asking: bool,
    must_end: bool,
    report: Report,
}

enum Step {
    Settle(Delivery, Result<()>),
    Taken(Result<()>),
}

impl Pipeline {
    async fn pump(&mut self, sink: &mut impl Sink) -> Result<()> {
        let mut batch = Vec::new();
        while !self.must_end && self.wanted > 0 {
            let limit = self.room().min(sink.batch_size());
            let (sent, source, is_asking) = (&mut self.sent, &mut self.source, &mut self.is_asking);
            let take = async {
                if limit == 0 {
                    return pending().await;
                }
                *is_asking = true;
                let taken = source.take(&mut batch, limit).await;
                *is_asking = false;
                Step::Taken(taken)
            };
            match self.transfer.stop.allow(Duration::ZERO, race(oldest(sent), take)).await {
                None => break,
                Some(Step::Settle(delivery, result)) => self.settle(delivery, result),
                Some(Step::Taken(taken)) if batch.is_empty() => {
                    taken?;
                    if !self.resume().await? {
                        return Ok(());
                    }
                }
                Some(Step::Taken(taken)) => {
                    let selected = self.select(&mut batch);
                    self.deliver(selected, sink).await;
                    taken?;
                    if !self.must_end {
                        self.copy().await?;
                    }
                }
            }
        }
        self.report.was_stopped = self.wanted > 0 && self.transfer.stop.has_come();
        Ok(())
    }

    /// How many messages to take now.
    fn room(&self) -> usize {
        let room = self.window.saturating_sub(self.sent.len());
        match self.transfer.selector {
            Some(_) => room,
            None => room.min(self.wanted.try_into().unwrap_or(usize::MAX)),
        }
    }

    /// Returns false at the end of the queue.
    async fn resume(&mut self) -> Result<bool> {
        self.settle_all().await;
        self.copy().await?;
        if self.must_end {
            return Ok(false);
        }
        let resumed = self.transfer.stop.allow(Duration::ZERO, self.source.resume()).await;
        let Some(has_more) = resumed.transpose()? else { return Ok(true) };
        // All that was only looked at is back in the queue, and is seen again.
        if has_more && matches!(self.source, Source::Scan(_)) {
            (self.report.skipped, self.report.failed) = (0, 0);
            if self.transfer.effect != Effect::Remove {
                self.wanted += mem::take(&mut self.report.delivered);
            }
        }
        Ok(has_more)
    }

    /// Empties `batch`, and returns what is for the sink.
    fn select(&mut self, batch: &mut Vec<Delivery>) -> VecDeque<Delivery> {
        let mut selected = VecDeque::with_capacity(batch.len());
        for mut delivery in batch.drain(..) {
            delivery.restore_route();
            let is_selected = self.transfer.selector.as_mut().is_none_or(|it| it(&delivery));
            let is_wanted = is_selected && self.wanted > 0;
            self.wanted -= u64::from(is_wanted);
            if is_wanted && self.transfer.effect != Effect::Count {
                selected.push_back(delivery);
                continue;
            }
            self.report.delivered += u64::from(is_wanted);
            self.report.skipped += u64::from(!is_selected);
            self.adjust_window(&delivery);
            match self.leaving {
                Leaving::Free => delivery.hold(),
                Leaving::Counted => self.to_copy.push(delivery),
                Leaving::Ack => self.source.ack(delivery),
            }
        }
        selected
    }

    async fn deliver(&mut self, mut batch: VecDeque<Delivery>, sink: &mut impl Sink) {
        let mut outcomes = Vec::new();
        while !batch.is_empty() && !self.must_end && !self.transfer.stop.has_come() {
            let offered = batch.make_contiguous();
            self.transfer.stop.allow(GRACE, sink.deliver(offered, &mut outcomes)).await;
            outcomes.truncate(batch.len());
            for (delivery, outcome) in batch.drain(..outcomes.len()).zip(outcomes.drain(..)) {
                match outcome {
                    Outcome::Done => self.settle(delivery, Ok(())),
                    Outcome::Failed(error) => self.settle(delivery, Err(error)),
                    Outcome::Sent(confirm) => self.sent.push_back((delivery, confirm)),
                }
            }
        }
        self.wanted += batch.len() as u64;
        batch.drain(..).for_each(|delivery| self.put_back(delivery));
    }

    fn settle(&mut self, delivery: Delivery, result: Result<()>) {
        if let Err(error) = result {
            self.must_end |= !self.leaves_failures || error.is_timeout();
            self.report.failed += 1;
            self.report.error.get_or_insert(error);
            return self.put_back(delivery);
        }
        self.report.delivered += 1;
        (self.transfer.on_progress)();
        self.adjust_window(&delivery);
        match (self.transfer.effect, self.leaving) {
            (Effect::Remove, _) | (_, Leaving::Ack) => self.source.ack(delivery),
            _ => self.put_back(delivery),
        }
    }

    /// Gives up on those that are not confirmed in time after a stop.
    async fn settle_all(&mut self) {
        while !self.sent.is_empty()
            && let Some(Step::Settle(delivery, result)) =
                self.transfer.stop.allow(GRACE, oldest(&mut self.sent)).await
        {
            self.settle(delivery, result);
        }
        while let Some((delivery, _)) = self.sent.pop_front() {
            let late = Error::new(ErrorKind::Timeout, "no confirm came within 10 s of the stop");
            self.settle(delivery, Err(late));
        }
    }

    /// A kill would charge all that is taken, so worn messages are taken one by one.
    fn adjust_window(&mut self, succeeded: &Delivery) {
        let widest = self.transfer.extent.prefetch.into();
        self.window = if self.is_worn(succeeded) { 1 } else { (self.window + GROWTH).min(widest) };
    }

    fn is_worn(&self, delivery: &Delivery) -> bool {
        self.leaving == Leaving::Counted && delivery.delivery_count() >= WORN
    }

    fn put_back(&mut self, delivery: Delivery) {
        if self.is_worn(&delivery) {
            self.worn += 1;
            self.to_copy.push(delivery);
        } else if self.leaving == Leaving::Counted {
            self.source.hand_back_later(delivery);
        } else {
            delivery.hold();
        }
    }

    async fn copy(&mut self) -> Result<()> {
        if self.to_copy.is_empty() {
            return Ok(());
        }
        let copied = self.transfer.queue.send_to_back(mem::take(&mut self.to_copy));
        let copied = self.transfer.stop.allow(GRACE, copied).await;
        copied
            .unwrap_or_else(|| Err(self.transfer.queue.client().timed_out(GRACE)))
            .map_err(not_copied)
    }

    async fn finish(mut self, pumped: Result<()>) -> Report {
        self.settle_all().await;
        if self.is_asking && self.leaving == Leaving::Counted {
            // After a cancel the broker would charge it unseen, so it could never be copied.
            let mut last = Vec::new();
            _ = timeout(LAST_ARRIVAL, self.source.take(&mut last, 1)).await;
            last.into_iter().for_each(|delivery| self.put_back(delivery));
        }
        let queue = self.transfer.queue.clone();
        let late = || queue.client().timed_out(GRACE);
        let surplus = timeout(GRACE, self.source.cancel()).await.unwrap_or_else(|_| Err(late()));
        let cancelled = surplus.map(|all| all.into_iter().for_each(|it| self.put_back(it)));
        let copied = timeout(GRACE, self.copy()).await.unwrap_or_else(|_| Err(not_copied(late())));
        match (&copied, self.worn) {
            // It would be hidden behind the failure that made the copy necessary.
            (Err(error), _) if self.report.error.is_some() => tracing::warn!("{error}"),
            (Ok(()), worn @ 1..) => {
                tracing::warn!(
                    "{worn} messages were near the delivery limit, so they went to the back"
                );
            }
            _ => {}
        }
        let in_doubt = || Error::new(ErrorKind::Unknown, "the last messages may still be queued");
        let finished = match timeout(GRACE, self.source.finish()).await {
            Ok(Ok(true)) => Ok(()),
            _ if self.transfer.effect != Effect::Remove => Ok(()),
            Ok(Ok(false)) => Err(in_doubt()),
            Ok(Err(error)) => Err(in_doubt().because(error)),
            Err(_) => Err(in_doubt().because(late())),
        };
        let ended = pumped.and(finished).and(cancelled).and(copied);
        Report { error: self.report.error.or(ended.err()), ..self.report }
    }
}

/// Waits for the result of the oldest message, and for ever if there is none. This is cancel-safe.
async fn oldest(sent: &mut VecDeque<(Delivery, Confirm)>) -> Step {
    let Some((_, confirm)) = sent.front_mut() else { return pending().await };
    let result = confirm.await;
    Step::Settle(sent.pop_front().expect("it was there before the wait").0, result)
}

fn not_copied(cause: Error) -> Error {
    let text = "a message could not be copied, so it is nearer to its delivery limit";
    Error::new(cause.kind(), text).because(cause)
}
