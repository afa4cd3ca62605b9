//! Keeping a message that the broker refuses from harming others.
//!
//! The broker refuses by closing the channel, without naming the message. It discards those behind
//! it, and never confirms those before it, which have to be sent again and may then arrive twice.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::proto::rabbitmq::SAFE_BODY;
use crate::wire::Message;

/// Forgetting what was proven costs only a few round trips, so the set is emptied when it is full.
const MAX_USERS: usize = 1024;

/// A refusal comes at once, so what stays unanswered for this long is not what a search looks for.
const PATIENCE: Duration = Duration::from_secs(2);

/// What the broker has accepted. A message that goes beyond that is sent alone.
pub struct RefusalGuard {
    largest_body: usize,
    user_ids: HashSet<Box<[u8]>>,
}

impl Default for RefusalGuard {
    fn default() -> Self {
        Self { largest_body: SAFE_BODY, user_ids: HashSet::new() }
    }
}

impl RefusalGuard {
    #[inline]
    pub fn trusts(&self, message: &Message) -> bool {
        let user = message.properties().user_id();
        message.body().len() <= self.largest_body
            && user.is_none_or(|user| self.user_ids.contains(user.as_bytes()))
    }

    pub fn note_accepted(&mut self, message: &Message) {
        self.largest_body = self.largest_body.max(message.body().len().next_power_of_two());
        if self.user_ids.len() == MAX_USERS {
            self.user_ids.clear();
        }
        self.user_ids.extend(message.properties().user_id().map(|user| user.as_bytes().into()));
    }
}

/// The search for a message that the broker's words do not give away: after each loss, half as many
/// are in flight, until one is alone.
#[derive(Default)]
pub struct Halving {
    limit: usize,
    suspects: usize,
    /// Since the last answer.
    pub losses: u32,
    unanswered_since: Option<Instant>,
}

impl Halving {
    #[inline]
    pub fn allows(&self, in_flight: usize) -> bool {
        self.suspects == 0 || in_flight < self.limit
    }

    pub fn note_loss(&mut self, in_flight: usize) {
        let (limit, losses) = (in_flight.div_ceil(2), self.losses + 1);
        *self = Self { limit, suspects: in_flight, losses, unanswered_since: None };
    }

    #[inline]
    pub fn note_answer(&mut self) {
        (self.suspects, self.losses) = (self.suspects.saturating_sub(1), 0);
        self.unanswered_since = None;
    }

    /// Ends the search if no message is left to suspect, or if a silent queue holds it up. Returns
    /// when to ask again.
    pub fn advance(&mut self, pending: usize, in_flight: usize, now: Instant) -> Option<Instant> {
        self.suspects = self.suspects.min(pending);
        if self.suspects == 0 || in_flight == 0 {
            return None;
        }
        let end = *self.unanswered_since.get_or_insert(now) + PATIENCE;
        if end <= now {
            self.suspects = 0;
        }
        (self.suspects > 0).then_some(end)
    }
}
