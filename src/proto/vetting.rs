//! Which publishes go out alone.
//!
//! The broker refuses a message by closing the channel, without saying which one, and the
//! unconfirmed messages around it have to be sent again. So a message that differs from all that
//! were confirmed before it, in a way that the broker may refuse, goes alone. If the channel then
//! closes, the guilty message is known and nothing is duplicated.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use crate::wire::{Message, ShortStr};

/// No broker is expected to refuse a body of this size, until one does.
const SAFE_BODY: usize = 64 << 10;

/// Forgetting what was proven costs only a few round trips, so the set is simply emptied when full.
const MAX_PROVEN: usize = 16_384;

/// The exchange and `user_id` of a publish. A collision only skips one precaution.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Fingerprint(u64);

impl Fingerprint {
    #[inline]
    pub fn of(exchange: ShortStr<'_>, message: &Message) -> Self {
        match (exchange.as_bytes(), message.properties().user_id()) {
            ([], None) => Self::default(),
            parts => Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(parts)),
        }
    }
}

pub struct Vetting {
    proven: HashSet<Fingerprint>,
    /// Spares the set's lookup while the exchange stays the same.
    latest: Option<Fingerprint>,
    largest_body: usize,
}

impl Default for Vetting {
    /// The default exchange always exists.
    fn default() -> Self {
        let default_exchange = Fingerprint::default();
        Self { proven: [default_exchange].into(), latest: None, largest_body: SAFE_BODY }
    }
}

impl Vetting {
    #[inline]
    pub fn is_proven(&mut self, fingerprint: Fingerprint, message: &Message) -> bool {
        if self.latest != Some(fingerprint) {
            self.latest = self.proven.get(&fingerprint).copied();
        }
        self.latest.is_some() && message.body().len() <= self.largest_body
    }

    /// The broker has taken such a message.
    pub fn prove(&mut self, fingerprint: Fingerprint, message: &Message) {
        if self.proven.len() == MAX_PROVEN {
            self.proven.clear();
        }
        self.proven.insert(fingerprint);
        self.largest_body = self.largest_body.max(message.body().len());
    }

    /// The broker has refused a message that seemed safe.
    pub fn doubt_all(&mut self) {
        *self = Self { proven: HashSet::new(), latest: None, largest_body: 0 };
    }
}
