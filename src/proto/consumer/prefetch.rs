//! Keeping the prefetch from using up a quorum queue's delivery limit.
//!
//! Whenever a channel ends, the queue charges all that was prefetched, and in the end discards it.
//! So where messages may have been charged before, the consumer fetches one only when the user asks
//! for one, until a message comes that can stand another charge.

use std::time::{Duration, Instant};

use super::unacked::{Arrival, Unacked};

/// A queue that delivers nothing for this long has no worn message waiting for us.
const LULL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefetch {
    Full,
    /// One message, to see how worn the queue's first is.
    Trial,
    /// One at a time, since the last was worn.
    Worn,
    /// The last was not worn, so the next subscription is in full.
    Sound,
}

/// What the subscription has to do before the settlements are written.
pub enum Adjustment {
    /// Be replaced, since only a new one can have another prefetch or more credit.
    Resubscribe,
    /// End until the user asks, or settling would bring a message that nobody has asked for.
    Cancel,
}

pub struct PrefetchGuard {
    pub prefetch: Prefetch,
    limit: u16,
    /// Deliveries from before the user renewed the prefetch, which do not count toward it.
    pub excused: usize,
    /// The tag of the delivery that fills a narrow subscription.
    out: Option<u64>,
    /// Since when a narrow subscription has had room.
    has_room_since: Option<Instant>,
    /// Whether the queue's first message is likely to have been charged.
    expects_charges: bool,
}

impl PrefetchGuard {
    pub fn new(limit: u16, has_backlog: bool) -> Self {
        let prefetch = if has_backlog { Prefetch::Trial } else { Prefetch::Full };
        Self {
            prefetch,
            limit,
            excused: 0,
            out: None,
            has_room_since: None,
            expects_charges: false,
        }
    }

    #[inline]
    pub fn is_narrow(&self) -> bool {
        self.prefetch != Prefetch::Full
    }

    pub fn limit(&self) -> u16 {
        self.limit
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.has_room_since.map(|since| since + LULL)
    }

    /// The prefetch of a subscription that starts now.
    pub fn subscribe(&mut self, now: Instant) -> u16 {
        if self.prefetch == Prefetch::Sound {
            self.prefetch = Prefetch::Full;
        }
        (self.out, self.has_room_since) = (None, self.is_narrow().then_some(now));
        if self.is_narrow() { 1 } else { self.limit }
    }

    #[inline(always)]
    pub fn note_arrival(&mut self, tag: u64, arrival: &Arrival) {
        self.expects_charges = arrival.charges() > 0;
        if self.is_narrow() {
            (self.out, self.has_room_since) = (Some(tag), None);
            self.prefetch = match arrival.is_worn() {
                true => Prefetch::Worn,
                false if self.limit == 1 => Prefetch::Full,
                false => Prefetch::Sound,
            };
        }
    }

    /// `is_asked` says whether the user waits for a delivery.
    pub fn adjust(
        &mut self,
        is_asked: bool,
        unacked: &Unacked,
        now: Instant,
    ) -> Option<Adjustment> {
        if self.has_room_since.take_if(|since| *since + LULL <= now).is_some() {
            self.prefetch = if self.limit == 1 { Prefetch::Full } else { Prefetch::Sound };
            return self.is_narrow().then_some(Adjustment::Resubscribe);
        }
        self.excused = self.excused.min(unacked.len());
        let is_settling = unacked.is_settling(self.out?);
        match self.prefetch {
            Prefetch::Sound if is_asked || is_settling => Some(Adjustment::Resubscribe),
            Prefetch::Worn if is_settling && is_asked => {
                (self.out, self.has_room_since) = (None, Some(now));
                None
            }
            Prefetch::Worn if is_settling => Some(Adjustment::Cancel),
            Prefetch::Worn if is_asked && unacked.len() - self.excused < self.limit.into() => {
                Some(Adjustment::Resubscribe)
            }
            _ => None,
        }
    }

    /// The subscription has ended, and the queue has charged the `untaken`.
    pub fn interrupt<'a>(
        &mut self,
        mut untaken: impl Iterator<Item = &'a Arrival>,
        is_quorum: bool,
    ) {
        let first = untaken.next();
        let is_charged = |arrival: &Arrival| arrival.charges() > 0;
        if self.is_narrow()
            || self.expects_charges
            || first.into_iter().chain(untaken).any(is_charged)
        {
            self.prefetch = Prefetch::Trial;
        }
        self.expects_charges |= is_quorum && first.is_some();
        (self.out, self.has_room_since, self.excused) = (None, None, 0);
    }
}
