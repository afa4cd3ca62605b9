//! What the channels may know of their connection.

use std::time::{Duration, Instant};

use crate::error::{Error, ErrorKind};
use crate::proto::rabbitmq::Version;
use crate::wire::FrameLimit;

pub struct Conditions {
    /// The time that the driver last gave. It stands still while the driver sleeps.
    pub now: Instant,
    pub frame_limit: FrameLimit,
    pub version: Version,
    /// How long the broker may take to notice that a connection is dead.
    pub dead_after: Duration,
    /// How many other brokers a reconnect could reach.
    pub other_brokers: usize,
    /// The reason for the broker's alarm.
    pub alarm: Option<String>,
    /// Why there is no connection.
    pub outage: Option<Error>,
}

impl Conditions {
    /// The error for a wait that has lasted `timeout`, naming what held it up.
    pub fn timed_out(&self, timeout: Duration) -> Error {
        let error = |why: &str| Error::new(ErrorKind::Timeout, format!("{timeout:?} passed {why}"));
        match (&self.alarm, &self.outage) {
            (Some(alarm), _) => {
                error(&format!("while the broker was blocked by an alarm: {alarm}"))
            }
            (_, Some(outage)) => error("without a connection").because(outage.clone()),
            _ => error("without an answer from the broker"),
        }
    }
}
