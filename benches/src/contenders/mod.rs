//! The clients that are measured.

mod amq_protocol;
mod amqprs;
pub mod floor;
mod lapin;
mod leveret;
mod leveret_codec;

use anyhow::Result;

use crate::{run::Run, workload::Workload};

pub const ALL: &[Contender] = &[
    floor::CONTENDER,
    leveret::CONTENDER,
    leveret::WITHOUT_WORKER,
    amqprs::CONTENDER,
    lapin::CONTENDER,
    lapin::SERIAL,
    amq_protocol::CONTENDER,
];

pub struct Contender {
    pub name: &'static str,
    pub takes_part: fn(&Workload) -> bool,
    /// Does the run's job in a process of its own, and closes its connections. Unless a loop from
    /// [`crate::drive`] does so, it also works the meter.
    pub run: fn(&'static Run) -> Result<()>,
}
