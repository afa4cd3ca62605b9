//! A session's way from its first try, through losses, to its close.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

use super::{Patience, Phase, Session};
use crate::error::{Error, ErrorKind, ReplyCode, Result};
use crate::proto::callers::Reply;
use crate::proto::event::Event;
use crate::proto::handshake::BrokerInfo;
use crate::proto::heartbeat::Heartbeat;
use crate::proto::lane::Lane;
use crate::proto::later;
use crate::proto::loss::{Blame, Loss, Scope};
use crate::wire::method::{ConnectionClose, ConnectionUpdateSecret};
use crate::wire::{FrameLimit, Outbox};

impl Session {
    /// Starts connecting. Returns false if the session was started or closed before.
    pub fn start(&mut self, patience: Patience, now: Instant) -> bool {
        if !matches!(self.phase, Phase::Unused) {
            return false;
        }
        self.cx.now = now;
        if patience == Patience::FailFast {
            self.redial.fail_fast(&self.cx.options, now);
        }
        self.dial();
        true
    }

    /// Lets publishes be checked against the limits that the other session has agreed.
    pub fn expect_broker(&mut self, broker: &BrokerInfo) {
        self.cx.frame_limit = FrameLimit::new(broker.frame_max);
    }

    /// Ready when the first connection has opened, or the session has given up.
    pub fn poll_connected(&mut self, waker: &Waker) -> Poll<Result<Arc<BrokerInfo>>> {
        match (&self.broker, &self.phase) {
            (Some(broker), _) => Poll::Ready(Ok(broker.clone())),
            (None, Phase::Closed(cause, _)) => Poll::Ready(Err(cause.clone())),
            _ => self.watch(waker),
        }
    }

    /// Refuses new work, finishes what there is, and then closes the connection.
    pub fn close(&mut self, now: Instant) {
        if std::mem::replace(&mut self.cx.closing, true) {
            return;
        }
        self.cx.now = now;
        let deadline = later(now, self.cx.options.close_timeout);
        self.cx.timer.wake_at(*self.close_deadline.insert(deadline));
        self.lanes.each(|_, lane| lane.wind_down(None, &mut self.cx));
        if matches!(self.phase, Phase::Unused) {
            self.finish_closing(None);
        }
        self.wake_driver();
    }

    pub fn poll_closed(&mut self, waker: &Waker) -> Poll<Result<()>> {
        match &self.phase {
            Phase::Closed(_, result) => Poll::Ready(self.cx.losses.report().and(result.clone())),
            _ => self.watch(waker),
        }
    }

    /// Ends everything at once, because the client cannot go on.
    pub fn abort(&mut self, cause: Error) {
        if !matches!(self.phase, Phase::Closed(..)) {
            self.end(cause, Ok(()));
            self.wake_driver();
        }
    }

    /// Why the session has ended, if not by `close`.
    pub fn failure(&self) -> Option<Error> {
        self.check_open().err().filter(|_| !self.cx.closing)
    }

    fn watch<T>(&mut self, waker: &Waker) -> Poll<T> {
        if !self.watchers.iter().any(|known| known.will_wake(waker)) {
            self.watchers.push(waker.clone());
        }
        Poll::Pending
    }

    fn wake_watchers(&mut self) {
        self.watchers.drain(..).for_each(|waker| self.cx.wakeups.add(&mut Some(waker)));
    }

    fn dial(&mut self) {
        let deadline = later(self.cx.now, self.redial.try_timeout(&self.cx.options));
        self.cx.timer.wake_at(deadline);
        self.attempt += 1;
        self.phase = Phase::Dialling(deadline);
    }

    pub(super) fn opened(&mut self, broker: BrokerInfo) {
        let cx = &mut self.cx;
        (cx.frame_limit, cx.outage) = (FrameLimit::new(broker.frame_max), None);
        self.phase = Phase::Open(Heartbeat::new(broker.heartbeat, cx));
        self.lanes.connected(broker.channel_max);
        self.recovery.connected(self.consumes, &mut self.lanes, cx);
        self.redial.logged_in();
        match self.broker.replace(Arc::new(broker)) {
            Some(_) => cx.counters.reconnects += 1,
            None => self.redial.recovered(),
        }
        self.wake_watchers();
    }

