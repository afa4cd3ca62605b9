//! Waiting on conditions.

use std::fmt::Debug;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

/// How long anything may take. Only a failing test waits this long, so it suits a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Polls until `condition` holds: `eventually("it is gone", async || !vhost.has_queue("q").await)`.
pub async fn eventually(description: &str, condition: impl AsyncFnMut() -> bool) {
    eventually_eq(description, true, condition).await;
}

/// Polls until `observe` gives `expected`. A failure shows the last value seen.
pub async fn eventually_eq<E: Debug, T: Debug + PartialEq<E>>(
    description: &str,
    expected: E,
    mut observe: impl AsyncFnMut() -> T,
) {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = FIRST_PAUSE;
    loop {
        let seen = in_time(description, observe()).await;
        if seen == expected {
            return;
        }
        assert!(
            Instant::now() < deadline,
            "gave up waiting for: {description} (expected {expected:?}, last saw {seen:?})"
        );
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Awaits `future`, and turns a hang into a failure.
pub async fn in_time<F: IntoFuture>(description: &str, future: F) -> F::Output {
    timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting for: {description}"))
}
