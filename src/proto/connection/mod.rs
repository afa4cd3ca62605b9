//! One connection after another: when and where to dial, the handshake, heartbeats and the close.

mod handshake;
mod heartbeat;
mod redial;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};

use self::handshake::Handshake;
pub use self::handshake::{BrokerInfo, Login};
use self::heartbeat::Heartbeat;
use self::redial::{Redial, is_refusal};
use super::caller::Caller;
use super::channel::{Blame, Conditions, Loss, Request, Scope};
use super::event::{Event, Status};
use super::rabbitmq::{HEARTBEATS_UNTIL_DEAD, Version};
use super::timer::{Timer, later};
use crate::config::Options;
use crate::error::{Error, ErrorKind, ReplyCode, Result};
use crate::wire::method::{ConnectionClose, ConnectionCloseOk, ConnectionUpdateSecret};
use crate::wire::{Encode, Frame, FrameKind, FrameLimit, LongStr, Method, Outbox, ShortStr};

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

/// How failures before the first connection are treated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// It is the client's first, so that a wrong URL shows at once.
    FailFast,
    /// The client has been connected, so they are an outage like any other.
    KeepTrying,
}

/// What has become of the connection.
pub enum Change {
    Opened(Arc<BrokerInfo>),
    Lost(Loss),
    /// There will be no other, for this reason.
    Ended(Error),
    Unblocked,
    /// Something that only users need to know.
    Event(Event),
}

enum Phase {
    Unused,
    Waiting(Instant),
    Dialling(Instant),
    Handshaking(Instant, Box<Handshake>),
    Open(Heartbeat),
    /// Our `connection.close` is out.
    Parting,
    /// With the reason that later calls fail for, and whether the close was clean.
    Closed(Error, Result<()>),
}

pub struct Connection {
    pub conditions: Conditions,
    /// Answers to the broker's own methods, which go out ahead of other work.
    pub urgent: Outbox,
    /// The broker of the latest connection.
    pub broker: Option<Arc<BrokerInfo>>,
    /// How many have replaced a lost one.
    pub reconnects: u64,
    options: Options,
    phase: Phase,
    redial: Redial,
    attempt: u64,
    timer: Timer,
    close_deadline: Option<Instant>,
    secret_callers: VecDeque<Caller<()>>,
    changes: VecDeque<Change>,
}

impl Connection {
    /// `addresses` names the brokers, and `seed` varies the pauses between tries.
    pub fn new(options: Options, addresses: Vec<String>, seed: u64, now: Instant) -> Self {
        let reconnects = options.reconnect_tries != Some(0);
        let conditions = Conditions {
            now,
            frame_limit: FrameLimit::new(options.frame_max),
            version: Version::default(),
            dead_after: Duration::ZERO,
            other_brokers: if reconnects { addresses.len() - 1 } else { 0 },
            alarm: None,
            outage: None,
        };
        Self {
            conditions,
            urgent: Outbox::default(),
            broker: None,
            reconnects: 0,
            options,
            phase: Phase::Unused,
            redial: Redial::new(addresses, seed),
            attempt: 0,
            timer: Timer::default(),
            close_deadline: None,
            secret_callers: VecDeque::new(),
            changes: VecDeque::new(),
        }
    }

    #[inline]
    pub fn next_change(&mut self) -> Option<Change> {
        self.changes.pop_front()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timer.next()
    }

    #[inline]
    pub fn wish(&self) -> Wish {
        match self.phase {
            Phase::Unused | Phase::Waiting(_) => Wish::Idle,
            Phase::Closed(..) => Wish::Exit,
            _ => Wish::Socket { attempt: self.attempt, address: self.redial.current() },
        }
    }

