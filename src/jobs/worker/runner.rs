//! What all of a worker's tasks share.

use std::sync::Arc;

use tokio::sync::Notify;
use tracing::Span;

use super::held::HeldJob;
use super::monitor::Meters;
use super::notes::Notes;
use super::outcome::Reporter;
use super::parked::ParkedJobs;
use super::republisher::Republisher;
use super::shutdown::Shutdown;
use super::slots::Slots;
use crate::jobs::names;
use crate::jobs::policy::Rules;

/// What happens to a job next.
pub enum Step {
    /// It has been out before, or may have: find out how far it got.
    Resume,
    Pause,
    /// Get a slot, and write a note if it needs one.
    Prepare,
    Attempt,
    DeadLetter,
    /// The worker is shutting down.
    PutBack,
    End,
}

/// Takes jobs through their steps.
pub struct Runner {
    pub rules: Rules,
    pub slots: Slots,
    pub parked: Arc<ParkedJobs>,
    pub republisher: Republisher,
    pub reporter: Reporter,
    pub shutdown: Shutdown,
    /// A job has been put in `<queue>.suspect`.
    pub set_aside: Notify,
    /// `None` for a private queue: it ends with its connection, so no job of its ever comes back.
    pub notes: Option<Notes>,
    pub queue: String,
    /// The span in which the worker was started.
    pub span: Span,
}

impl Runner {
    pub fn new(rules: Rules, republisher: Republisher, reporter: Reporter) -> Self {
        let queue = republisher.queue.name();
        #[cfg(feature = "metrics")]
        reporter.monitor.0.export(if names::is_private(&queue) { "(private)" } else { &queue });
        let notes = Notes::new(&republisher.queue, rules.prefetch.max(10).into());
        Self {
            slots: Slots::new(rules.concurrency),
            parked: ParkedJobs::new(reporter.monitor.0.clone()),
            notes: (!names::is_private(&queue)).then_some(notes),
            shutdown: Shutdown::default(),
            set_aside: Notify::new(),
            span: Span::current(),
            rules,
            republisher,
            reporter,
            queue,
        }
    }

    pub fn meters(&self) -> &Meters {
        &self.reporter.monitor.0
    }

    /// Whether the broker has taken the job back, and will deliver it again.
    pub fn is_lost(&self, job: &HeldJob) -> bool {
        self.notes.is_some() && job.is_stale()
    }
}
