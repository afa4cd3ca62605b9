//! A whole message as one line of JSON. `docs/cli.md` defines the format.

mod read;
mod write;

pub use read::read;
pub use write::write;

const VERSION: u64 = 1;

/// Begins a header's name that is written in base64, since JSON's keys can only be text.
const ENCODED_NAME: &str = "base64:";
