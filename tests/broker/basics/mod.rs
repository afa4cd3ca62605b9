//! Tests: basics.
