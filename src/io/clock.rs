//! The time.

/// Tokio's clock, so that tests can pause it.
pub fn now() -> std::time::Instant {
    tokio::time::Instant::now().into_std()
}
