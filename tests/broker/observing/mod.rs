//! The features `otel` and `metrics`. Listeners are set for one thread, where a test's tasks all run.

#[cfg(feature = "metrics")]
mod metrics;
#[cfg(feature = "otel")]
mod traces;
