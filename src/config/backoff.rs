//! Pauses that grow.

use std::time::Duration;

/// A pause that doubles after each failure, up to a limit.
///
/// ```
/// use std::time::Duration;
///
/// let backoff = leveret::Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
/// assert_eq!([1, 2, 3, 4].map(|failures| backoff.delay(failures).as_secs()), [1, 2, 4, 5]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    /// Starts at `first`, and never exceeds `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    /// The same pause every time.
    pub const fn fixed(pause: Duration) -> Self {
        Self::new(pause, pause)
    }

    /// The pause after this many failures in a row.
    pub fn delay(self, failures: u32) -> Duration {
        let factor = 2u32.saturating_pow(failures.saturating_sub(1));
        self.first.saturating_mul(factor).min(self.longest)
    }
}
