//! Telling the monitor, the log and the user what became of a job.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use super::held::HeldJob;
use super::monitor::Monitor;
use crate::Delivery;
use crate::jobs::job;

/// What became of an attempt, for [`Worker::on_outcome`](super::Worker::on_outcome).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Outcome<'a> {
    /// The job as its handler saw it.
    pub job: &'a Delivery,
    /// What the worker did with it.
    pub kind: OutcomeKind,
    /// The number of the attempt, from 1.
    pub attempt: u32,
    /// How long the handler ran. It is zero if the attempt was another worker's.
    pub duration: Duration,
    /// Why the attempt failed, if it did.
    pub error: Option<&'a str>,
}

/// The kinds of [`Outcome`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OutcomeKind {
    /// The job is acked.
    Succeeded,
    /// The attempt failed, and another follows.
    Retried,
    /// The job is in the dead-letter queue, or was rejected.
    DeadLettered,
    /// The broker will not take the job's dead letter. `DeadLettered` follows once it does.
    Stuck,
    /// A shutdown aborted the attempt, or it failed after its connection was lost. The job runs
    /// again, and this attempt does not count.
    Interrupted,
}

pub type Listener = Box<dyn Fn(Outcome<'_>) + Send + Sync>;

#[derive(Default)]
pub struct Reporter {
    pub monitor: Monitor,
    pub listener: Option<Listener>,
}

impl Reporter {
    #[inline]
    pub fn report(&self, job: &HeldJob, kind: OutcomeKind, attempt: u32, error: Option<&str>) {
        let meters = &self.monitor.0;
        match kind {
            OutcomeKind::Succeeded => _ = meters.succeeded.increment(),
            OutcomeKind::Retried => _ = meters.retried.increment(),
            OutcomeKind::DeadLettered => _ = meters.dead_lettered.increment(),
            OutcomeKind::Stuck | OutcomeKind::Interrupted => {}
        }
        if let Some(listener) = &self.listener {
            let view = job.has_travelled.then(|| job::as_published(job).ok()).flatten();
            let view = view.unwrap_or_else(|| job.snapshot());
            let outcome = Outcome { job: &view, kind, attempt, duration: job.ran_for, error };
            // The job is still to be settled.
            catch_unwind(AssertUnwindSafe(|| listener(outcome))).ok();
        }
    }
}