    pub fn status(&self) -> Status {
        match (&self.phase, &self.conditions.outage, &self.conditions.alarm) {
            (Phase::Closed(..), ..) => Status::Closed,
            (_, Some(outage), _) if is_refusal(outage) => Status::LoginRefused,
            (_, Some(_), _) => Status::Recovering,
            (.., Some(_)) => Status::Blocked,
            _ => Status::Connected,
        }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open(_))
    }

    /// Whether `close` was called.
    #[inline]
    pub fn is_closing(&self) -> bool {
        self.close_deadline.is_some()
    }

    /// Why there will be no other connection, and whether the close was clean.
    #[inline]
    pub fn end(&self) -> Option<(&Error, &Result<()>)> {
        let Phase::Closed(cause, result) = &self.phase else { return None };
        Some((cause, result))
    }

    /// Returns false if it was started or closed before.
    pub fn start(&mut self, patience: Patience) -> bool {
        let is_unused = matches!(self.phase, Phase::Unused);
        if is_unused {
            if patience == Patience::FailFast {
                self.redial.fail_fast(&self.options, self.conditions.now);
            }
            self.dial();
        }
        is_unused
    }

    /// The socket of this `attempt` is connected.
    pub fn dialled(&mut self, attempt: u64, login: Login) {
        if let (Phase::Dialling(deadline), true) = (&self.phase, attempt == self.attempt) {
            self.urgent = Outbox::default();
            let handshake = Handshake::begin(self.redial.address().into(), login, &mut self.urgent);
            self.phase = Phase::Handshaking(*deadline, Box::new(handshake));
        }
    }

    /// The socket of this `attempt` could not be connected, or has ended.
    pub fn socket_failed(&mut self, attempt: u64, error: Error) {
        let error = match &self.phase {
            _ if !self.is_current(attempt) => return,
            Phase::Handshaking(_, handshake) => {
                let text = format!("{} did not {}", self.redial.address(), handshake.undone());
                Error::new(error.kind(), text).because(error)
            }
            _ => error,
        };
        self.drop_socket(error);
    }

    #[inline]
    pub fn is_current(&self, attempt: u64) -> bool {
        matches!(self.wish(), Wish::Socket { attempt: current, .. } if current == attempt)
    }

    pub fn note_read(&mut self) {
        if let Phase::Open(heartbeat) = &mut self.phase {
            heartbeat.last_read = self.conditions.now;
        }
    }

    pub fn note_written(&mut self) {
        if let Phase::Open(heartbeat) = &mut self.phase {
            heartbeat.last_written = self.conditions.now;
        }
    }

    /// All is back that the last connection had.
    pub fn note_recovered(&mut self) {
        self.redial.recovered();
    }

    /// Recognizes the first bytes of a server that does not speak AMQP 0-9-1.
    pub fn check_greeting(&self, input: &BytesMut) -> Result<()> {
        let Phase::Handshaking(_, handshake) = &self.phase else { return Ok(()) };
        handshake.check_greeting(input)
    }

    /// Takes a frame that is not for an open channel.
    pub fn receive(&mut self, frame: &Frame<bytes::Bytes>) -> Result<()> {
        match (&self.phase, frame.kind, frame.channel) {
            (_, FrameKind::Heartbeat, _) | (Phase::Parting, _, 1..) => Ok(()),
            (_, FrameKind::Method, 0) => self.receive_method(Method::parse(&frame.payload)?),
            (_, kind, _) => Err(Error::protocol(format_args!("a {kind:?} frame out of place"))),
        }
    }

    fn receive_method(&mut self, method: Method<'_>) -> Result<()> {
        match (&mut self.phase, method) {
            (phase, Method::ConnectionClose(close)) => {
                let loss = match phase {
                    Phase::Handshaking(_, handshake) => {
                        Loss::blameless(Scope::Connection, handshake.refusal(close))
                    }
                    _ => Loss::of_connection(close),
                };
                self.lose(loss);
                self.urgent.method(0, &ConnectionCloseOk {});
            }
            (Phase::Handshaking(_, handshake), method) => {
                if let Some(broker) = handshake.receive(method, &self.options, &mut self.urgent)? {
                    self.opened(Arc::new(broker));
                }
            }
            (Phase::Parting, Method::ConnectionCloseOk(_)) => self.abort(Error::client_closed()),
            (_, Method::ConnectionBlocked(blocked)) => {
                let reason = self.conditions.alarm.insert(blocked.reason.to_string());
                self.changes.push_back(Change::Event(Event::Blocked(reason.clone())));
            }
            (_, Method::ConnectionUnblocked(_)) => {
                self.conditions.alarm = None;
                self.changes.push_back(Change::Unblocked);
            }
            (_, Method::ConnectionUpdateSecretOk(_)) => {
                self.secret_callers.pop_front().map(|caller| caller.answer(Ok(())));
            }
            (_, method) => {
                return Err(Error::protocol(format_args!("an unexpected {:?}", method.id())));
            }
        }
        Ok(())
    }

    /// Without a connection there is nobody to tell.
    pub fn update_secret(&mut self, secret: &str, caller: Caller<()>) {
        let (new_secret, reason) = (LongStr(secret.as_bytes()), ShortStr::literal("renewed"));
        let update = Request::new(&ConnectionUpdateSecret { new_secret, reason });
        match update.within(self.conditions.frame_limit) {
            Ok(update) if self.is_open() => {
                self.urgent.encoded_method(0, &update.payload);
                self.secret_callers.push_back(caller);
            }
            result => _ = caller.answer(result.map(drop)),
        }
    }

    /// Starts the clock of the close.
    pub fn begin_close(&mut self) {
        let deadline = later(self.conditions.now, self.options.close_timeout);
        self.timer.wake_at(*self.close_deadline.insert(deadline));
        if matches!(self.phase, Phase::Unused) {
            self.abort(Error::client_closed());
        }
    }

    /// Nothing is left to wait for.
    pub fn finish_close(&mut self) {
        match self.phase {
            Phase::Parting => {}
            Phase::Open(_) => {
                let close =
                    ConnectionClose { reply_code: ReplyCode::SUCCESS.0, ..Default::default() };
                self.urgent.method(0, &close);
                self.phase = Phase::Parting;
            }
            _ => self.abort(Error::client_closed()),
        }
    }

    /// Ends at once, and for good.
    pub fn abort(&mut self, cause: Error) {
        self.end_with(cause, Ok(()));
    }

    /// Gives up the present socket, and goes on with the next broker.
    pub fn drop_socket(&mut self, error: Error) {
        self.lose(Loss::blameless(Scope::Connection, error));
    }

    #[inline]
    pub fn advance(&mut self) {
        if self.timer.fires(self.conditions.now) {
            self.sweep().unwrap_or_else(|error| self.drop_socket(error));
        }
        if self.urgent.remaining() > MAX_URGENT {
            self.drop_socket(Error::protocol("it does not read"));
        }
    }

    fn sweep(&mut self) -> Result<()> {
        let now = self.conditions.now;
        if self.close_deadline.is_some_and(|deadline| self.timer.is_due(deadline, now)) {
            let timeout = self.conditions.timed_out(self.options.close_timeout);
            let unclean = Error::new(ErrorKind::Timeout, "the connection was dropped, not closed");
            let cause = Error::client_closed().because(timeout.clone());
            self.end_with(cause, Err(unclean.because(timeout)));
        }
        let (address, timeout) = (self.redial.address(), self.redial.try_timeout(&self.options));
        let too_slow = |what: &str| {
            Error::new(ErrorKind::Timeout, format!("{address} did not {what} within {timeout:?}"))
        };
        match &self.phase {
            Phase::Waiting(until) if self.timer.is_due(*until, now) => self.dial(),
            Phase::Dialling(deadline) if self.timer.is_due(*deadline, now) => {
                return Err(too_slow("accept a connection (name lookup, TCP and TLS)"));
            }
            Phase::Handshaking(deadline, handshake) if self.timer.is_due(*deadline, now) => {
                return Err(too_slow(handshake.undone()));
            }
            Phase::Open(beat) if beat.is_due(now, &mut self.timer)? && self.urgent.is_empty() => {
                self.urgent.heartbeat();
            }
            _ => {}
        }
        Ok(())
    }

    fn dial(&mut self) {
        let deadline = later(self.conditions.now, self.redial.try_timeout(&self.options));
        self.timer.wake_at(deadline);
        self.attempt += 1;
        self.phase = Phase::Dialling(deadline);
    }

    fn opened(&mut self, broker: Arc<BrokerInfo>) {
        let conditions = &mut self.conditions;
        (conditions.frame_limit, conditions.outage) = (FrameLimit::new(broker.frame_max), None);
        conditions.version = Version::of(&broker.properties);
        conditions.dead_after = broker.heartbeat * HEARTBEATS_UNTIL_DEAD;
        self.phase = Phase::Open(Heartbeat::new(broker.heartbeat, conditions.now, &mut self.timer));
        self.redial.logged_in();
        match self.broker.replace(broker.clone()) {
            Some(_) => self.reconnects += 1,
            None => self.redial.recovered(),
        }
        self.changes.push_back(Change::Opened(broker));
    }

    /// The connection, or the try for one, is over.
    fn lose(&mut self, loss: Loss) {
        let (error, now) = (loss.error.clone(), self.conditions.now);
        self.urgent = Outbox::default();
        (self.conditions.alarm, self.conditions.outage) = (None, Some(error.clone()));
        let next_try = match self.phase {
            Phase::Open(_) => {
                // The next login uses the new secret, unless this is the broker refusing it.
                let is_refused = loss.blames(ConnectionUpdateSecret::ID) == Blame::Named;
                for caller in self.secret_callers.drain(..) {
                    caller.answer(if is_refused { Err(loss.refusal("secret")) } else { Ok(()) });
                }
                self.changes.push_back(Change::Lost(loss));
                self.redial.after_loss(error, &self.options, now)
            }
            Phase::Dialling(_) | Phase::Handshaking(..) => {
                self.changes.push_back(Change::Event(Event::ConnectFailed(error.clone())));
                self.redial.after_failure(error, &self.options, now)
            }
            // All was settled before our close went out.
            Phase::Parting => return self.abort(Error::client_closed()),
            Phase::Unused | Phase::Waiting(_) | Phase::Closed(..) => return,
        };
        match next_try {
            Ok(time) => {
                self.timer.wake_at(time);
                self.phase = Phase::Waiting(time);
            }
            Err(error) if self.broker.is_none() || is_refusal(&error) => self.abort(error),
            Err(error) => {
                let gave_up = Error::new(ErrorKind::Closed, "the client has stopped reconnecting");
                self.abort(gave_up.because(error));
            }
        }
    }

    fn end_with(&mut self, cause: Error, result: Result<()>) {
        if self.end().is_none() {
            self.changes.push_back(Change::Ended(cause.clone()));
            self.phase = Phase::Closed(cause, result);
        }
    }
}
