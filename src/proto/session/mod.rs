//! One connection after another, as the driver sees them.

mod handles;
mod lifecycle;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};

use super::callers::{CallerId, Reply};
use super::context::{Context, Wakeups, remember};
use super::event::Event;
use super::handshake::{BrokerInfo, Handshake, Login};
use super::heartbeat::Heartbeat;
use super::lane::Lane;
use super::lanes::{Gate, Lanes};
use super::loss::{Loss, Scope};
use super::recovery::Recovery;
use super::redial::Redial;
use super::topology::Topology;
use crate::config::Options;
use crate::error::{Error, Result};
use crate::wire::method::ConnectionCloseOk;
use crate::wire::{Encode, Frame, FrameKind, Method, Outbox};

/// A sweep looks at everything with a deadline, so a run of deadlines is taken in steps of this.
const SWEEP_GAP: Duration = Duration::from_millis(10);

/// More unwritten answers than this can only come from a peer that asks without ever reading.
const MAX_URGENT: usize = 4 << 20;

/// What the session wants of its driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wish {
    /// No socket, for now.
    Idle,
    /// A socket to the address with this index. Each try has a number of its own.
    Socket { attempt: u64, address: usize },
    /// No socket, for good.
    Exit,
}

/// How a session treats failures before its first connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// It is the client's first, so that a wrong URL shows at once.
    FailFast,
    /// The client has been connected, so they are an outage like any other.
    KeepTrying,
}

enum Phase {
    Unused,
    Waiting(Instant),
    Dialling(Instant),
    Handshaking(Instant, Box<Handshake>),
    Open(Heartbeat),
    /// Our `connection.close` is out.
    Parting,
    /// With the reason that later calls fail for, and what `close` returns.
    Closed(Error, Result<()>),
}

/// One of a client's two connections, through all its reconnects.
pub struct Session {
    phase: Phase,
    cx: Context,
    lanes: Lanes,
    recovery: Recovery,
    redial: Redial,
    attempt: u64,
    broker: Option<Arc<BrokerInfo>>,
    /// Whether this is the session that consumes, and so owns the exclusive queues.
    consumes: bool,
    is_recovering: bool,
    close_deadline: Option<Instant>,
    secret_callers: VecDeque<CallerId>,
    /// Tasks that wait for the first connection, or for the close.
    watchers: Vec<Waker>,
    driver: Option<Waker>,
}

impl Session {
    /// `addresses` names the brokers, and `seed` varies the pauses between tries.
    pub fn new(
        options: Options,
        addresses: Vec<String>,
        topology: Arc<Topology>,
        seed: u64,
        now: Instant,
    ) -> Self {
        Self {
            phase: Phase::Unused,
            cx: Context::new(options, now),
            lanes: Lanes::new(),
            recovery: Recovery::new(topology),
            redial: Redial::new(addresses, seed),
            attempt: 0,
            broker: None,
            consumes: false,
            is_recovering: false,
            close_deadline: None,
            secret_callers: VecDeque::new(),
            watchers: Vec::new(),
            driver: None,
        }
    }

    pub fn wish(&self) -> Wish {
        match self.phase {
            Phase::Unused | Phase::Waiting(_) => Wish::Idle,
            Phase::Closed(..) => Wish::Exit,
            _ => Wish::Socket { attempt: self.attempt, address: self.redial.current() },
        }
    }

    /// When to call [`advance`](Self::advance) at the latest.
    pub fn deadline(&self) -> Option<Instant> {
        self.cx.timer.next()
    }

    /// Has `driver` woken once, when a handle next gives the session something to do.
    pub fn wake_for_work(&mut self, driver: &Waker) {
        remember(&mut self.driver, driver);
    }

