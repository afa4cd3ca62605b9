//! The places of the handlers that may run at once.

use std::sync::Arc;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

pub type Slot = OwnedSemaphorePermit;

/// Jobs that wait for a slot get it in turn, and ahead of new ones.
pub struct Slots {
    free: Arc<Semaphore>,
    count: u16,
    /// Wakes the scheduler, which otherwise looks for a free slot only when a job has ended.
    pub released: Notify,
}

impl Slots {
    pub fn new(count: u16) -> Self {
        Self { free: Arc::new(Semaphore::new(count.into())), count, released: Notify::new() }
    }

    pub fn count(&self) -> u16 {
        self.count
    }

    pub fn try_take(&self) -> Option<Slot> {
        self.free.clone().try_acquire_owned().ok()
    }

    pub async fn take(&self, slots: u16) -> Slot {
        self.free.clone().acquire_many_owned(slots.into()).await.expect("it is never closed")
    }

    pub fn release(&self, slot: Option<Slot>) {
        drop(slot);
        self.released.notify_one();
    }
}
