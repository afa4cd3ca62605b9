//! A job that is not running: how it waits, and how it goes back to its queue.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::held::{HeldJob, Settlement};
use super::progress::{Fingerprint, Progress};
use super::runner::{Runner, Step};
use super::shutdown::{Phase, until};
use crate::ErrorKind;

/// A job that is still waiting this long after it was taken goes to the back of its queue, well
/// before the broker's consumer timeout of 30 minutes.
const LONGEST_HOLD: Duration = Duration::from_secs(5 * 60);
/// How often a waiting job checks that the broker has not taken it back.
const CHECK_EVERY: Duration = Duration::from_secs(1);

/// A quorum queue discards a job that was delivered too often, so at this count an interrupted job
/// is swapped for a copy. That costs its place, so a worker that keeps the order waits longer.
const WORN: u64 = 2;
const WORN_IN_ORDER: u64 = 5;

impl Runner {
    /// Awaits `event` for a job that is not running, unless the job has to leave first.
    pub async fn wait<T>(
        &self,
        job: &mut HeldJob,
        event: impl Future<Output = T>,
    ) -> Result<T, Step> {
        let mut event = pin!(event);
        loop {
            let since = *job.since.get_or_insert_with(Instant::now);
            if since.elapsed() > LONGEST_HOLD && !self.rules.in_order {
                if self.swap(job).await {
                    return Err(Step::End);
                }
                job.since = None;
            }
            let stopping = self.shutdown.reaches(Phase::Stopping);
            let waited = until(stopping, timeout(CHECK_EVERY, &mut event)).await;
            self.keep(job)?;
            match waited.filter(|_| !self.shutdown.has_begun()) {
                Some(Ok(output)) => return Ok(output),
                Some(Err(_)) => {}
                None => return Err(Step::PutBack),
            }
        }
    }

    /// Ends with a job that the broker has taken back: a copy or an attempt would make it two.
    pub fn keep(&self, job: &mut HeldJob) -> Result<(), Step> {
        if !self.is_lost(job) {
            return Ok(());
        }
        job.place.iter_mut().for_each(|place| place.is_lost = true);
        Err(Step::End)
    }

    /// Returns the job to its queue, with its progress if the broker lets us write that down.
    pub async fn put_back(&self, job: &mut HeldJob) -> Step {
        let stored = if job.has_travelled { Progress::read(job) } else { Progress::default() };
        let has_news = Progress { due: stored.due, ..job.progress.clone() } != stored;
        job.was_interrupted |= job.redelivered();
        let wants_copy = self.is_worn(job) || (has_news && !self.rules.in_order);
        if self.is_lost(job) || (wants_copy && self.swap(job).await) {
            return Step::End;
        }
        if let Some(notes) = self.notes.as_ref().filter(|_| has_news) {
            notes.leave(Fingerprint::of(job), &job.progress).await.ok();
        }
        Step::End
    }

    /// Replaces the job by a copy, whose delivery count and consumer timeout start again.
    pub async fn swap(&self, job: &mut HeldJob) -> bool {
        let mut sent = self.republisher.send_to_back(job).await;
        if sent.as_ref().is_err_and(|it| it.kind() == ErrorKind::Nacked) && self.is_worn(job) {
            sent = self.republisher.set_aside(job).await.inspect(|()| self.set_aside.notify_one());
        }
        match &sent {
            Ok(()) => _ = replaced(job),
            Err(error) => tracing::warn!(
                queue = self.queue, message_id = job.message_id(), %error,
                "a job cannot be sent to the back of its queue"
            ),
        }
        sent.is_ok()
    }

    pub fn is_worn(&self, job: &HeldJob) -> bool {
        job.was_interrupted
            && job.delivery_count() >= if self.rules.in_order { WORN_IN_ORDER } else { WORN }
    }
}

/// Ends with a job whose copy is confirmed.
pub fn replaced(job: &mut HeldJob) -> Step {
    job.settlement = Settlement::Ack;
    Step::End
}
