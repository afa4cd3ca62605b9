//! Heartbeats in both directions.

use std::time::{Duration, Instant};

use crate::error::{Error, ErrorKind, Result};
use crate::proto::timer::Timer;

pub struct Heartbeat {
    /// Zero if heartbeats are off.
    interval: Duration,
    pub last_read: Instant,
    pub last_written: Instant,
}

impl Heartbeat {
    pub fn new(interval: Duration, now: Instant, timer: &mut Timer) -> Self {
        if !interval.is_zero() {
            timer.wake_at(now + interval / 2);
        }
        Self { interval, last_read: now, last_written: now }
    }

    /// Whether to send a heartbeat, as after half an interval of our silence. This fails after two
    /// of the broker's: its own gaps can come close to one.
    pub fn is_due(&self, now: Instant, timer: &mut Timer) -> Result<bool> {
        if self.interval.is_zero() {
            return Ok(false);
        }
        let (own_gap, longest_silence) = (self.interval / 2, self.interval * 2);
        if timer.is_due(self.last_read + longest_silence, now) {
            let text =
                format!("the broker sent nothing, not even a heartbeat, for {longest_silence:?}");
            return Err(Error::new(ErrorKind::Connection, text));
        }
        timer.wake_at(now + own_gap);
        Ok(timer.is_due(self.last_written + own_gap, now))
    }
}
