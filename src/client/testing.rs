//! Deliveries for unit tests, with no broker.

use std::sync::{Arc, OnceLock};

use super::Delivery;
use crate::error::Result;
use crate::proto::Settlement;
use crate::wire::Message;

/// Builds a [`Delivery`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TestDelivery {
    message: Message,
    exchange: Vec<u8>,
    routing_key: Vec<u8>,
    redelivered: bool,
}

impl TestDelivery {
    /// A first delivery of `message`, with an empty exchange and routing key.
    pub fn new(message: impl Into<Message>) -> Self {
        Self {
            message: message.into(),
            exchange: Vec::new(),
            routing_key: Vec::new(),
            redelivered: false,
        }
    }

    /// Sets the exchange that the message came through.
    pub fn exchange(self, exchange: impl AsRef<[u8]>) -> Self {
        Self { exchange: exchange.as_ref().into(), ..self }
    }

    /// Sets the routing key.
    pub fn routing_key(self, key: impl AsRef<[u8]>) -> Self {
        Self { routing_key: key.as_ref().into(), ..self }
    }

    /// Marks the delivery as a repeated one.
    pub fn redelivered(self) -> Self {
        Self { redelivered: true, ..self }
    }

    /// The delivery, and what tells how it was settled. Fails with
    /// [`Invalid`](crate::ErrorKind::Invalid) where a publish would.
    pub fn build(self) -> Result<(Delivery, Outcome)> {
        let mut delivery = Delivery::blank(self.redelivered);
        delivery.read_as(&self.message, &self.exchange, &self.routing_key)?;
        let outcome = Arc::new(OnceLock::new());
        Ok((delivery.reporting_to(outcome.clone()), Outcome(outcome)))
    }
}

/// Tells how a [`TestDelivery`] was settled.
#[derive(Clone, Debug)]
pub struct Outcome(Arc<OnceLock<Settlement>>);

impl Outcome {
    /// `None` while the delivery is alive and unsettled.
    pub fn get(&self) -> Option<Settled> {
        Some(match self.0.get()? {
            Settlement::Ack => Settled::Acked,
            Settlement::Requeue => Settled::Requeued,
            Settlement::HandBack => Settled::HandedBack,
            Settlement::Reject => Settled::Rejected,
            Settlement::Hold => Settled::Held,
            Settlement::RequeueAt(_) => Settled::Dropped,
        })
    }
}

/// The ways in which a delivery can end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Settled {
    /// By [`Delivery::ack`].
    Acked,
    /// By [`Delivery::requeue`].
    Requeued,
    /// By [`Delivery::hand_back`].
    HandedBack,
    /// By [`Delivery::reject`].
    Rejected,
    /// By [`Delivery::hold`].
    Held,
    /// Unsettled, which has a broker deliver it again after a pause.
    Dropped,
}
