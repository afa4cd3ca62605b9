//! How a worker tells its tasks that it is ending.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use tokio::sync::watch;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    #[default]
    Working,
    /// Running jobs may finish, and the others go back.
    Stopping,
    Aborting,
}

#[derive(Default)]
pub struct Shutdown(watch::Sender<Phase>);

impl Shutdown {
    pub fn enter(&self, phase: Phase) {
        self.0.send_replace(phase);
    }

    pub fn has_begun(&self) -> bool {
        *self.0.borrow() != Phase::Working
    }

    pub async fn reaches(&self, phase: Phase) {
        self.0.subscribe().wait_for(|now| *now >= phase).await.ok();
    }
}

/// Awaits `work`, or drops it when `signal` completes. Work that is ready never touches the signal.
pub async fn until<T>(signal: impl Future, work: impl Future<Output = T>) -> Option<T> {
    let (mut signal, mut work) = (pin!(signal), pin!(work));
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => signal.as_mut().poll(cx).map(|_| None),
    })
    .await
}
