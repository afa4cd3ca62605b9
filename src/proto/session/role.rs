//! The three things that a user's channel can be for.

use std::time::Instant;

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::proto::channel::{Conditions, Lifecycle, Loss, Scope, Writer};
use crate::proto::consumer::{ConsumeChannel, GetChannel, Unacked};
use crate::proto::entity::Entity;
use crate::proto::plain::PlainChannel;
use crate::wire::{Frame, Outbox};

pub enum Role {
    Consume(Box<ConsumeChannel>),
    Get(Box<GetChannel>),
    Plain(Box<PlainChannel>),
}

/// Does the same to whichever it is.
macro_rules! each {
    ($role:expr, $channel:ident => $action:expr) => {
        match $role {
            Role::Consume($channel) => $action,
            Role::Get($channel) => $action,
            Role::Plain($channel) => $action,
        }
    };
}

impl Role {
    #[inline]
    pub fn lifecycle(&mut self) -> &mut Lifecycle {
        each!(self, channel => channel.lifecycle())
    }

    #[inline]
    pub fn unacked(&mut self) -> &mut Unacked {
        each!(self, channel => &mut channel.unacked)
    }

    pub fn wants_a_channel(&self) -> bool {
        each!(self, channel => channel.wants_a_channel())
    }

    /// Whether closing the connection now would lose nothing.
    pub fn is_settled(&self) -> bool {
        each!(self, channel => channel.is_settled())
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        each!(self, channel => channel.deadline(now))
    }

    /// The queue that has to be there before it can start.
    pub fn queue(&self) -> Option<&Entity> {
        match self {
            Self::Consume(consumer) => Some(&consumer.queue),
            Self::Get(getter) => Some(&getter.queue),
            Self::Plain(_) => None,
        }
    }

    /// Returns whether the frame has completed a delivery.
    #[inline(always)]
    pub fn receive(
        &mut self,
        frame: Frame<Bytes>,
        urgent: &mut Outbox,
        conditions: &Conditions,
    ) -> Result<bool> {
        match self {
            Self::Consume(consumer) => consumer.receive(frame, urgent, conditions),
            Self::Get(getter) => getter.receive(frame, urgent),
            Self::Plain(plain) => plain.receive(frame, urgent),
        }
    }

    pub fn advance(&mut self, conditions: &Conditions) {
        match self {
            Self::Consume(consumer) => consumer.advance(conditions.now),
            Self::Get(getter) => getter.advance(conditions.now),
            Self::Plain(plain) => plain.advance(conditions),
        }
    }

    /// Writes on a channel that is usable. Returns whether more is ready than fitted.
    pub fn stage(
        &mut self,
        writer: &mut Writer<'_>,
        is_released: bool,
        conditions: &Conditions,
    ) -> bool {
        match self {
            Self::Consume(consumer) => consumer.stage(writer.out, is_released, conditions),
            Self::Get(getter) => getter.stage(writer.out, is_released, conditions.now),
            Self::Plain(plain) => return plain.stage(writer, is_released, conditions),
        }
        false
    }

    /// The client is closing.
    pub fn wind_down(&mut self) {
        match self {
            Self::Consume(consumer) => consumer.wind_down(),
            Self::Get(getter) => getter.wind_down(),
            Self::Plain(plain) => plain.wind_down(None),
        }
    }

    /// Work that asked for one channel too many fails, or it would cost the next connection too.
    /// A consumer that is coming back keeps trying, since a dead connection's channels may count.
    pub fn disconnected(&mut self, loss: &Loss, conditions: &Conditions) {
        let is_new = !matches!(self, Self::Consume(consumer) if !consumer.is_new());
        let denial = loss.channel_limit().filter(|_| is_new && self.lifecycle().is_opening());
        self.lifecycle().disconnect();
        match (denial, self) {
            (Some(denial), role) => role.fail(&denial, conditions),
            (None, Self::Consume(consumer)) => consumer.interrupt(loss, conditions),
            (None, Self::Get(getter)) => getter.interrupt(loss),
            (None, Self::Plain(plain)) => plain.interrupt(loss),
        }
    }

    /// Fails the work that there is, since it can have no channel.
    pub fn fail(&mut self, cause: &Error, conditions: &Conditions) {
        self.lifecycle().disconnect();
        match self {
            Self::Consume(consumer) => consumer.fail(cause, conditions),
            Self::Get(getter) => getter.fail(cause),
            Self::Plain(plain) => {
                plain.fail(&Loss::blameless(Scope::Connection, cause.clone()), cause)
            }
        }
    }
}
