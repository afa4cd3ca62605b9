//! Waking tasks without holding the session's lock.

use std::task::Waker;

/// Tasks to wake once the lock is released. One alone needs no allocation.
#[derive(Default)]
pub struct Wakeups {
    last: Option<Waker>,
    earlier: Vec<Waker>,
}

impl Wakeups {
    #[inline]
    pub fn add(&mut self, waker: Option<Waker>) {
        match (waker, &self.last) {
            (Some(waker), Some(last)) if last.will_wake(&waker) => {}
            (Some(waker), _) => self.earlier.extend(self.last.replace(waker)),
            (None, _) => {}
        }
    }

    #[inline]
    pub fn append(&mut self, other: &mut Self) {
        self.earlier.append(&mut other.earlier);
        self.add(other.last.take());
    }

    #[inline]
    pub fn take(&mut self) -> Option<Self> {
        self.last.is_some().then(|| std::mem::take(self))
    }

    pub fn wake(self) {
        self.earlier.into_iter().chain(self.last).for_each(Waker::wake);
    }
}

/// Keeps `waker` in `slot`, cloning it only if the task has changed.
#[inline]
pub fn remember(slot: &mut Option<Waker>, waker: &Waker) {
    match slot {
        Some(known) => known.clone_from(waker),
        None => *slot = Some(waker.clone()),
    }
}
