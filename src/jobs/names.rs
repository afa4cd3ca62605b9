//! The names of what this layer declares. They are stored on brokers, so they must never change.

use crate::{Error, Result};

const LONGEST: usize = 255;
/// The broker drops the connection when it cannot fit a name that is not ASCII into an error.
const LONGEST_NON_ASCII: usize = 180;
/// This leaves room for the rest of every name.
const LONGEST_PREFIX: usize = 100;
const HASH_DIGITS: usize = 16;
/// A gate for every routing key would know no bounds. With a prime, all of the hash's bits count.
const EXCHANGE_GATES: u64 = 61;
const DEAD: &str = ".dead";

/// The names of one client's delay queues and exchanges.
#[derive(Default)]
pub struct DelayNames {
    prefix: String,
}

impl DelayNames {
    pub fn with_prefix(prefix: String) -> Self {
        Self { prefix }
    }

    pub fn check(&self) -> Result<()> {
        if self.prefix.len() > LONGEST_PREFIX || is_private(&self.prefix) {
            return Err(Error::invalid(format!(
                "the delay prefix may have {LONGEST_PREFIX} bytes, and cannot start with \"amq.\""
            )));
        }
        Ok(())
    }

    /// The exchange and the queue of one rung of the ladder.
    pub fn rung(&self, level: usize) -> String {
        format!("{}leveret.v1.delay.{level:02}", self.prefix)
    }

    /// The queue of a rung in which messages of high priority wait.
    pub fn high_rung(&self, level: usize) -> String {
        self.rung(level) + ".high"
    }

    /// The exchange that hands a message whose delay is over to its gate.
    pub fn due(&self) -> String {
        format!("{}leveret.v1.due", self.prefix)
    }

    /// The exchange at which a trial message arrives.
    pub fn trial(&self) -> String {
        format!("{}leveret.v2.due.trial", self.prefix)
    }

    /// The gate that sets the queue's name as the routing key.
    pub fn queue_gate(&self, queue: &str) -> String {
        self.gate(2, "queue", queue)
    }

    /// The one of an exchange's gates that serves `routing_key`.
    pub fn exchange_gate(&self, exchange: &str, routing_key: &[u8]) -> String {
        if exchange.is_empty() {
            return self.gate(1, "queue", &String::from_utf8_lossy(routing_key));
        }
        self.gate(1, &format!("exchange.{:02}", fnv1a(routing_key) % EXCHANGE_GATES), exchange)
    }

    pub fn lossy_gate(&self, exchange: &str) -> String {
        self.gate(1, "lossy", if exchange.is_empty() { "amq.default" } else { exchange })
    }

    fn gate(&self, version: u8, kind: &str, destination: &str) -> String {
        fit(&format!("{}leveret.v{version}.due.{kind}.", self.prefix), destination, "")
    }
}

pub fn dead_letters(queue: &str) -> String {
    fit("", if is_private(queue) { "leveret.v1.private" } else { queue }, DEAD)
}

/// The queue that has `dead_letters` by default.
pub fn owner_of(dead_letters: &str) -> Option<&str> {
    dead_letters.strip_suffix(DEAD)
}

pub fn notes(queue: &str) -> String {
    fit("", queue, ".notes")
}

pub fn suspects(queue: &str) -> String {
    fit("", queue, ".suspect")
}

/// Whether the broker named this queue. No client may declare a name that starts as these do.
pub fn is_private(queue: &str) -> bool {
    queue.starts_with("amq.")
}

/// Joins the parts. If that is too long, the end of `name` gives way to a hash of all of it.
fn fit(prefix: &str, name: &str, suffix: &str) -> String {
    let longest = if prefix.is_ascii() && name.is_ascii() { LONGEST } else { LONGEST_NON_ASCII };
    let room = longest - prefix.len() - suffix.len();
    if name.len() <= room {
        return format!("{prefix}{name}{suffix}");
    }
    let start = &name[..name.floor_char_boundary(room - HASH_DIGITS - 1)];
    format!("{prefix}{start}~{:0HASH_DIGITS$x}{suffix}", fnv1a(name.as_bytes()))
}

/// The standard library's hashers may change between releases.
fn fnv1a(bytes: &[u8]) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().copied().fold(0xcbf2_9ce4_8422_2325, step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_fnv_1a() {
        assert_eq!(fnv1a(b"a"), 0xaf63_dc4c_8601_ec8c);
    }

    #[test]
    fn long_names_fit_and_stay_distinct() {
        let [a, b] = ["a", "b"].map(|end| dead_letters(&("é".repeat(127) + end)));
        assert!(a != b && a.len() <= LONGEST && a.ends_with(DEAD));
    }
}
