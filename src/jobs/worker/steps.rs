//! One job's way through the worker, step by step.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tracing::field::Empty;
use tracing::{Instrument, Span};

use super::attempt::Handler;
use super::held::{HeldJob, Settlement};
use super::notes::Finding;
use super::outcome::OutcomeKind;
use super::progress::{Fingerprint, Progress};
use super::runner::{Runner, Step};
use super::shutdown::{Phase, until};
use super::waiting::replaced;
use crate::Backoff;
use crate::jobs::failure::Failure;

/// A longer pause is waited out on the broker.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The pauses between tries at a dead letter that the broker will not take.
const STUCK_BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(60));

const CRASHED: &str = "the worker's process ended while it was running this job alone";

/// The step that follows, as an error if the present one was cut short.
type Next = Result<Step, Step>;

impl Runner {
    /// Takes `job` as far as this worker can, and gives it back to be settled.
    pub async fn run(&self, handler: &impl Handler, mut job: HeldJob) -> HeldJob {
        let is_new = !job.redelivered() && !job.has_travelled && job.slot.is_some();
        let mut step = if is_new { Step::Attempt } else { Step::Resume };
        let (mut span, mut spanned) = (self.span_of(&job), job.progress.attempts);
        loop {
            step = match step {
                Step::End => return job,
                Step::Attempt => {
                    if spanned != job.progress.attempts {
                        (span, spanned) = (self.span_of(&job), job.progress.attempts);
                    }
                    self.attempt(handler, &mut job).instrument(span.clone()).await
                }
                // Boxed, to keep the task of a job that simply succeeds small.
                step => Box::pin(self.take_step(step, &mut job).instrument(span.clone())).await,
            };
        }
    }

    fn span_of(&self, job: &HeldJob) -> Span {
        let attempt = job.progress.attempts.saturating_add(1);
        let span = tracing::info_span!(
            parent: &self.span, "job", queue = self.queue, message_id = job.message_id(), attempt,
            otel.name = Empty, otel.kind = Empty
        );
        #[cfg(feature = "otel")]
        job.adopt_span(&span, &self.queue);
        // With this span filtered out, the job's events still belong under the worker's.
        if span.is_disabled() { self.span.clone() } else { span }
    }

    async fn take_step(&self, step: Step, job: &mut HeldJob) -> Step {
        if let Step::PutBack = step {
            return self.put_back(job).await;
        }
        let step = async {
            match step {
                Step::Resume => self.resume(job).await,
                Step::Pause => self.pause(job).await,
                Step::Prepare => self.prepare(job).await,
                Step::DeadLetter => self.dead_letter(job).await,
                other => Ok(other),
            }
        };
        let next = until(self.shutdown.reaches(Phase::Aborting), step).await;
        next.unwrap_or(Ok(Step::PutBack)).unwrap_or_else(|cut_short| cut_short)
    }

    async fn resume(&self, job: &mut HeldJob) -> Next {
        if let Some(notes) = self.notes.as_ref().filter(|_| job.redelivered()) {
            let fingerprint = Fingerprint::of(job);
            if let Some(progress) = self.parked.recall(fingerprint) {
                (job.progress, job.was_interrupted) = (progress, true);
            } else {
                let (note, finding) = notes.write_and_find(fingerprint, &job.progress).await;
                job.was_interrupted = job.progress.is_suspect;
                match finding {
                    Some(finding) => self.adopt(job, finding),
                    None => job.note = note,
                }
            }
        }
        if job.progress.given_up.is_some() {
            job.note = None;
            return Ok(Step::DeadLetter);
        }
        if self.is_worn(job) && self.swap(job).await {
            return Ok(Step::End);
        }
        Ok(if job.progress.due.is_some() { Step::Pause } else { Step::Prepare })
    }

