//! Tests: endpoints.
