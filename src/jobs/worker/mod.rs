//! Running a handler on each of a queue's messages.
//!
//! The `scheduler` takes a job whenever a slot is free, and gives it a task. That task follows the
//! `steps`, from the job's first `attempt` until it is settled.

mod attempt;
mod builder;
#[cfg(feature = "metrics")]
mod export;
mod held;
mod monitor;
mod notes;
mod outcome;
mod parked;
mod progress;
mod republisher;
mod runner;
mod scheduler;
mod shutdown;
mod slots;
mod steps;
mod suspects;
mod waiting;

pub use builder::Worker;
pub use monitor::{Counts, Monitor, Summary};
pub use outcome::{Outcome, OutcomeKind};
