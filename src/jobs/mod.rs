//! [delays]: #delays
//! [stored]: #what-jobs-and-delays-store-on-the-broker
//!
#![doc = include_str!("../../docs/jobs.md")]
#![doc = ""]
#![doc = include_str!("../../docs/delays.md")]
#![doc = ""]
#![doc = include_str!("../../docs/stored-formats.md")]

mod delay;
mod failure;
mod headers;
mod job;
mod names;
mod policy;
mod request;
mod revive;
mod settings;
mod stand_in;
mod token;
mod worker;

pub use delay::MAX_DELAY;
pub use failure::{DONE, Failure};
pub use job::Job;
pub use policy::Policy;
pub use settings::Settings;
pub use worker::{Counts, Monitor, Outcome, OutcomeKind, Summary, Worker};
