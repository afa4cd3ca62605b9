//! One publish. Its slot lasts until both the broker and the publisher are done with it.

use std::task::Waker;
use std::time::Instant;

use bytes::BytesMut;

use super::Ticket;
use crate::error::Result;
use crate::proto::context::Context;
use crate::proto::vetting::Fingerprint;
use crate::wire::Message;

pub struct Slot {
    pub ticket: Ticket,
    /// The last stage that the message reached.
    pub stage: Stage,
    /// The broker's side: present while the message is unsent or unanswered.
    pub publish: Option<Publish>,
    /// The publisher's side.
    pub claim: Claim,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    WaitingForRoom,
    Admitted,
    Sent,
}

pub enum Claim {
    Awaited(Option<Waker>),
    /// Nobody waits, but the message is still wanted.
    Detached,
    Ready(Result<()>),
    Closed,
}

pub struct Publish {
    /// The encoded `basic.publish`.
    pub method: BytesMut,
    pub message: Message,
    pub fingerprint: Fingerprint,
    pub deadline: Option<Instant>,
    /// On any channel, so a copy may have arrived.
    pub was_written: bool,
    /// How many refusals it was in flight for.
    pub strikes: u8,
}

impl Publish {
    #[inline]
    pub fn new(method: BytesMut, message: Message, fingerprint: Fingerprint) -> Self {
        Self { method, message, fingerprint, deadline: None, was_written: false, strikes: 0 }
    }

    pub fn is_overdue(&self, now: Instant) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= now)
    }
}

impl Slot {
    #[inline]
    pub fn new(ticket: Ticket, publish: Publish) -> Self {
        let (stage, claim) = (Stage::WaitingForRoom, Claim::Awaited(None));
        Self { ticket, stage, publish: Some(publish), claim }
    }

    /// Whether the message is wanted and has no result yet. Only such a message is ever written.
    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self.claim, Claim::Awaited(_) | Claim::Detached)
    }

    #[inline]
    pub fn publish(&self) -> &Publish {
        self.publish.as_ref().expect("a listed message is not retired")
    }

    #[inline]
    pub fn publish_mut(&mut self) -> &mut Publish {
        self.publish.as_mut().expect("a listed message is not retired")
    }

    /// Gives the result, unless there has been one. An error carries the message.
    #[inline]
    pub fn conclude(&mut self, result: Result<()>, cx: &mut Context) {
        let result = result.map_err(|error| error.attach(self.publish().message.clone()));
        match &mut self.claim {
            Claim::Awaited(waker) => {
                cx.wakeups.add(waker);
                self.claim = Claim::Ready(result);
            }
            Claim::Detached => {
                result.unwrap_or_else(|error| cx.losses.publish(&error));
                self.claim = Claim::Closed;
            }
            Claim::Ready(_) | Claim::Closed => {}
        }
    }
}
