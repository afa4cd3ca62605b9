//! Stands for a task. It is polled only after it was woken, so a lost wake-up shows as a hang.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use leveret::internals::Reply;

pub struct Waiter(Arc<Flag>);

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl Waiter {
    pub fn new() -> Self {
        Self(Arc::new(Flag(AtomicBool::new(true))))
    }

    pub fn waker(&self) -> Waker {
        self.0.clone().into()
    }

    /// Whether it was woken since the last call.
    pub fn was_woken(&self) -> bool {
        self.0.0.swap(false, Relaxed)
    }

    pub fn poll_reply<T>(&self, reply: &mut Reply<T>) -> Option<leveret::Result<T>> {
        self.poll(|waker| Pin::new(reply).poll(&mut Context::from_waker(waker)))
    }

    pub fn poll<T>(&self, poll: impl FnOnce(&Waker) -> Poll<T>) -> Option<T> {
        let Poll::Ready(result) = self.was_woken().then(|| poll(&self.waker()))? else {
            return None;
        };
        self.waker().wake();
        Some(result)
    }
}
