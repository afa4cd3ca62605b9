//! Receiving messages and settling them.

mod channel;
mod consume;
mod get;
mod inbox;
mod lost_acks;
mod prefetch;
mod retry;
mod stream;
mod subscription;
mod unacked;

pub use channel::{ConsumeChannel, Report, Start};
pub use consume::Consume;
pub use get::GetChannel;
pub use inbox::Inbox;
pub use lost_acks::{Flush, LostAcks};
pub use unacked::{Arrival, ConsumerId, Receipt, Settlement, Unacked};
