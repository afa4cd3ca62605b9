//! Names that nobody else has or can guess.

use std::hash::{BuildHasher, RandomState};

/// 128 bits in hexadecimal. `RandomState` is a keyed hash, and its key comes from the system.
pub fn random() -> String {
    let key = RandomState::new();
    format!("{:016x}{:016x}", key.hash_one(0), key.hash_one(1))
}
