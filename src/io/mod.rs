//! Sockets, the clock and tasks: one driver task runs each session.

mod clock;
mod dial;
mod driver;
#[cfg(feature = "metrics")]
mod export;
mod link;
mod read_buffer;
mod report;
mod socket;
#[cfg(feature = "tls")]
mod tls;

pub use clock::now;
pub use link::{Link, Setup};
