//! The publishes under way. A slot lasts until both the broker and the caller are done with it.

use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use bytes::BytesMut;

use crate::config::Options;
use crate::error::{Error, ErrorKind, Result};
use crate::proto::event::Counters;
use crate::proto::slab::Slab;
use crate::proto::timer::Timer;
use crate::proto::wakeups::{Wakeups, remember};
use crate::wire::method::BasicPublish;
use crate::wire::{Encode, Message, Method, ShortStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublishId(usize);

/// A place in the order in which publishes were made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// What becomes of a message whose caller stops waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abandon {
    /// It is not written, or not written again.
    Withdraw,
    /// It goes on, and `close` reports a failure.
    Detach,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    WaitingForRoom,
    Admitted,
    Sent,
}

/// The broker's side of a slot.
pub(super) struct Publish {
    /// The encoded `basic.publish`.
    pub method: BytesMut,
    pub message: Message,
    pub ticket: Ticket,
    pub destination: usize,
    pub stage: Stage,
    pub deadline: Option<Instant>,
    pub was_written: bool,
    /// Whether a copy from a lost channel may have arrived.
    pub may_have_arrived: bool,
}

impl Publish {
    /// The exchange and the routing key.
    pub fn route(&self) -> [ShortStr<'_>; 2] {
        match Method::parse(&self.method) {
            Ok(Method::BasicPublish(method)) => [method.exchange, method.routing_key],
            _ => unreachable!("the method was encoded here"),
        }
    }

    /// Its error if it gets no answer because of `cause`.
    pub fn failure(&self, cause: &Error) -> Error {
        let (kind, text) = match self.stage == Stage::Sent || self.may_have_arrived {
            true => (ErrorKind::Unknown, "the message may or may not have arrived"),
            false => return Error::not_sent(cause.clone()),
        };
        Error::new(kind, text).because(cause.clone())
    }
}

/// The caller's side.
enum Outcome {
    Awaited(Option<Waker>),
    /// Nobody waits, but the message is still wanted.
    Detached,
    Ready(Result<()>),
    Taken,
}

struct Slot {
    /// Present while the message is unsent or unanswered.
    publish: Option<Publish>,
    outcome: Outcome,
}

/// A number of messages, and their size.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub messages: usize,
    pub bytes: usize,
}

pub struct Slots {
    slots: Slab<Slot>,
    next_ticket: Ticket,
    /// The method buffers of retired messages, so that a new one needs no allocation.
    spare_methods: Vec<BytesMut>,
    pub(super) timeout: Duration,
    /// The room for one destination, and what all of them have taken.
    pub(super) room: Load,
    pub(super) load: Load,
    pub(super) counters: Counters,
    pub timer: Timer,
    pub wakeups: Wakeups,
    pub losses: Losses,
    /// The deadlines of the messages that were answered since the driver last asked.
    #[cfg(feature = "metrics")]
    pub(super) answered: Vec<Instant>,
}

impl Slots {
    pub fn new(options: &Options) -> Self {
        Self {
            slots: Slab::default(),
            next_ticket: Ticket::default(),
            spare_methods: Vec::new(),
            timeout: options.publish_timeout,
            room: Load { messages: options.max_pending_messages, bytes: options.max_pending_bytes },
            load: Load::default(),
            counters: Counters::default(),
            timer: Timer::default(),
            wakeups: Wakeups::default(),
            losses: Losses::default(),
            #[cfg(feature = "metrics")]
            answered: Vec::new(),
        }
    }

    pub fn counters(&self) -> Counters {
        let Load { messages, bytes } = self.load;
        Counters { unconfirmed: messages as u64, unconfirmed_bytes: bytes as u64, ..self.counters }
    }

