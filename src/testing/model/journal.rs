//! What the model has seen and done, for the simulation to compare with what a client was told.

use bytes::Bytes;

use super::refusal::Refusal;
use crate::wire::Message;

/// While a journal is kept, each delivery has its serial number in this header.
pub const SERIAL: &str = "x-delivery-serial";

#[derive(Debug)]
#[cfg_attr(not(feature = "internals"), expect(dead_code))]
pub enum Fact {
    /// Channels have serial numbers, from 1.
    Arrived {
        channel: u64,
        exchange: String,
        key: Vec<u8>,
        body: Bytes,
        in_confirm_mode: bool,
    },
    Returned {
        body: Bytes,
    },
    /// A message that reached a queue was confirmed.
    Confirmed {
        body: Bytes,
    },
    Subscribed {
        prefetch: u16,
    },
    Acked {
        delivery: u64,
    },
    /// A fault took the delivery back, so its ack may have been on the way.
    Revoked {
        delivery: u64,
    },
    Refused(Refusal),
}

/// `None` keeps nothing.
#[derive(Debug)]
pub struct Journal(pub Option<Vec<Fact>>);

impl Journal {
    pub fn note(&mut self, fact: impl FnOnce() -> Fact) {
        if let Some(facts) = &mut self.0 {
            facts.push(fact());
        }
    }

    pub fn stamp(&self, message: Message, delivery: u64) -> Message {
        if self.0.is_some() { message.header(SERIAL, delivery as i64) } else { message }
    }
}
