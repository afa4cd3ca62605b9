//! What every part of a session may read or add to.

use std::task::Waker;
use std::time::{Duration, Instant};

use super::callers::{CallerId, Callers, Reply};
use super::event::{Counters, Event};
use super::topology::EntityId;
use crate::config::Options;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::{FrameLimit, Outbox};

pub struct Context {
    pub options: Options,
    /// The time that the driver last gave. It stands still while the driver sleeps.
    pub now: Instant,
    pub frame_limit: FrameLimit,
    /// The reason for the broker's alarm.
    pub blocked: Option<String>,
    /// Why there is no connection.
    pub outage: Option<Error>,
    /// Whether `close` was called.
    pub closing: bool,
    /// Answers to the broker's own methods, which go out ahead of other work.
    pub urgent: Outbox,
    pub callers: Callers,
    /// The broker's replies to declarations, for `Recovery` to act on.
    pub build_replies: Vec<(EntityId, Result<Reply>)>,
    pub timer: Timer,
    pub wakeups: Wakeups,
    pub events: Vec<Event>,
    pub counters: Counters,
    pub losses: Losses,
}

impl Context {
    pub fn new(options: Options, now: Instant) -> Self {
        Self {
            frame_limit: FrameLimit::new(options.frame_max),
            options,
            now,
            blocked: None,
            outage: None,
            closing: false,
            urgent: Outbox::default(),
            callers: Callers::default(),
            build_replies: Vec::new(),
            timer: Timer::default(),
            wakeups: Wakeups::default(),
            events: Vec::new(),
            counters: Counters::default(),
            losses: Losses::default(),
        }
    }

    pub fn answer(&mut self, caller: CallerId, result: Result<Reply>) {
        self.callers.answer(caller, result, &mut self.wakeups);
    }

    /// The error for a wait that has lasted `timeout`, naming what held it up.
    pub fn timed_out(&self, timeout: Duration) -> Error {
        let error = |why: &str| Error::new(ErrorKind::Timeout, format!("{timeout:?} passed {why}"));
        match (&self.blocked, &self.outage) {
            (Some(alarm), _) => {
                error(&format!("while the broker was blocked by an alarm: {alarm}"))
            }
            (_, Some(outage)) => error("without a connection").because(outage.clone()),
            _ => error("without an answer from the broker"),
        }
    }
}

/// When the session next looks through everything that has a deadline.
///
/// Only the earliest deadline is kept. Whatever is not due by then registers again, so finishing
/// early costs nothing.
#[derive(Default)]
pub struct Timer(Option<Instant>);

impl Timer {
    #[inline]
    pub fn wake_at(&mut self, deadline: Instant) {
        self.0 = Some(self.0.map_or(deadline, |earliest| earliest.min(deadline)));
    }

    /// Whether `deadline` has come. If not, the session will look again when it does.
    pub fn is_due(&mut self, deadline: Instant, now: Instant) -> bool {
        if deadline > now {
            self.wake_at(deadline);
        }
        deadline <= now
    }

    pub fn next(&self) -> Option<Instant> {
        self.0
    }

    pub fn fires(&mut self, now: Instant) -> bool {
        self.0.take_if(|deadline| *deadline <= now).is_some()
    }

    pub fn postpone_to(&mut self, earliest: Instant) {
        self.0 = self.0.map(|deadline| deadline.max(earliest));
    }
}

/// Tasks to wake once the session's lock is released. One alone needs no allocation.
#[derive(Default)]
pub struct Wakeups {
    last: Option<Waker>,
    earlier: Vec<Waker>,
}

impl Wakeups {
    /// Takes the waker out of `slot`, if it holds one.
    #[inline]
    pub fn add(&mut self, slot: &mut Option<Waker>) {
        match (slot.take(), &self.last) {
            (Some(waker), Some(last)) if last.will_wake(&waker) => {}
            (Some(waker), _) => self.earlier.extend(self.last.replace(waker)),
            (None, _) => {}
        }
    }

    #[inline]
    pub fn take(&mut self) -> Option<Self> {
        self.last.is_some().then(|| std::mem::take(self))
    }

    pub fn wake(self) {
        self.earlier.into_iter().chain(self.last).for_each(Waker::wake);
    }
}

/// Keeps `waker` in `slot`, cloning it only if the task has changed.
#[inline]
pub fn remember(slot: &mut Option<Waker>, waker: &Waker) {
    match slot {
        Some(known) => known.clone_from(waker),
        None => *slot = Some(waker.clone()),
    }
}

/// What `close` has to report, because no other call did.
#[derive(Default)]
pub struct Losses {
    publishes: u64,
    acks: usize,
    first_cause: Option<Error>,
}

impl Losses {
    pub fn publish(&mut self, cause: &Error) {
        self.publishes += 1;
        self.first_cause.get_or_insert_with(|| cause.clone());
    }

    pub fn acks(&mut self, count: usize, cause: &Error) {
        if count > 0 {
            self.acks += count;
            self.first_cause.get_or_insert_with(|| cause.clone());
        }
    }

    pub fn report(&self) -> Result<()> {
        let Some(cause) = &self.first_cause else { return Ok(()) };
        let Self { publishes, acks, .. } = self;
        let text = format!("gave up on {publishes} publishes and {acks} acks; the first");
        Err(Error::new(cause.kind(), text).because(cause.clone()))
    }
}
