//! A listener to what happens to a client.

use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use crate::proto::Event;

/// The events of one client, from [`Client::events`](crate::Client::events).
#[derive(Debug)]
pub struct Events(Option<Receiver<Event>>);

impl Events {
    pub(super) fn new(receiver: Option<Receiver<Event>>) -> Self {
        Self(receiver)
    }

    /// The next event, or `None` once the client has closed. A listener that is more than 64 events
    /// behind gets [`Event::Missed`] in place of the oldest. This is cancel-safe.
    pub async fn recv(&mut self) -> Option<Event> {
        match self.0.as_mut()?.recv().await {
            Ok(event) => Some(event),
            Err(RecvError::Lagged(count)) => Some(Event::Missed(count)),
            Err(RecvError::Closed) => None,
        }
    }
}
