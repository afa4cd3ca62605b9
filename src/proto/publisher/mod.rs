//! Publishing, from the wait for room to the confirm.
//!
//! A message stays in its slot, whole, until the broker has answered. It is encoded when its turn
//! comes, so a first send and a resend are the same thing, and until then it can be withdrawn.

mod backlog;
mod destinations;
mod pool;
mod refusals;
mod reopen;
mod returns;
mod shared;
mod slots;
mod unconfirmed;

pub use backlog::{Backlog, Submitted};
pub use shared::Publisher;
pub use slots::{Abandon, Losses, PublishId, Slots, Ticket};
pub use unconfirmed::Unconfirmed;
