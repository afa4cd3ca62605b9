//! Acks that were sent into a dying connection. The broker confirms none, so the only sign of a
//! lost one is that its message comes back.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use leveret::Delivery;

#[derive(Default)]
pub struct Doubts {
    /// The broker must have had all earlier acks, or it would not have sent these messages.
    latest: VecDeque<u64>,
    /// How often each fingerprint was among the latest at an interruption.
    doubted: HashMap<u64, usize>,
}

pub fn fingerprint(delivery: &Delivery) -> u64 {
    let identity = (delivery.body(), delivery.routing_key(), delivery.properties().message_id());
    BuildHasherDefault::<DefaultHasher>::new().hash_one(identity)
}

impl Doubts {
    pub fn acked(&mut self, fingerprint: u64, prefetch: u16) {
        self.latest.push_back(fingerprint);
        self.latest.drain(..self.latest.len().saturating_sub(prefetch.into()));
    }

    pub fn interrupted(&mut self) {
        for fingerprint in self.latest.drain(..) {
            *self.doubted.entry(fingerprint).or_default() += 1;
        }
    }

    /// How many of `batch` were acked in vain. Messages that look alike are not counted, since
    /// removing too few is better than removing too many.
    pub fn count_returned(&mut self, batch: &[Delivery]) -> u64 {
        let redelivered = batch.iter().filter(|delivery| delivery.redelivered());
        redelivered.filter(|it| self.doubted.remove(&fingerprint(it)) == Some(1)).count() as u64
    }
}
