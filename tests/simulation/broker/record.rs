//! What the broker has seen and done. Where RabbitMQ would punish the client, this panics.

use std::collections::{BTreeMap, BTreeSet};

use leveret::internals::model::Fact;

type Destination = (String, Vec<u8>);

/// What a client that keeps to the protocol can be told, after a fault or for a bad message.
const FAIR_REFUSALS: [&str; 6] =
    ["CONNECTION_FORCED", "NOT_FOUND", "RESOURCE_LOCKED", "timed out", "too large", "max size"];

/// To compare with what the application was told.
#[derive(Default)]
pub struct Record {
    /// For each message number, the serial numbers of the channels that it arrived on.
    pub arrivals: BTreeMap<u64, Vec<u64>>,
    pub routed_and_confirmed: BTreeSet<u64>,
    /// How many twins were routed and confirmed.
    pub twins_stored: usize,
    /// The number of the newest message that has arrived.
    newest: BTreeMap<Destination, u64>,
    /// The number of the last message on each channel.
    last: BTreeMap<(u64, Destination), u64>,
    pub returned: BTreeSet<u64>,
    /// Serial numbers of deliveries.
    pub acked: BTreeSet<u64>,
    /// Deliveries taken back by a fault, whose acks may have been on their way.
    pub revoked: BTreeSet<u64>,
    /// Queues that an operator has deleted.
    pub deleted: BTreeSet<String>,
    pub channels_opened: u64,
}

impl Record {
    pub fn note(&mut self, fact: Fact) {
        match fact {
            Fact::Arrived { channel, exchange, key, body, in_confirm_mode } => {
                let message = number_in(&body);
                assert!(in_confirm_mode, "a publish outside confirm mode");
                assert!(body[8..].iter().all(|byte| *byte == message as u8), "a mangled body");
                if message > 0 {
                    self.note_arrival(message, channel, (exchange, key));
                }
            }
            Fact::Returned { body } => _ = self.returned.insert(number_in(&body)),
            Fact::Confirmed { body } => {
                self.routed_and_confirmed.insert(number_in(&body));
                self.twins_stored += usize::from(number_in(&body) == 0);
            }
            Fact::Subscribed { prefetch } => assert!(prefetch > 0, "a consumer with no prefetch"),
            Fact::Acked { delivery } => _ = self.acked.insert(delivery),
            Fact::Revoked { delivery } => _ = self.revoked.insert(delivery),
            Fact::Refused(refusal) => {
                assert!(FAIR_REFUSALS.iter().any(|it| refusal.text.contains(it)), "{refusal:?}");
            }
        }
    }

    fn note_arrival(&mut self, message: u64, channel: u64, destination: Destination) {
        let last = self.last.insert((channel, destination.clone()), message);
        let arrivals = self.arrivals.entry(message).or_default();
        let newest = self.newest.entry(destination).or_default();
        assert!(last < Some(message), "messages out of order");
        assert!(message > *newest || !arrivals.is_empty(), "{message} was overtaken");
        *newest = message.max(*newest);
        arrivals.push(channel);
    }
}

/// Every body starts with the message's number, which is 0 for all twins.
pub fn number_in(body: &[u8]) -> u64 {
    u64::from_be_bytes(*body.first_chunk().expect("a numbered body"))
}
