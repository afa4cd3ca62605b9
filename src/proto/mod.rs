//! The state machine. It has no socket, clock or runtime: bytes and time go in, and bytes,
//! deadlines and wake-ups come out.
//!
//! A [`Session`] outlives its connections, and a *lane* outlives the channels that carry it.
//! Handles put work on lanes; whenever there is a connection, the session opens channels for the
//! lanes that have work. A first connection and a recovery are therefore the same path.

mod assembly;
mod callers;
mod calls;
mod context;
mod cursor;
mod event;
mod handshake;
mod heartbeat;
mod landmarks;
mod lane;
mod lanes;
mod ledger;
mod loss;
mod numbers;
mod publishes;
mod recovery;
mod redial;
mod returns;
mod session;
mod slab;
mod subscription;
mod topology;
mod vetting;

pub use assembly::Content;
pub use callers::{CallerId, Reply};
pub use calls::{OnLoss, Request};
pub use cursor::{Cursor, Evidence, Origin, STREAM_OFFSET};
pub use event::{Counters, Event, Status};
pub use handshake::{BrokerInfo, Login};
pub use lane::Purpose;
pub use lanes::LaneId;
pub use ledger::{Receipt, Settlement};
pub use publishes::{Abandon, PublishId};
pub use session::{Patience, Session, Wish};
pub use subscription::{Arrival, Consume, DELIVERY_COUNT, SubscriptionId};
pub use topology::{Binding, Blueprint, Entity, EntityKind, Topology};

use std::time::{Duration, Instant};

/// `now + wait`, where a wait too long for the clock means "never".
fn later(now: Instant, wait: Duration) -> Instant {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
    now + wait.min(CENTURY)
}
