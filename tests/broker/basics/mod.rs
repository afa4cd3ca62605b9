//! Everyday use of the public API, judged by what the broker itself says.

mod cancellation;
mod channel;
mod closing;
mod connecting;
mod consuming;
mod exchanges;
mod headers;
mod limits;
mod publishing;
mod queues;
pub mod rig;
#[cfg(feature = "tls")]
mod tls;
mod tuning;
