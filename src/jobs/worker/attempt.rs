//! One call of the handler, and what follows from its result.

use tokio::time::{Instant, sleep_until};

use super::held::{HeldJob, Settlement};
use super::notes::Notes;
use super::outcome::OutcomeKind;
use super::progress::Progress;
use super::runner::{Runner, Step};
use super::shutdown::{Phase, until};
use crate::jobs::delay::MAX_DELAY;
use crate::jobs::failure::{Failure, catching};
use crate::jobs::job::Job;

pub trait Handler: Send + Sync + 'static {
    fn handle(&self, job: Job) -> impl Future<Output = Result<(), Failure>> + Send;
}

impl<H, F, E> Handler for H
where
    H: Fn(Job) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), E>> + Send,
    E: Into<Failure>,
{
    async fn handle(&self, job: Job) -> Result<(), Failure> {
        self(job).await.map_err(Into::into)
    }
}

impl Runner {
    pub async fn attempt(&self, handler: &impl Handler, job: &mut HeldJob) -> Step {
        let (began, limit) = (Instant::now(), self.rules.timeout);
        job.since.get_or_insert(began);
        let (number, deadline) = (job.progress.attempts.saturating_add(1), began + limit);
        let is_last = number >= self.rules.max_attempts;
        let attempt = async {
            let view = Job::of(job, job.has_travelled, number, is_last, deadline);
            let work = catching(handler.handle(view.map_err(Failure::permanent)?));
            let result = until(async { sleep_until(deadline).await }, work).await;
            result.unwrap_or_else(|| Err(format!("the handler timed out after {limit:?}").into()))
        };
        let running = self.meters().running.hold();
        let result = until(self.shutdown.reaches(Phase::Aborting), attempt).await;
        drop(running);
        #[cfg(feature = "metrics")]
        self.meters().exported.get().inspect(|it| it.attempt_seconds.record(began.elapsed()));
        if self.reporter.listener.is_some() {
            job.ran_for = began.elapsed();
        }
        let had_note = job.note.take().is_some();
        match result {
            Some(Ok(())) => {
                self.notes.iter().filter(|_| had_note).for_each(Notes::count_success);
                self.reporter.report(job, OutcomeKind::Succeeded, number, None);
                job.settlement = Settlement::Ack;
                Step::End
            }
            Some(Err(failure)) => self.fail(job, &failure),
            None => {
                self.meters().aborted.increment();
                self.reporter.report(job, OutcomeKind::Interrupted, number, None);
                job.was_interrupted = true;
                Step::PutBack
            }
        }
    }

    /// Counts a failed attempt, and decides on the next.
    pub fn fail(&self, job: &mut HeldJob, failure: &Failure) -> Step {
        let (attempt, error) = (job.progress.attempts.saturating_add(1), failure.text());
        let (queue, message_id) = (&self.queue, job.message_id());
        self.meters().failed.increment();
        #[cfg(feature = "otel")]
        mark_failed(&tracing::Span::current());
        if self.is_lost(job) {
            tracing::warn!(
                queue,
                message_id,
                attempt,
                error,
                "a job failed after its connection was lost, and will be delivered again"
            );
            self.reporter.report(job, OutcomeKind::Interrupted, attempt, Some(error));
            return Step::End;
        }
        let mut progress = Progress { attempts: attempt, ..Progress::default() };
        let step = if failure.is_permanent() || attempt >= self.rules.max_attempts {
            progress.given_up = Some(error.into());
            Step::DeadLetter
        } else {
            let pause = failure.pause().unwrap_or(self.rules.backoff.delay(attempt)).min(MAX_DELAY);
            tracing::warn!(
                queue,
                message_id,
                attempt,
                ?pause,
                error,
                "a job failed, and will be retried"
            );
            self.reporter.report(job, OutcomeKind::Retried, attempt, Some(error));
            progress.due = Some(Instant::now() + pause);
            Step::Pause
        };
        job.progress = progress;
        job.settlement = Settlement::Requeue;
        step
    }
}

#[cfg(feature = "otel")]
fn mark_failed(span: &tracing::Span) {
    use tracing_opentelemetry::OpenTelemetrySpanExt;
    // With the job's span filtered out, this one is the worker's.
    if span.metadata().is_some_and(|it| it.name() == "job") {
        span.set_attribute("error.type", "_OTHER");
        span.set_status(opentelemetry::trace::Status::error(""));
    }
}
