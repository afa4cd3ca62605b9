//! What a client needs in order to be measured.

use anyhow::Result;

use crate::{run::Run, workload::Workload};

pub struct Contender {
    pub name: &'static str,
    pub takes_part: fn(&Workload) -> bool,
    /// Does the run's job in a process of its own, and closes its connections. Unless a loop from
    /// [`crate::drive`] does so, it also works the meter.
    pub run: fn(&'static Run) -> Result<()>,
}
