//! Events as `tracing` shows them.

use tracing::{debug, info, warn};

use crate::error::ErrorKind;
use crate::proto::Event;

pub fn trace(event: &Event) {
    match event {
        Event::Disconnected(error) => warn!(%error, "disconnected"),
        Event::ConnectFailed(error) => warn!(%error, "could not connect"),
        Event::Recovered => info!("recovered"),
        Event::Blocked(reason) => warn!(reason, "the broker blocks publishing"),
        Event::Unblocked => info!("the broker takes publishes again"),
        Event::RestoreFailed { name, error } => warn!(name, %error, "could not restore"),
        Event::ConsumerInterrupted { queue, error } => warn!(queue, %error, "consumer interrupted"),
        Event::Closed(error) if error.kind() == ErrorKind::Closed && error.cause().is_none() => {
            debug!("closed");
        }
        Event::Closed(error) => warn!(%error, "closed"),
        Event::Missed(_) => {}
    }
}