    /// The connection, or the try for one, is over.
    pub(super) fn lose(&mut self, loss: Loss) {
        let (error, cx) = (loss.error.clone(), &mut self.cx);
        (cx.urgent, cx.blocked, cx.outage) = (Outbox::default(), None, Some(error.clone()));
        let next_try = match self.phase {
            Phase::Open(_) => {
                cx.events.push(Event::Disconnected(error.clone()));
                self.lanes.disconnected(&loss, cx);
                self.recovery.disconnected(&mut self.lanes, cx);
                // The next login uses the new secret, unless this is the broker refusing it.
                let refused = loss.blames(ConnectionUpdateSecret::ID) == Blame::Named;
                for caller in self.secret_callers.drain(..) {
                    cx.answer(
                        caller,
                        if refused { Err(loss.refusal("secret")) } else { Ok(Reply::Done) },
                    );
                }
                self.redial.after_loss(error, &cx.options, cx.now)
            }
            Phase::Dialling(_) | Phase::Handshaking(..) => {
                cx.events.push(Event::ConnectFailed(error.clone()));
                self.redial.after_failure(error, &cx.options, cx.now)
            }
            // All was settled before our close went out.
            Phase::Parting => return self.finish_closing(None),
            Phase::Unused | Phase::Waiting(_) | Phase::Closed(..) => return,
        };
        match next_try {
            Ok(time) => {
                cx.timer.wake_at(time);
                (self.phase, self.is_recovering) = (Phase::Waiting(time), true);
            }
            Err(error) if self.broker.is_none() => {
                self.end(error, Ok(()));
                // Whoever waited for the connection has the error, and the other session tells.
                self.cx.events.clear();
            }
            Err(error) => {
                let gave_up = Error::new(ErrorKind::Closed, "the client has stopped reconnecting");
                let is_refusal =
                    matches!(error.kind(), ErrorKind::Authentication | ErrorKind::VirtualHost);
                self.end(if is_refusal { error } else { gave_up.because(error) }, Ok(()));
            }
        }
    }

    pub(super) fn sweep_phase(&mut self) {
        let cx = &mut self.cx;
        if self.close_deadline.is_some_and(|deadline| cx.timer.is_due(deadline, cx.now)) {
            let timeout = cx.timed_out(cx.options.close_timeout);
            return self.finish_closing(Some(timeout));
        }
        let (address, timeout) = (self.redial.address(), self.redial.try_timeout(&cx.options));
        let too_slow = |what: &str| {
            Error::new(ErrorKind::Timeout, format!("{address} did not {what} within {timeout:?}"))
        };
        let failure = match &mut self.phase {
            Phase::Waiting(until) if cx.timer.is_due(*until, cx.now) => return self.dial(),
            Phase::Dialling(deadline) if cx.timer.is_due(*deadline, cx.now) => {
                Err(too_slow("accept a connection (name lookup, TCP and TLS)"))
            }
            Phase::Handshaking(deadline, handshake) if cx.timer.is_due(*deadline, cx.now) => {
                Err(too_slow(handshake.undone()))
            }
            Phase::Open(heartbeat) => heartbeat.sweep(cx),
            _ => Ok(()),
        };
        failure.unwrap_or_else(|error| self.lose(Loss::blameless(Scope::Connection, error)));
    }

    /// Without a connection, only unconfirmed messages are worth getting a new one for.
    pub(super) fn continue_closing(&mut self) {
        match self.phase {
            _ if !self.cx.closing => {}
            Phase::Parting | Phase::Closed(..) => {}
            Phase::Open(_) if self.lanes.all(Lane::is_settled) => {
                let close =
                    ConnectionClose { reply_code: ReplyCode::SUCCESS.0, ..Default::default() };
                self.cx.urgent.method(0, &close);
                self.phase = Phase::Parting;
            }
            Phase::Open(_) => {}
            _ if self.lanes.all(|lane| !lane.publishes.is_pending()) => self.finish_closing(None),
            _ => {}
        }
    }

    pub(super) fn finish_closing(&mut self, timeout: Option<Error>) {
        match timeout {
            None => self.end(Error::client_closed(), Ok(())),
            Some(timeout) => {
                let unclean =
                    Error::new(ErrorKind::Timeout, "the connection was dropped, not closed");
                self.end(
                    Error::client_closed().because(timeout.clone()),
                    Err(unclean.because(timeout)),
                );
            }
        }
    }

    fn end(&mut self, cause: Error, result: Result<()>) {
        let (loss, cx) = (Loss::blameless(Scope::Connection, cause.clone()), &mut self.cx);
        self.lanes.end(&loss, cx);
        cx.callers.fail_all(&cause, &mut cx.wakeups);
        cx.events.push(Event::Closed(cause.clone()));
        self.close_deadline = None;
        self.phase = Phase::Closed(cause, result);
        self.wake_watchers();
    }
}
