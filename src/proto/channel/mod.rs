//! What every channel has, whatever its role: a number, an open and a close, requests that are
//! answered in order, and messages that arrive in pieces.

mod assembly;
mod conditions;
mod content;
mod frames;
mod lifecycle;
mod loss;
mod numbers;
mod request;

pub use conditions::Conditions;
pub use content::{Content, Delivered};
pub use frames::{Channel, Confirm, Incoming};
pub use lifecycle::{Lifecycle, Writer};
pub use loss::{Blame, Loss, Scope, quote};
pub use numbers::{ChannelId, Holder, IDLE_CHANNEL, Numbers};
pub use request::Request;
