//! Tests: jobs.