    /// The tasks to wake, which should be done after letting go of the session.
    #[inline]
    pub fn take_wakeups(&mut self) -> Option<Wakeups> {
        self.cx.wakeups.take()
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.cx.events)
    }

    /// The socket of this `attempt` is connected.
    pub fn dialled(&mut self, attempt: u64, login: Login) {
        if let (Phase::Dialling(deadline), true) = (&self.phase, attempt == self.attempt) {
            let handshake = Handshake::begin(self.redial.address().into(), login, &mut self.cx);
            self.phase = Phase::Handshaking(*deadline, Box::new(handshake));
        }
    }

    /// The socket of this `attempt` could not be connected, or has ended.
    pub fn socket_failed(&mut self, attempt: u64, error: Error, now: Instant) {
        self.cx.now = now;
        let error = match &self.phase {
            _ if !self.is_current(attempt) => return,
            Phase::Handshaking(_, handshake) => {
                let text = format!("{} did not {}", self.redial.address(), handshake.undone());
                Error::new(error.kind(), text).because(error)
            }
            _ => error,
        };
        self.lose(Loss::blameless(Scope::Connection, error));
    }

    /// Takes the whole frames out of `input`, which the socket of this `attempt` has added to.
    pub fn receive(&mut self, attempt: u64, input: &mut BytesMut, now: Instant) {
        self.cx.now = now;
        if let (Phase::Open(heartbeat), true) = (&mut self.phase, attempt == self.attempt) {
            heartbeat.last_read = now;
        }
        while self.is_current(attempt) {
            match self.receive_one(input) {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => self.lose(Loss::blameless(Scope::Connection, error)),
            }
        }
    }

    #[inline]
    fn is_current(&self, attempt: u64) -> bool {
        matches!(self.wish(), Wish::Socket { attempt: current, .. } if current == attempt)
    }

    /// Returns whether there was a frame.
    #[inline]
    fn receive_one(&mut self, input: &mut BytesMut) -> Result<bool> {
        if let Phase::Handshaking(_, handshake) = &self.phase {
            handshake.check_greeting(input)?;
        }
        let Some(frame) = Frame::take(input)? else { return Ok(false) };
        match (&self.phase, frame.kind, frame.channel) {
            (_, FrameKind::Heartbeat, _) | (Phase::Parting, _, 1..) => {}
            (Phase::Open(_), _, 1..) => self.lanes.receive(frame, &mut self.cx)?,
            (_, FrameKind::Method, 0) => self.receive_connection_method(&frame.payload)?,
            (_, kind, _) => {
                return Err(Error::protocol(format_args!("a {kind:?} frame out of place")));
            }
        }
        Ok(true)
    }

    fn receive_connection_method(&mut self, payload: &Bytes) -> Result<()> {
        match (&mut self.phase, Method::parse(payload)?) {
            (phase, Method::ConnectionClose(close)) => {
                let loss = match phase {
                    Phase::Handshaking(_, handshake) => {
                        Loss::blameless(Scope::Connection, handshake.refusal(close))
                    }
                    _ => Loss::of_connection(close),
                };
                self.lose(loss);
                self.cx.urgent.method(0, &ConnectionCloseOk {});
            }
            (Phase::Handshaking(_, handshake), method) => {
                if let Some(broker) = handshake.receive(method, &mut self.cx)? {
                    self.opened(broker);
                }
            }
            (Phase::Parting, Method::ConnectionCloseOk(_)) => self.finish_closing(None),
            (_, Method::ConnectionBlocked(blocked)) => {
                let reason = blocked.reason.to_string();
                self.cx.events.push(Event::Blocked(reason.clone()));
                self.cx.blocked = Some(reason);
            }
            (_, Method::ConnectionUnblocked(_)) => {
                self.cx.events.push(Event::Unblocked);
                self.cx.blocked = None;
                self.lanes.each(|_, _| ());
            }
            (_, Method::ConnectionUpdateSecretOk(_)) => {
                if let Some(caller) = self.secret_callers.pop_front() {
                    self.cx.answer(caller, Ok(Reply::Done));
                }
            }
            (_, method) => {
                return Err(Error::protocol(format_args!("an unexpected {:?}", method.id())));
            }
        }
        Ok(())
    }

    /// Acts on the time, and on what was received or asked for since the last call. If `out` is
    /// empty, fills it with the next batch for the socket that was in use when this was called.
    ///
    /// Returns whether there is more to write once `out` is empty again.
    pub fn advance(&mut self, out: &mut Outbox, now: Instant) -> bool {
        self.cx.now = now;
        self.recovery.take_replies(&mut self.lanes, &mut self.cx);
        if self.cx.timer.fires(now) {
            self.sweep();
        }
        if self.cx.urgent.remaining() > MAX_URGENT {
            self.lose(Loss::blameless(Scope::Connection, Error::protocol("it does not read")));
        }
        let is_free = out.is_empty();
        if is_free {
            out.append(&mut self.cx.urgent);
        }
        let gate = match self.phase {
            Phase::Open(_) if self.recovery.holds_lanes() => Gate::BuildingOnly,
            Phase::Open(_) => Gate::Open,
            _ => Gate::Shut,
        };
        let has_more = self.lanes.stage(gate, is_free.then_some(out), &mut self.cx);
        if let (Phase::Open(heartbeat), true) = (&mut self.phase, is_free && !out.is_empty()) {
            heartbeat.last_written = now;
            self.cx.counters.writes += 1;
        }
        self.notice_recovery();
        self.continue_closing();
        has_more || !self.cx.urgent.is_empty() || !self.cx.build_replies.is_empty()
    }

    /// Acts on every deadline that has passed, and registers the others again.
    fn sweep(&mut self) {
        let cx = &mut self.cx;
        for caller in cx.callers.overdue(cx.now, &mut cx.timer) {
            cx.answer(caller, Err(cx.timed_out(cx.options.request_timeout)));
        }
        let mut repairs = Vec::new();
        self.lanes.each(|id, lane| {
            lane.sweep(cx);
            repairs.extend(lane.due_repair(cx).map(|entity| (id, entity)));
        });
        for (lane, entity) in repairs {
            self.recovery.repair(&entity, lane, &mut self.lanes, cx);
        }
        self.recovery.sweep(&mut self.lanes, cx);
        self.sweep_phase();
        self.cx.timer.postpone_to(self.cx.now + SWEEP_GAP);
    }

    fn notice_recovery(&mut self) {
        if self.is_recovering
            && matches!(self.phase, Phase::Open(_))
            && !self.recovery.holds_lanes()
            && !self.recovery.is_restoring()
            && self.lanes.all(Lane::consumers_are_back)
        {
            self.is_recovering = false;
            self.redial.recovered();
            self.cx.events.push(Event::Recovered);
        }
    }

    #[inline]
    fn wake_driver(&mut self) {
        self.cx.wakeups.add(&mut self.driver);
    }
}
