//! Replacing a channel that nacks.
//!
//! A channel can go on nacking for a quorum queue that is well again: on RabbitMQ 3.10, one that
//! first publishes during an election asks the dead leader's node for ever. A full queue's nack
//! looks the same, so the channel is replaced either way, but seldom, and only once all is
//! confirmed, so that nothing is sent twice.

use std::time::{Duration, Instant};

/// Time for an election to end, and the least time between two replacements.
const GRACE: Duration = Duration::from_secs(1);

/// How long new messages wait for the next answer to an earlier one. A stalled queue gives none.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
pub enum ReopenAfterNack {
    #[default]
    Unneeded,
    /// Starts at this time.
    Due(Instant),
    /// Given up at this time.
    Draining(Instant),
}

impl ReopenAfterNack {
    pub fn note_answer(&mut self, is_ack: bool, now: Instant) {
        match self {
            Self::Unneeded if !is_ack => *self = Self::Due(now + GRACE),
            Self::Draining(until) => *until = now + PATIENCE,
            Self::Unneeded | Self::Due(_) => {}
        }
    }

    /// Returns when to call this again.
    pub fn advance(&mut self, now: Instant) -> Option<Instant> {
        *self = match *self {
            Self::Due(time) if time <= now => Self::Draining(now + PATIENCE),
            Self::Draining(until) if until <= now => Self::Unneeded,
            unchanged => unchanged,
        };
        let (Self::Due(time) | Self::Draining(time)) = *self else { return None };
        Some(time)
    }

    /// Whether new messages should wait for another channel.
    #[inline]
    pub fn is_draining(self) -> bool {
        matches!(self, Self::Draining(_))
    }
}
