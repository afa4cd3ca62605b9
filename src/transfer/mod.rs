//! Taking messages off a queue, and removing each once it is safe somewhere else.
//!
//! A [`Transfer`] takes messages, selects among them, hands them to a [`Sink`] and settles them.
//! The `leveret` command's `consume`, `move` and `revive` are this with three different sinks.
//!
//! ```no_run
//! use leveret::transfer::{Death, Revival, Transfer};
//!
//! # async fn example(client: leveret::Client) -> leveret::Result<()> {
//! let report = Transfer::new(client.queue("orders.dead").await?)
//!     .select(|message| Death::of(message).is_some_and(|death| death.reason.contains("timed out")))
//!     .count(10)
//!     .run(&mut Revival::new(&client, "orders.dead"))
//!     .await;
//! println!("{} sent back", report.delivered);
//! report.error.map_or(Ok(()), Err)
//! # }
//! ```
//!
//! # Delivery limits
//!
//! A quorum queue counts a message that is fetched and put back toward its delivery limit. So a
//! transfer takes one message at first, and more as they succeed. A message that it must put back
//! for the third time is [swapped for a copy](crate::Queue::send_to_back) at the back of the queue,
//! and so is every message that it did not select. A classic queue keeps its order.

mod death;
mod options;
mod pipeline;
mod revive;
mod scan;
mod sink;
mod source;
mod stop;
mod stream_end;
mod subscription;

pub use death::Death;
pub use options::Transfer;
pub use pipeline::Report;
pub use revive::Revival;
pub use sink::{Outcome, Sink};