    /// A crash makes a suspect of every job that was running. Only one that ran alone is charged.
    fn adopt(&self, job: &mut HeldJob, Finding { note, progress, has_crashed }: Finding) {
        job.progress =
            Progress { attempts: progress.attempts.max(job.progress.attempts), ..progress };
        if has_crashed && job.progress.is_suspect {
            self.fail(job, &Failure::from(CRASHED).with_pause(Duration::ZERO));
        }
        job.progress.is_suspect |= has_crashed;
        (job.earlier_note, job.was_interrupted) = (Some(note), true);
    }

    async fn pause(&self, job: &mut HeldJob) -> Next {
        job.note = None;
        let due = job.progress.due.unwrap_or_else(Instant::now);
        if !self.rules.in_order {
            self.slots.release(job.slot.take());
            let pause = due - Instant::now();
            if pause > LONGEST_PAUSE || (!pause.is_zero() && !self.parked.has_room_for(job)) {
                match self.republisher.delay(job, pause).await {
                    Ok(()) => return Ok(replaced(job)),
                    Err(error) => tracing::warn!(
                        queue = self.queue, message_id = job.message_id(), %error,
                        "a retry cannot wait on the broker, so it waits in the worker"
                    ),
                }
            }
        }
        job.place = Some(self.parked.park(job, &job.progress, None));
        self.slots.released.notify_one();
        self.wait(job, sleep_until(due)).await?;
        job.progress.due = None;
        Ok(Step::Prepare)
    }

    async fn prepare(&self, job: &mut HeldJob) -> Next {
        job.ran_alone = job.progress.is_suspect;
        let slots = if job.ran_alone { self.slots.count() } else { 1 };
        if job.slot.as_ref().is_none_or(|slot| slot.num_permits() < slots.into()) {
            // A crash during the wait is no fault of this job's.
            job.note = None;
            self.slots.release(job.slot.take());
            job.slot = Some(self.wait(job, self.slots.take(slots)).await?);
        }
        let needs_note = job.note.is_none() && (job.redelivered() || job.ran_alone);
        if let Some(notes) = self.notes.as_ref().filter(|_| needs_note) {
            job.note = notes.write(Fingerprint::of(job), &job.progress).await;
        }
        self.keep(job)?;
        (job.earlier_note, job.place) = (None, None);
        Ok(Step::Attempt)
    }

    /// While the broker will not take the dead letter, the job stays unacked: requeueing it would
    /// run it again at once, and use up a quorum queue's delivery limit.
    async fn dead_letter(&self, job: &mut HeldJob) -> Next {
        if !self.rules.in_order {
            self.slots.release(job.slot.take());
        }
        let (queue, attempt) = (&self.queue, job.progress.attempts);
        let error = job.progress.given_up.clone().unwrap_or_default();
        let mut tries = 0;
        job.settlement = loop {
            self.keep(job)?;
            let sent = match (self.rules.reject, job.is_set_aside) {
                (true, false) => break Settlement::Reject,
                // Only its own queue has the site's dead-letter exchange.
                (true, true) => match self.republisher.send_to_back(job).await {
                    Ok(()) => return Ok(replaced(job)),
                    refused => refused,
                },
                (false, _) => self.republisher.dead_letter(job, &error).await,
            };
            let Err(refusal) = sent else { break Settlement::Ack };
            if tries == 0 {
                tracing::error!(
                    queue, message_id = job.message_id(), attempt, error, %refusal,
                    "a job failed for good, and is stuck: it cannot be dead-lettered"
                );
                self.reporter.report(job, OutcomeKind::Stuck, attempt, Some(&error));
                job.place = Some(self.parked.park(job, &job.progress, Some(refusal)));
                self.slots.released.notify_one();
                if self.is_worn(job) && self.swap(job).await {
                    return Ok(Step::End);
                }
            }
            tries += 1;
            self.wait(job, sleep_until(Instant::now() + STUCK_BACKOFF.delay(tries))).await?;
        };
        tracing::error!(
            queue,
            message_id = job.message_id(),
            attempt,
            error,
            "a job failed for good, and is dead-lettered"
        );
        self.reporter.report(job, OutcomeKind::DeadLettered, attempt, Some(&error));
        Ok(Step::End)
    }
}
