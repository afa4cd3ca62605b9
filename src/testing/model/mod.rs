//! A model of RabbitMQ with no I/O: bytes and time go in, and bytes and deadlines come out.
//!
//! It serves [`Broker`](super::Broker) and the simulation.

mod channel;
mod connection;
mod declaration;
mod declares;
mod exchange;
#[cfg(feature = "internals")]
mod faults;
mod journal;
mod letter;
mod node;
mod publisher;
mod queue;
mod refusal;
mod scope;
mod store;
mod topology;

pub use self::node::Model;
pub use self::publisher::REPLY_TO;
pub use self::queue::{Entry, Queue};
pub use self::scope::Settings;
#[cfg(feature = "internals")]
pub use self::{
    declaration::Declaration,
    exchange::{Binding, Destination, Exchange},
    journal::{Fact, SERIAL},
};
