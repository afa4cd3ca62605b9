//! What reading and writing must agree on. Envelopes are stored, so it must never change.

pub const VERSION: u64 = 1;

/// Begins a header's name that is written in base64, since JSON's keys can only be text.
pub const ENCODED_NAME: &str = "base64:";