    #[cfg(feature = "metrics")]
    pub fn take_confirm_times(&mut self, now: Instant, times: &mut Vec<Duration>) {
        let newest = crate::proto::timer::later(now, self.timeout);
        times.extend(self.answered.drain(..).map(|deadline| newest - deadline));
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub fn next_ticket(&self) -> Ticket {
        self.next_ticket
    }

    /// Whether any result is still open. A message that has timed out may linger unanswered.
    pub fn is_pending(&self) -> bool {
        self.open().next().is_some()
    }

    /// When the oldest message that is pending and has room was made.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.waiting_since_but(|_| false)
    }

    pub(super) fn waiting_since_but(&self, is_excused: impl Fn(usize) -> bool) -> Option<Instant> {
        let waits =
            |it: &&Publish| it.stage != Stage::WaitingForRoom && !is_excused(it.destination);
        self.open().filter(waits).filter_map(|it| it.deadline?.checked_sub(self.timeout)).min()
    }

    fn open(&self) -> impl Iterator<Item = &Publish> {
        self.slots.values().filter(|slot| slot.is_open()).flat_map(|slot| &slot.publish)
    }

    #[inline]
    pub(super) fn insert(
        &mut self,
        destination: usize,
        route: BasicPublish<'_>,
        message: Message,
    ) -> PublishId {
        let mut method = self.spare_methods.pop().unwrap_or_default();
        method.clear();
        route.encode(&mut method);
        let publish = Some(Publish {
            method,
            message,
            ticket: self.next_ticket,
            destination,
            stage: Stage::WaitingForRoom,
            deadline: None,
            was_written: false,
            may_have_arrived: false,
        });
        self.next_ticket.0 += 1;
        PublishId(self.slots.insert(Slot { publish, outcome: Outcome::Awaited(None) }))
    }

    #[inline]
    pub(super) fn get(&self, id: PublishId) -> &Publish {
        self.slots[id.0].publish.as_ref().expect("a listed message is not retired")
    }

    #[inline]
    pub(super) fn get_mut(&mut self, id: PublishId) -> &mut Publish {
        self.slots[id.0].publish.as_mut().expect("a listed message is not retired")
    }

    /// Whether the message is wanted and has no result yet. Only such a message is ever written.
    #[inline]
    pub fn is_open(&self, id: PublishId) -> bool {
        self.slots[id.0].is_open()
    }

    pub(super) fn is_awaited(&self, id: PublishId) -> bool {
        matches!(self.slots[id.0].outcome, Outcome::Awaited(_))
    }

    /// Whether its deadline has passed. If not, the timer will fire by then.
    pub(super) fn is_overdue(&mut self, id: PublishId, now: Instant) -> bool {
        self.get(id).deadline.is_some_and(|deadline| self.timer.is_due(deadline, now))
    }

    #[inline]
    pub(super) fn note_admitted(&mut self, id: PublishId) {
        self.get_mut(id).stage = Stage::Admitted;
        if let Outcome::Awaited(waker) = &mut self.slots[id.0].outcome {
            self.wakeups.add(waker.take());
        }
    }

    /// Gives the result, unless there has been one. An error carries the message.
    #[inline]
    pub(super) fn conclude(&mut self, id: PublishId, result: Result<()>) {
        if !self.is_open(id) {
            return;
        }
        let result = result.map_err(|error| self.note_failure(id, error));
        let outcome = &mut self.slots[id.0].outcome;
        if let Outcome::Awaited(waker) = outcome {
            self.wakeups.add(waker.take());
            *outcome = Outcome::Ready(result);
        } else {
            *outcome = Outcome::Taken;
            result.unwrap_or_else(|error| self.losses.note_publish(&error));
        }
    }

    #[cold]
    fn note_failure(&mut self, id: PublishId, error: Error) -> Error {
        match error.kind() {
            ErrorKind::Nacked => self.counters.nacked += 1,
            ErrorKind::Refused => self.counters.refused += 1,
            ErrorKind::NotSent => self.counters.not_sent += 1,
            ErrorKind::Unknown => self.counters.unknown += 1,
            _ => {}
        }
        error.with_message(self.get(id).message.clone())
    }

