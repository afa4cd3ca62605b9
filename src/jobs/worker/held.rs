//! A job from when the worker takes it until it is settled.

use std::ops::Deref;
use std::time::Duration;

use tokio::time::Instant;

use super::notes::Note;
use super::parked::Place;
use super::progress::Progress;
use super::slots::Slot;
use crate::Delivery;
use crate::jobs::headers;

#[derive(Clone, Copy)]
pub enum Settlement {
    Ack,
    Reject,
    /// From RabbitMQ 4.3, this counts toward a delivery limit and `HandBack` does not.
    Requeue,
    HandBack,
}

/// It is settled when it is dropped, and only then gives up its slot.
pub struct HeldJob {
    delivery: Option<Delivery>,
    pub settlement: Settlement,
    pub progress: Progress,
    /// Whether it is a copy or was delayed, and so reads otherwise than it was published.
    pub has_travelled: bool,
    /// Whether an earlier delivery of it is known to have been worked on.
    pub was_interrupted: bool,
    /// Whether it came from `<queue>.suspect`.
    pub is_set_aside: bool,
    /// Whether its last attempt had the worker to itself.
    pub ran_alone: bool,
    /// When it first ran or waited.
    pub since: Option<Instant>,
    /// How long its last attempt took.
    pub ran_for: Duration,
    /// The note about its next attempt.
    pub note: Option<Note>,
    /// The note that its progress came from.
    pub earlier_note: Option<Note>,
    pub place: Option<Place>,
    pub slot: Option<Slot>,
}

impl HeldJob {
    pub fn new(delivery: Delivery, slot: Option<Slot>) -> Self {
        let has_travelled = headers::has_travelled(&delivery);
        Self {
            progress: if has_travelled { Progress::read(&delivery) } else { Progress::default() },
            delivery: Some(delivery),
            settlement: Settlement::HandBack,
            has_travelled,
            was_interrupted: false,
            is_set_aside: false,
            ran_alone: false,
            since: None,
            ran_for: Duration::ZERO,
            note: None,
            earlier_note: None,
            place: None,
            slot,
        }
    }

    /// Like a drop, but a job that goes back to its queue does so only when its consumer ends.
    pub fn settle_or_hold(mut self) {
        if let Settlement::Requeue | Settlement::HandBack = self.settlement {
            self.delivery.take().into_iter().for_each(Delivery::hold);
        }
    }

    pub fn message_id(&self) -> Option<&str> {
        self.properties().message_id()?.to_str().ok()
    }
}

impl Deref for HeldJob {
    type Target = Delivery;

    fn deref(&self) -> &Delivery {
        self.delivery.as_ref().expect("only settling takes the delivery")
    }
}

impl Drop for HeldJob {
    fn drop(&mut self) {
        let settle = match self.settlement {
            Settlement::Ack => Delivery::ack,
            Settlement::Reject => Delivery::reject,
            Settlement::Requeue => Delivery::requeue,
            Settlement::HandBack => Delivery::hand_back,
        };
        self.delivery.take().map(settle);
    }
}
