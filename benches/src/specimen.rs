//! The message of the codec workloads: persistent, with these properties and the run's headers and
//! body, on channel 1.

use amq_protocol::{frame::AMQPFrame, protocol::AMQPClass};
use anyhow::Result;

use crate::{run::Run, wire};

pub const CONTENT_TYPE: &str = "application/json";
pub const MESSAGE_ID: &str = "0b9f6c1e-3d52-4a77-9c08-5e41d2f7a6b3";
pub const TIMESTAMP: u64 = 1_800_000_000;
const CONSUMER_TAG: &str = "amq.ctag-0000000000000000000000";

pub fn frames(run: &Run, method: AMQPClass) -> Vec<AMQPFrame> {
    let properties = wire::properties(run)
        .with_content_type(CONTENT_TYPE.into())
        .with_message_id(MESSAGE_ID.into())
        .with_timestamp(TIMESTAMP);
    wire::message(1, method, properties, &run.body)
}

/// The bytes to decode.
pub fn delivery(run: &Run) -> Result<Vec<u8>> {
    wire::encode(&frames(run, wire::deliver(CONSUMER_TAG)))
}
