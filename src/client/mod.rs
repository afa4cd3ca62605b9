//! The handles that users hold.

mod batch_results;
mod builder;
mod channel;
mod connection;
mod consume_options;
mod consumer;
mod declared;
mod delivery;
mod events;
mod exchange;
mod exchange_spec;
mod lane;
mod links;
mod publish;
mod queue;
mod queue_spec;
mod queue_type;
pub mod testing;

pub use batch_results::BatchResults;
pub use builder::Builder;
pub use channel::{Channel, Returned};
pub use connection::{Client, connect};
pub use consume_options::{ConsumeOptions, StreamOffset};
pub use consumer::Consumer;
pub use delivery::Delivery;
pub use events::Events;
pub use exchange::Exchange;
pub use exchange_spec::ExchangeSpec;
pub use publish::Confirm;
pub use queue::{Queue, QueueInfo};
pub use queue_spec::QueueSpec;
pub use queue_type::QueueType;
