//! The handles that users hold.

mod batch_results;
mod builder;
mod channel;
mod channel_handle;
mod connect;
mod connection;
mod consume_options;
mod consumer;
mod declared;
mod delivery;
mod drain;
mod events;
mod exchange;
mod exchange_spec;
mod links;
mod publish;
mod queue;
mod queue_spec;
mod replies;
pub mod testing;
#[cfg(feature = "otel")]
mod trace;

pub use batch_results::BatchResults;
pub use builder::Builder;
pub use channel::{Channel, Returned};
pub use connect::connect;
pub use connection::Client;
pub use consume_options::{ConsumeOptions, StreamOffset};
pub use consumer::Consumer;
pub use delivery::Delivery;
pub use events::Events;
pub use exchange::Exchange;
pub use exchange_spec::ExchangeSpec;
pub use publish::Confirm;
pub use queue::Queue;
pub use queue_spec::QueueSpec;
pub use replies::QueueInfo;
