//! A worker's counts, as metrics.

use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

/// The metric that follows one of the monitor's counts.
pub enum Mirror {
    Total(Counter),
    Level(Gauge),
}

impl Mirror {
    pub fn total(queue: &str, outcome: &'static str) -> Self {
        Self::Total(
            counter!("leveret_jobs_total", "queue" => queue.to_owned(), "outcome" => outcome),
        )
    }

    pub fn level(queue: &str, state: &'static str) -> Self {
        Self::Level(gauge!("leveret_jobs", "queue" => queue.to_owned(), "state" => state))
    }

    pub fn add(&self, change: i8) {
        match self {
            Self::Total(counter) => counter.increment(change.try_into().unwrap_or(0)),
            Self::Level(gauge) => gauge.increment(change),
        }
    }
}

/// The metrics that have no counter in the monitor.
pub struct Others {
    pub stuck: Mirror,
    pub attempt_seconds: Histogram,
}

impl Others {
    pub fn new(queue: &str) -> Self {
        let attempt_seconds = histogram!("leveret_job_seconds", "queue" => queue.to_owned());
        Self { stuck: Mirror::level(queue, "stuck"), attempt_seconds }
    }
}
