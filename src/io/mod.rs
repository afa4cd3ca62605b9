//! Sockets, the clock and tasks: one driver task runs each session.

mod dial;
mod driver;
mod link;
mod read_buffer;
mod report;
mod socket;
#[cfg(feature = "tls")]
mod tls;

pub use link::{Link, Setup};

/// Tokio's clock, so that tests can pause it.
pub fn now() -> std::time::Instant {
    tokio::time::Instant::now().into_std()
}