    /// Has `close` report the messages that are awaited too, which are about to fail with `cause`.
    pub fn note_given_up(&mut self, cause: &Error) {
        for slot in self.slots.values().filter(|it| matches!(it.outcome, Outcome::Awaited(_))) {
            slot.publish.iter().for_each(|it| self.losses.note_publish(&it.failure(cause)));
        }
    }

    /// Lets go of the broker's side.
    #[inline]
    pub(super) fn retire(&mut self, id: PublishId) {
        let slot = &mut self.slots[id.0];
        self.spare_methods.extend(slot.publish.take().map(|publish| publish.method));
        if matches!(slot.outcome, Outcome::Taken) {
            self.slots.remove(id.0);
        }
    }

    /// Ready once the message has room. An error is its final result.
    pub fn poll_admitted(&mut self, id: PublishId, waker: &Waker) -> Poll<Result<()>> {
        match &self.slots[id.0] {
            Slot { publish: Some(it), .. } if it.stage != Stage::WaitingForRoom => {}
            Slot { outcome: Outcome::Ready(Ok(())), .. } => {}
            Slot { outcome: Outcome::Ready(Err(error)), .. }
                if error.kind() != ErrorKind::NotSent => {}
            _ => return self.poll_result(id, waker),
        }
        Poll::Ready(Ok(()))
    }

    /// Once this is ready, `id` must not be used again.
    #[inline]
    pub fn poll_result(&mut self, id: PublishId, waker: &Waker) -> Poll<Result<()>> {
        if let Outcome::Awaited(slot) = &mut self.slots[id.0].outcome {
            remember(slot, waker);
            return Poll::Pending;
        }
        Poll::Ready(self.take_outcome(id).unwrap_or(Ok(())))
    }

    /// After this, the caller must not use `id` again. Returns the destination of a message that
    /// has to be withdrawn from its backlog.
    pub fn abandon(&mut self, id: PublishId, how: Abandon) -> Option<usize> {
        let publish = self.slots[id.0].publish.as_ref();
        let unsent = publish.filter(|it| it.stage != Stage::Sent).map(|it| it.destination);
        let has_room = publish.is_none_or(|it| it.stage != Stage::WaitingForRoom);
        if how == Abandon::Detach && has_room && self.is_open(id) {
            self.slots[id.0].outcome = Outcome::Detached;
            return None;
        }
        if let (Some(Err(error)), Abandon::Detach) = (self.take_outcome(id), how) {
            self.losses.note_publish(&error);
        }
        unsent
    }

    /// Lets go of the caller's side, and returns the result if there was one.
    #[inline]
    fn take_outcome(&mut self, id: PublishId) -> Option<Result<()>> {
        let slot = &mut self.slots[id.0];
        let outcome = std::mem::replace(&mut slot.outcome, Outcome::Taken);
        if slot.publish.is_none() {
            self.slots.remove(id.0);
        }
        let Outcome::Ready(result) = outcome else { return None };
        Some(result)
    }
}

impl Slot {
    #[inline]
    fn is_open(&self) -> bool {
        matches!(self.outcome, Outcome::Awaited(_) | Outcome::Detached)
    }
}

/// What `close` has to report, because no other call did.
#[derive(Clone, Default)]
pub struct Losses {
    publishes: u64,
    acks: u64,
    first_cause: Option<Error>,
}

impl Losses {
    fn note_publish(&mut self, cause: &Error) {
        self.publishes += 1;
        self.first_cause.get_or_insert_with(|| cause.clone());
    }

    pub fn of_acks(acks: u64, cause: Error) -> Self {
        Self { publishes: 0, acks, first_cause: Some(cause) }
    }

    pub fn add(&mut self, other: Self) {
        self.publishes += other.publishes;
        self.acks += other.acks;
        self.first_cause = self.first_cause.take().or(other.first_cause);
    }

    pub fn report(self) -> Result<()> {
        let Self { publishes, acks, first_cause: Some(cause) } = self else { return Ok(()) };
        let text = format!("gave up on {publishes} publishes and {acks} acks; the first");
        Err(Error::new(cause.kind(), text).because(cause))
    }
}
