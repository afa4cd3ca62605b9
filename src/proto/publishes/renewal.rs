//! Replacing a channel that nacks.
//!
//! A channel can go on nacking for a quorum queue that is well again: on RabbitMQ 3.10, one that
//! first publishes during an election asks the dead leader's node for ever. A full queue's nack
//! looks the same, so the channel is replaced either way, but seldom, and only once all is
//! confirmed, so that nothing is sent twice.

use std::time::{Duration, Instant};

use crate::proto::context::Context;

/// Time for an election to end, and the least time between two renewals.
const GRACE: Duration = Duration::from_secs(1);

/// How long new messages wait for the next answer to an earlier one. A stalled queue gives none.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
pub enum Renewal {
    #[default]
    Unneeded,
    /// Starts with the first message after this time.
    Due(Instant),
    /// Given up at this time.
    Draining(Instant),
}

impl Renewal {
    #[inline]
    pub fn note_answer(&mut self, stored: bool, now: Instant) {
        match self {
            Self::Unneeded if !stored => *self = Self::Due(now + GRACE),
            Self::Draining(until) => *until = now + PATIENCE,
            Self::Unneeded | Self::Due(_) => {}
        }
    }

    /// Whether the messages that are ready to go should wait for a new channel.
    #[inline]
    pub fn holds_messages(&mut self, cx: &mut Context) -> bool {
        if matches!(*self, Self::Due(time) if time <= cx.now) {
            *self = Self::Draining(cx.now + PATIENCE);
        }
        if matches!(*self, Self::Draining(until) if cx.timer.is_due(until, cx.now)) {
            *self = Self::Unneeded;
        }
        self.is_draining()
    }

    pub fn is_draining(self) -> bool {
        matches!(self, Self::Draining(_))
    }
}
