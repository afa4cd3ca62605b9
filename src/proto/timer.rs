//! Deadlines.

use std::time::{Duration, Instant};

use crate::config::Backoff;

/// The pause before a refused queue or consumer is tried again.
pub const RETRY: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));

/// A sweep looks at everything that has a deadline, so a run of deadlines is taken in steps of this.
const SWEEP_GAP: Duration = Duration::from_millis(10);

/// When a part next looks through all that has a deadline.
///
/// Only the earliest deadline is kept. Whatever is not due by then registers again, so finishing
/// early costs nothing.
#[derive(Default)]
pub struct Timer {
    next: Option<Instant>,
    not_before: Option<Instant>,
}

impl Timer {
    #[inline]
    pub fn wake_at(&mut self, deadline: Instant) {
        self.next = earliest([self.next, Some(deadline)]);
    }

    /// Whether `deadline` has come. If not, the timer will fire by then.
    pub fn is_due(&mut self, deadline: Instant, now: Instant) -> bool {
        if deadline > now {
            self.wake_at(deadline);
        }
        deadline <= now
    }

    #[inline]
    pub fn next(&self) -> Option<Instant> {
        self.next.and(self.next.max(self.not_before))
    }

    #[inline]
    pub fn fires(&mut self, now: Instant) -> bool {
        let fires = self.next().is_some_and(|next| next <= now);
        if fires {
            *self = Self { next: None, not_before: Some(now + SWEEP_GAP) };
        }
        fires
    }
}

#[inline]
pub fn earliest(deadlines: impl IntoIterator<Item = Option<Instant>>) -> Option<Instant> {
    deadlines.into_iter().flatten().min()
}

/// `now + wait`, where a wait too long for the clock means "never".
pub fn later(now: Instant, wait: Duration) -> Instant {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
    now + wait.min(CENTURY)
}
