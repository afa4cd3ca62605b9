//! Ending a wait early.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

pub type Boxed<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// A request to stop, which may not have come yet.
pub struct Stop {
    signal: Boxed<()>,
    came_at: Option<Instant>,
}

impl Stop {
    pub fn on(signal: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { signal: Box::pin(signal), came_at: None }
    }

    pub fn has_come(&self) -> bool {
        self.came_at.is_some()
    }

    /// Awaits `future`, but for no longer than `grace` after the request.
    pub async fn allow<F: Future>(&mut self, grace: Duration, future: F) -> Option<F::Output> {
        let is_late = async {
            if self.came_at.is_none() {
                self.signal.as_mut().await;
            }
            let came_at = *self.came_at.get_or_insert_with(Instant::now);
            if !grace.is_zero() {
                sleep_until(came_at + grace).await;
            }
            None
        };
        race(is_late, async { Some(future.await) }).await
    }
}

/// The output of the one that completes first, or of `first` if both can.
pub async fn race<T>(first: impl Future<Output = T>, second: impl Future<Output = T>) -> T {
    let (mut first, mut second) = (pin!(first), pin!(second));
    poll_fn(|cx| match first.as_mut().poll(cx) {
        Poll::Pending => second.as_mut().poll(cx),
        ready => ready,
    })
    .await
}
