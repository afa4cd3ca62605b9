//! The programs in `examples/`, run as a user would run them.

#[cfg(feature = "serde")]
mod bridge;
mod demo_and_perf;
#[cfg(all(feature = "json", feature = "metrics"))]
mod job_service;
mod program;
mod send_and_receive;
#[cfg(feature = "serde")]
mod sink;
#[cfg(feature = "json")]
mod workflow_step;

use program::Program;
pub use program::{example, run};
