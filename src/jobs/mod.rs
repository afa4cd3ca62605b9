#![doc = include_str!("../../docs/jobs.md")]

mod courier;
mod crew;
mod delay;
mod failure;
mod headers;
mod job;
mod ladder;
mod lines;
mod names;
mod request;
mod revive;
mod settings;
mod shift;
mod stand_in;
mod worker;

pub use crew::Summary;
pub use delay::MAX_DELAY;
pub use failure::{DONE, Failure};
pub use job::Job;
pub use settings::{Policy, Settings};
pub use worker::Worker;
