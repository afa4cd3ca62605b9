//! Unit tests with no RabbitMQ: a [`TestDelivery`] for a function that reads and settles a message,
//! and, with the feature `testing`, a `Broker` in memory for code that publishes or consumes.
//!
//! ```
//! use leveret::testing::{Settled, TestDelivery};
//!
//! fn handle(delivery: leveret::Delivery) -> leveret::Result<()> {
//!     if delivery.routing_key() == "order.paid" { delivery.ack() } else { delivery.reject() }
//! }
//!
//! let (delivery, outcome) = TestDelivery::new("{}").routing_key("order.paid").build()?;
//! handle(delivery)?;
//! assert_eq!(outcome.get(), Some(Settled::Acked));
//! # Ok::<(), leveret::Error>(())
//! ```

#[cfg(feature = "testing")]
mod broker;
#[cfg(feature = "testing")]
pub(crate) mod model;
#[cfg(feature = "testing")]
mod socket;

#[cfg(feature = "testing")]
pub use self::broker::Broker;
pub use crate::client::testing::{Outcome, Settled, TestDelivery};
