//! Heartbeats in both directions.

use std::time::{Duration, Instant};

use super::context::Context;
use crate::error::{Error, ErrorKind, Result};

pub struct Heartbeat {
    /// Zero if heartbeats are off.
    interval: Duration,
    pub last_read: Instant,
    pub last_written: Instant,
}

impl Heartbeat {
    pub fn new(interval: Duration, cx: &mut Context) -> Self {
        if !interval.is_zero() {
            cx.timer.wake_at(cx.now + interval / 2);
        }
        Self { interval, last_read: cx.now, last_written: cx.now }
    }

    /// Sends a heartbeat after half an interval of our silence, and fails after two of the
    /// broker's: its own gaps can come close to one.
    pub fn sweep(&mut self, cx: &mut Context) -> Result<()> {
        if self.interval.is_zero() {
            return Ok(());
        }
        let (own_gap, longest_silence) = (self.interval / 2, self.interval * 2);
        if cx.timer.is_due(self.last_read + longest_silence, cx.now) {
            let text =
                format!("the broker sent nothing, not even a heartbeat, for {longest_silence:?}");
            return Err(Error::new(ErrorKind::Connection, text));
        }
        if cx.timer.is_due(self.last_written + own_gap, cx.now) {
            if cx.urgent.is_empty() {
                cx.urgent.heartbeat();
            }
            cx.timer.wake_at(cx.now + own_gap);
        }
        Ok(())
    }
}
