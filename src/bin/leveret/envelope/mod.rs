//! A whole message as one line of JSON. `docs/envelopes.md` defines the format.

mod read;
mod version;
mod write;

pub use read::read;
pub use write::{write, write_delivery};
