//! The clients that are measured.

mod amq_protocol;
mod amqprs;
pub mod floor;
mod lapin;
mod leveret;
mod leveret_codec;
#[cfg(any(feature = "metrics", feature = "otel"))]
mod leveret_observed;

use crate::contender::Contender;

pub const ALL: &[Contender] = &[
    floor::CONTENDER,
    leveret::CONTENDER,
    leveret::WITHOUT_WORKER,
    #[cfg(any(feature = "metrics", feature = "otel"))]
    leveret_observed::CONTENDER,
    amqprs::CONTENDER,
    lapin::CONTENDER,
    lapin::SERIAL,
    amq_protocol::CONTENDER,
];
