//! `basic.get` on one queue. It has a channel only while a message is out.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::unacked::{Arrival, Settlement, Unacked};
use crate::error::{Error, Result};
use crate::proto::caller::Caller;
use crate::proto::channel::{Blame, Channel, Incoming, Lifecycle, Loss};
use crate::proto::entity::Entity;
use crate::proto::timer::earliest;
use crate::wire::method::BasicGet;
use crate::wire::{Frame, Outbox};

/// A refusal makes the broker discard the requests behind it, so this bounds what is sent again.
const PIPELINE: usize = 256;

/// How long a worn message that was dropped waits here for the next `get`.
const KEPT_FOR: Duration = Duration::from_secs(60);

type Getter = Caller<Option<Arrival>>;

pub struct GetChannel {
    pub queue: Arc<Entity>,
    pub unacked: Unacked,
    channel: Channel<Getter>,
    waiting: VecDeque<Getter>,
    /// With the time at which each goes back to the broker.
    kept: VecDeque<(Instant, Arrival)>,
    /// Whether the oldest request was the oldest at a crash of the broker too.
    is_suspect: bool,
    /// Whether the whole client is closing.
    is_closing: bool,
}

impl GetChannel {
    pub fn new(queue: Arc<Entity>) -> Self {
        let (unacked, channel, waiting, kept, is_suspect, is_closing) = Default::default();
        Self { queue, unacked, channel, waiting, kept, is_suspect, is_closing }
    }

    pub fn get(&mut self, caller: Getter) {
        self.waiting.push_back(caller);
    }

    pub fn wind_down(&mut self) {
        self.is_closing = true;
    }

    pub fn lifecycle(&mut self) -> &mut Lifecycle {
        &mut self.channel
    }

    pub fn wants_a_channel(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Whether it is about to give up its number.
    pub fn may_close(&self) -> bool {
        self.channel.asked().len() > 0 || self.unacked.len() == 0
    }

    pub fn is_settled(&self) -> bool {
        self.waiting.is_empty() && self.channel.is_closed()
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        earliest([self.unacked.deadline(now), self.kept.front().map(|kept| kept.0)])
    }

    /// Returns whether the frame has completed a delivery.
    pub fn receive(&mut self, frame: Frame<Bytes>, urgent: &mut Outbox) -> Result<bool> {
        match self.channel.receive(frame, urgent)? {
            Some(Incoming::Fetched(caller, delivered)) => {
                let arrival = self.unacked.record(delivered, None)?;
                self.answer(&caller, Some(arrival));
                return Ok(true);
            }
            Some(Incoming::Reply(caller, _)) => self.answer(&caller, None),
            Some(Incoming::Refused(loss)) => self.interrupt(&loss),
            _ => {}
        }
        Ok(false)
    }

    fn answer(&mut self, caller: &Getter, arrival: Option<Arrival>) {
        self.is_suspect = false;
        caller.answer(Ok(arrival)).flatten().into_iter().for_each(|it| self.hand_back(&it));
    }

    fn hand_back(&mut self, arrival: &Arrival) {
        arrival.receipt.into_iter().for_each(|it| self.unacked.settle(it, Settlement::HandBack));
    }

    pub fn advance(&mut self, now: Instant) {
        while let Some((receipt, kept)) = self.unacked.due(now) {
            match kept {
                Some(arrival) => self.kept.push_back((now + KEPT_FOR, arrival)),
                None => self.unacked.settle(receipt, Settlement::HandBack),
            }
        }
        self.waiting.retain(Caller::is_waiting);
        while let Some((_, arrival)) =
            self.kept.pop_front_if(|(until, _)| *until <= now || !self.waiting.is_empty())
        {
            match self.waiting.pop_front() {
                Some(caller) => self.answer(&caller, Some(arrival)),
                None => self.hand_back(&arrival),
            }
        }
    }

    /// `is_released` says that no handle is left.
    pub fn stage(&mut self, out: &mut Outbox, is_released: bool, now: Instant) {
        self.unacked.stage(self.channel.number(), out, now);
        let queue = self.queue.name();
        while let Some(caller) =
            self.waiting.pop_front_if(|_| self.channel.asked().len() < PIPELINE)
        {
            self.channel.ask(&BasicGet { queue: queue.short(), ..Default::default() }, caller, out);
        }
        let is_spent = is_released || self.is_closing || self.unacked.len() == 0;
        if is_spent && self.channel.asked().len() == 0 && self.unacked.lingers_until().is_none() {
            self.channel.close(out);
            self.forget_deliveries();
        }
    }

    /// A message that was fetched on a lost channel is back in its queue, so a `get` is repeated.
    pub fn interrupt(&mut self, loss: &Loss) {
        let mut callers: VecDeque<_> = self.channel.unanswered().map(|(_, it)| it).collect();
        let is_guilty = |_: &mut Getter| match loss.blames(BasicGet::ID) {
            Blame::Named => true,
            Blame::Possible => std::mem::replace(&mut self.is_suspect, true),
            Blame::None => false,
        };
        if let Some(guilty) = callers.pop_front_if(is_guilty) {
            guilty.answer(Err(loss.refusal("request")));
        }
        callers.append(&mut self.waiting);
        self.waiting = callers;
        self.forget_deliveries();
    }

    pub fn fail(&mut self, cause: &Error) {
        let callers = self.channel.unanswered().map(|(_, it)| it).chain(self.waiting.drain(..));
        callers.for_each(|caller| _ = caller.answer(Err(cause.clone())));
        self.forget_deliveries();
    }

    fn forget_deliveries(&mut self) {
        self.unacked.forget_all();
        self.kept.clear();
    }
}
