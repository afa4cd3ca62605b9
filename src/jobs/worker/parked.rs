//! The jobs that stay unacked in the worker without running: those that wait out a pause, and those
//! that are stuck.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::monitor::{Counter, Meters, lock};
use super::progress::{Fingerprint, Progress};
use crate::{Delivery, Error};

/// Each ack costs the broker time for every older job that is unacked.
const MOST_JOBS: usize = 1000;
const MOST_BYTES: usize = 64 << 20;
/// Another worker may have got a job that was lost here, so not all are asked for again.
const MOST_REMEMBERED: usize = 4 * MOST_JOBS;

pub struct ParkedJobs {
    meters: Arc<Meters>,
    ids: Counter,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    jobs: usize,
    bytes: usize,
    /// Those whose deliveries are taken to be good, by the order in which they were parked.
    held: BTreeMap<u64, (Fingerprint, Progress)>,
    /// Those that the broker has taken back, and may deliver here again.
    lost: BTreeMap<u64, (Fingerprint, Progress)>,
    /// Jobs that were parked before this one take no place in the consumer's prefetch.
    first_in_prefetch: u64,
    interruptions: u64,
}

impl State {
    fn is_overfull(&self) -> bool {
        self.jobs > MOST_JOBS || self.bytes > MOST_BYTES
    }
}

impl ParkedJobs {
    pub fn new(meters: Arc<Meters>) -> Arc<Self> {
        Arc::new(Self { meters, ids: Counter::default(), state: Mutex::default() })
    }

    pub fn has_room_for(&self, job: &Delivery) -> bool {
        let state = lock(&self.state);
        state.jobs < MOST_JOBS && state.bytes + job.body().len() <= MOST_BYTES
    }

    /// `refusal` is why the job is stuck, if it is.
    pub fn park(
        self: &Arc<Self>,
        job: &Delivery,
        so_far: &Progress,
        refusal: Option<Error>,
    ) -> Place {
        let (id, bytes) = (self.ids.increment(), job.body().len());
        match refusal {
            Some(error) => {
                lock(&self.meters.stuck).insert(id, error);
                #[cfg(feature = "metrics")]
                self.meters.exported.get().inspect(|it| it.stuck.add(1));
            }
            None => _ = self.meters.waiting.increment(),
        }
        let entry = (Fingerprint::of(job), so_far.clone());
        let mut state = lock(&self.state);
        state.jobs += 1;
        state.bytes += bytes;
        state.held.insert(id, entry);
        self.meters.is_overfull.store(state.is_overfull(), Relaxed);
        Place { parked: self.clone(), id, bytes, is_lost: false }
    }

    /// Whether the consumer should renew its prefetch now, because parked jobs take more than
    /// `spare` places of it. Past the limits it should not, which stops the flow of jobs.
    pub fn claim_renewal(&self, spare: u16) -> bool {
        let mut state = lock(&self.state);
        let is_due = state.held.range(state.first_in_prefetch..).nth(spare.into()).is_some()
            && !state.is_overfull();
        if is_due {
            state.first_in_prefetch = self.ids.get();
        }
        is_due
    }

    /// With each interruption of the consumer, the broker takes its jobs back.
    pub fn notice(&self, interruptions: u64) {
        let state = &mut *lock(&self.state);
        if std::mem::replace(&mut state.interruptions, interruptions) != interruptions {
            state.lost.append(&mut state.held);
        }
    }

    /// How far a redelivered job had got, if it was parked here.
    pub fn recall(&self, job: Fingerprint) -> Option<Progress> {
        let mut state = lock(&self.state);
        let found = state.lost.extract_if(.., |_, (other, _)| *other == job).next();
        found.map(|(_, (_, progress))| progress)
    }
}

/// One job's place among the parked, given up when dropped.
pub struct Place {
    parked: Arc<ParkedJobs>,
    id: u64,
    bytes: usize,
    /// The job is to be remembered, since the broker has taken it back.
    pub is_lost: bool,
}

impl Drop for Place {
    fn drop(&mut self) {
        let meters = &self.parked.meters;
        if lock(&meters.stuck).remove(&self.id).is_none() {
            meters.waiting.decrement();
        } else {
            #[cfg(feature = "metrics")]
            meters.exported.get().inspect(|it| it.stuck.add(-1));
        }
        let mut state = lock(&self.parked.state);
        state.jobs -= 1;
        state.bytes -= self.bytes;
        meters.is_overfull.store(state.is_overfull(), Relaxed);
        let entry = state.held.remove(&self.id).or_else(|| state.lost.remove(&self.id));
        state.lost.extend(entry.filter(|_| self.is_lost).map(|entry| (self.id, entry)));
        if state.lost.len() > MOST_REMEMBERED {
            state.lost.pop_first();
        }
    }
}
