//! The state machine. It has no socket, clock or runtime: bytes and time go in, and bytes,
//! deadlines and wake-ups come out.
//!
//! A [`Session`] outlives its connections, and its parts outlive their channels. Each part opens a
//! channel when it has work and there is a connection, so a first connection and a recovery are
//! the same path.

mod caller;
mod channel;
mod connection;
mod consumer;
mod entity;
mod event;
mod plain;
mod publisher;
mod rabbitmq;
mod session;
mod slab;
mod timer;
mod topology;
mod wakeups;

pub use caller::Reply;
pub use channel::{ChannelId, Content, Request};
pub use connection::{BrokerInfo, Login, Patience, Wish};
pub use consumer::{Arrival, Consume, ConsumerId, Flush, Receipt, Settlement, Start};
pub use entity::{Binding, Blueprint, Entity, EntityKind, Operation, Settings};
pub use event::{Counters, Event, Status};
pub use plain::{Command, Mode};
pub use publisher::{Abandon, PublishId};
pub use rabbitmq::{
    ALTERNATE_EXCHANGE, CONSUMER_PRIORITY, QUEUE_TYPE, QueueType, STREAM_OFFSET, earlier_deliveries,
};
pub use session::Session;
pub use topology::Registry;
