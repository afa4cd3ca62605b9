//! The one part that knows all the others. It gives each its frames and its turn to write, and
//! passes on what they report.

mod channels;
mod handles;
mod role;

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

use bytes::{Buf, Bytes, BytesMut};

use self::channels::Channels;
use self::role::Role;
use super::caller::Callers;
use super::channel::{Holder, Loss, Numbers, Writer};
use super::connection::{BrokerInfo, Change, Connection, Login, Patience, Wish};
use super::entity::Operation;
use super::event::{Counters, Event, Status};
use super::publisher::Publisher;
use super::timer::earliest;
use super::topology::{Recipient, Registry, Topology};
use super::wakeups::{Wakeups, remember};
use super::{consumer, topology};
use crate::config::Options;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::{Frame, FrameKind, FrameLimit, Outbox};

/// Deliveries that wait while this much is read, twice over, are copied out of their read buffers.
const DETACH_EVERY: usize = 4 << 20;

/// One of a client's two connections, through all its reconnects.
pub struct Session {
    options: Options,
    connection: Connection,
    numbers: Numbers,
    publisher: Publisher,
    topology: Topology,
    channels: Channels,
    callers: Callers,
    /// Whether this is the session that consumes, and so owns the exclusive queues.
    consumes: bool,
    is_recovering: bool,
    read_since_detaching: usize,
    counters: Counters,
    events: Vec<Event>,
    /// Tasks that wait for the first connection, or for the close.
    watchers: Vec<Waker>,
    driver: Option<Waker>,
    wakeups: Wakeups,
}

impl Session {
    /// `addresses` names the brokers, and `seed` varies the pauses between tries.
    pub fn new(
        options: Options,
        addresses: Vec<String>,
        registry: Arc<Registry>,
        seed: u64,
        now: Instant,
    ) -> Self {
        Self {
            connection: Connection::new(options.clone(), addresses, seed, now),
            numbers: Numbers::default(),
            publisher: Publisher::new(&options, now),
            topology: Topology::new(registry),
            channels: Channels::default(),
            callers: Callers::new(options.request_timeout),
            consumes: false,
            is_recovering: false,
            read_since_detaching: 0,
            counters: Counters::default(),
            events: Vec::new(),
            watchers: Vec::new(),
            driver: None,
            wakeups: Wakeups::default(),
            options,
        }
    }

    // Its life.

    /// Starts connecting. Returns false if the session was started or closed before.
    pub fn start(&mut self, patience: Patience, now: Instant) -> bool {
        self.connection.conditions.now = now;
        self.connection.start(patience)
    }

    /// Makes this the session that owns the exclusive queues.
    pub fn take_consuming_role(&mut self) {
        self.consumes = true;
    }

    /// Lets publishes be checked against the limits that the other session has agreed.
    pub fn expect_broker(&mut self, broker: &BrokerInfo) {
        self.connection.conditions.frame_limit = FrameLimit::new(broker.frame_max);
    }

    /// Ready when the first connection has opened, or the session has given up.
    pub fn poll_connected(&mut self, waker: &Waker) -> Poll<Result<Arc<BrokerInfo>>> {
        match (&self.connection.broker, self.connection.end()) {
            (Some(broker), _) => Poll::Ready(Ok(broker.clone())),
            (None, Some((cause, _))) => Poll::Ready(Err(cause.clone())),
            (None, None) => self.watch(waker),
        }
    }

    /// Refuses new work, finishes what there is, and then closes the connection.
    pub fn close(&mut self, now: Instant) {
        if !self.connection.is_closing() {
            self.connection.conditions.now = now;
            self.channels.touch_all(Role::wind_down);
            self.connection.begin_close();
            self.react();
            self.wake_driver();
        }
    }

    pub fn poll_closed(&mut self, waker: &Waker) -> Poll<Result<()>> {
        let Some((_, result)) = self.connection.end() else { return self.watch(waker) };
        let mut losses = self.publisher.slots.losses.clone();
        losses.add(self.channels.losses());
        Poll::Ready(losses.report().and(result.clone()))
    }

    /// Ends everything at once, because the client cannot go on.
    pub fn abort(&mut self, cause: Error) {
        self.connection.abort(cause);
        self.react();
        self.wake_driver();
    }

    /// Why the session has ended, if not by `close`.
    pub fn failure(&self) -> Option<Error> {
        self.connection.end().filter(|_| !self.connection.is_closing()).map(|end| end.0.clone())
    }

    pub fn status(&self) -> Status {
        let own = if self.is_recovering { Status::Recovering } else { Status::Connected };
        self.connection.status().max(own)
    }

    pub fn counters(&self) -> Counters {
        self.counters + self.publisher.slots.counters() + self.channels.counters()
    }

    /// Adds how long each publish that was answered since the last call has waited.
    #[cfg(feature = "metrics")]
    pub fn take_confirm_times(&mut self, now: Instant, times: &mut Vec<std::time::Duration>) {
        self.publisher.slots.take_confirm_times(now, times);
        self.channels.take_confirm_times(now, times);
    }

    /// The broker of the latest connection.
    pub fn broker(&self) -> Option<Arc<BrokerInfo>> {
        self.connection.broker.clone()
    }

    fn watch<T>(&mut self, waker: &Waker) -> Poll<T> {
        if !self.watchers.iter().any(|known| known.will_wake(waker)) {
            self.watchers.push(waker.clone());
        }
        Poll::Pending
    }

    #[inline]
    fn wake_driver(&mut self) {
        self.wakeups.add(self.driver.take());
    }

    // What the driver tells and asks.

    pub fn wish(&self) -> Wish {
        self.connection.wish()
    }

    /// When to call [`advance`](Self::advance) at the latest.
    pub fn deadline(&self) -> Option<Instant> {
        let Self { connection, callers, publisher, topology, channels, .. } = self;
        let (own, calls) = (connection.deadline(), callers.deadline());
        earliest([own, calls, publisher.deadline(), topology.deadline(), channels.deadline()])
    }

    /// Has `driver` woken once, when a handle next gives the session something to do.
    pub fn wake_for_work(&mut self, driver: &Waker) {
        remember(&mut self.driver, driver);
    }

    /// The tasks to wake, which should be done after letting go of the session.
    #[inline]
    pub fn take_wakeups(&mut self) -> Option<Wakeups> {
        self.wakeups.take()
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// The socket of this `attempt` is connected.
    pub fn dialled(&mut self, attempt: u64, login: Login) {
        self.connection.dialled(attempt, login);
    }

    /// The socket of this `attempt` could not be connected, or has ended.
    pub fn socket_failed(&mut self, attempt: u64, error: Error, now: Instant) {
        self.connection.conditions.now = now;
        self.connection.socket_failed(attempt, error);
        self.react();
    }

    /// Takes the whole frames out of `input`, which the socket of this `attempt` has added to.
    pub fn receive(&mut self, attempt: u64, input: &mut BytesMut, now: Instant) {
        self.connection.conditions.now = now;
        if !self.connection.is_current(attempt) {
            return;
        }
        self.connection.note_read();
        self.read_since_detaching += input.len();
        if let Err(error) = self.receive_frames(attempt, input) {
            self.connection.drop_socket(error);
            self.react();
        }
        self.read_since_detaching -= input.len();
        if self.read_since_detaching >= DETACH_EVERY {
            self.read_since_detaching = 0;
            self.channels.detach_old_deliveries();
        }
    }

    #[inline]
    fn receive_frames(&mut self, attempt: u64, input: &mut BytesMut) -> Result<()> {
        self.connection.check_greeting(input)?;
        while let Some(frame) = Frame::take(input)? {
            if frame.channel > 0 && frame.kind != FrameKind::Heartbeat && self.connection.is_open()
            {
                self.receive_on_channel(frame)?;
                continue;
            }
            self.connection.receive(&frame)?;
            self.react();
            if !self.connection.is_current(attempt) {
                break;
            }
        }
        Ok(())
    }

    /// All the way to the inbox is inlined, since moving a frame and then its message through each
    /// call is much of what a small delivery costs.
    #[inline(always)]
    fn receive_on_channel(&mut self, frame: Frame<Bytes>) -> Result<()> {
        let (number, Connection { urgent, conditions, .. }) = (frame.channel, &mut self.connection);
        let never_opened =
            || Error::protocol(format_args!("a frame on the unused channel {number}"));
        let has_closed = match self.numbers.holder(number).ok_or_else(never_opened)? {
            Some(Holder::User(id)) => {
                let role = self.channels.touch(id);
                self.counters.delivered += u64::from(role.receive(frame, urgent, conditions)?);
                role.lifecycle().is_closed()
            }
            Some(Holder::Publisher(place)) => {
                self.publisher.receive(place, frame, urgent, conditions.now)?
            }
            Some(Holder::Topology(place)) => {
                self.topology.receive(place, frame, urgent, conditions.now)?
            }
            None => false,
        };
        if has_closed {
            self.numbers.free(number);
        }
        Ok(())
    }

    /// Acts on the time, and on what was received or asked for since the last call. If `out` is
    /// empty, fills it with the next batch for the socket that was in use when this was called.
    ///
    /// Returns whether there may be more to write once `out` is empty again.
    pub fn advance(&mut self, out: &mut Outbox, now: Instant) -> bool {
        self.connection.conditions.now = now;
        self.connection.advance();
        self.leave_a_kept_socket();
        self.react();
        self.pass_on_reports();
        let is_free = out.is_empty();
        if is_free {
            out.append(&mut self.connection.urgent);
        }
        let has_more = self.advance_parts(is_free.then_some(out));
        if is_free && !out.is_empty() && self.connection.is_open() {
            self.connection.note_written();
            self.counters.writes += 1;
        }
        let has_reports = self.pass_on_reports();
        self.notice_recovery();
        self.continue_closing();
        self.react();
        !is_free || has_more || has_reports || self.connection.urgent.has_remaining()
    }

    fn advance_parts(&mut self, out: Option<&mut Outbox>) -> bool {
        let Self { connection, numbers, publisher, topology, channels, .. } = self;
        let (conditions, was_wanted) = (&connection.conditions, numbers.is_wanted());
        self.callers.advance(conditions.now, |timeout| conditions.timed_out(timeout));
        let mut writer = out.filter(|_| connection.is_open()).map(|out| Writer { out, numbers });
        let mut has_more =
            channels.advance(conditions, writer.as_mut(), |it| topology.holds_entity(it));
        has_more |=
            publisher.advance(conditions, writer.as_mut(), |kind, it| topology.holds(kind, it));
        has_more |= topology.advance(conditions, writer.as_mut());
        self.wakeups.append(&mut channels.wakeups);
        self.wakeups.append(&mut publisher.slots.wakeups);
        has_more || self.numbers.is_wanted() && !was_wanted
    }

    /// Returns whether that has given a part something to do.
    fn pass_on_reports(&mut self) -> bool {
        let mut has_work = false;
        while let Some((id, report)) = self.channels.next_report() {
            has_work = true;
            match report {
                consumer::Report::NeedsRepair(queue) => self.topology.repair(&queue, id),
                consumer::Report::NeedsType(queue) => {
                    self.topology.call(queue, Operation::ProbeType, Recipient::Consumer(id));
                }
                consumer::Report::NeedsAnotherBroker(error) if self.connection.is_open() => {
                    let text = "left the broker for one that has a replica of a stream";
                    self.connection
                        .drop_socket(Error::new(ErrorKind::Connection, text).because(error));
                }
                consumer::Report::Event(event) => self.events.push(event),
                consumer::Report::NeedsAnotherBroker(_) | consumer::Report::LostAcks(..) => {}
            }
        }
        while let Some(report) = self.topology.next_report() {
            has_work = true;
            match report {
                topology::Report::Repaired(id, result) => {
                    if let Some(Role::Consume(consumer)) = self.channels.touch_if_there(id) {
                        consumer.repaired(result, &self.connection.conditions);
                    }
                }
                topology::Report::Typed(id, told) => {
                    if let Some(Role::Consume(consumer)) = self.channels.touch_if_there(id) {
                        consumer.learn_type(told);
                    }
                }
                topology::Report::Event(event) => self.events.push(event),
            }
        }
        self.react();
        has_work
    }

    /// Tells the parts what has become of the connection.
    #[inline]
    fn react(&mut self) {
        while let Some(change) = self.connection.next_change() {
            match change {
                Change::Opened(broker) => self.opened(&broker),
                Change::Lost(loss) => self.lost(&loss),
                Change::Ended(cause) => self.ended(cause),
                Change::Unblocked => {
                    self.events.push(Event::Unblocked);
                    self.channels.touch_all(|_| ());
                }
                Change::Event(event) => {
                    self.is_recovering |= matches!(event, Event::ConnectFailed(_));
                    self.events.push(event);
                }
            }
        }
    }

    fn opened(&mut self, broker: &BrokerInfo) {
        self.counters.reconnects = self.connection.reconnects;
        self.numbers.reset(broker.channel_max);
        self.topology.connected(self.consumes, self.connection.conditions.now);
        self.channels.touch_all(|_| ());
        self.watchers.drain(..).for_each(|waker| self.wakeups.add(Some(waker)));
    }

    fn lost(&mut self, loss: &Loss) {
        let conditions = &self.connection.conditions;
        self.is_recovering = true;
        self.events.push(Event::Disconnected(loss.error.clone()));
        if loss.channel_limit().is_some() {
            self.numbers.note_hidden_limit();
        }
        self.publisher.disconnected(loss);
        self.topology.disconnected(loss, conditions.now);
        self.channels.touch_all(|role| role.disconnected(loss, conditions));
    }

    /// The driver may have gone, so every waiter is woken from here.
    fn ended(&mut self, cause: Error) {
        if self.connection.is_closing() {
            self.publisher.slots.note_given_up(&cause);
        }
        self.publisher.end(&cause);
        self.channels.touch_all(|role| role.fail(&cause, &self.connection.conditions));
        self.advance_parts(None);
        self.callers.fail_all(&cause);
        self.watchers.drain(..).for_each(|waker| self.wakeups.add(Some(waker)));
        match self.connection.broker.is_some() || self.connection.is_closing() {
            true => {
                self.pass_on_reports();
                self.events.push(Event::Closed(cause));
            }
            // Whoever waited for the connection has the error, and the other session tells.
            false => self.events.clear(),
        }
    }

    /// Once a silent queue has made the broker stop reading, only a new socket lets other work pass.
    #[inline]
    fn leave_a_kept_socket(&mut self) {
        let waiting_since = || {
            let plain = |role: &Role| {
                if let Role::Plain(it) = role { it.slots.waiting_since() } else { None }
            };
            earliest(self.channels.roles().map(plain).chain([self.callers.waiting_since()]))
        };
        if self.publisher.keeps_the_socket(&self.connection.conditions, waiting_since) {
            let text = "left the connection, since a queue that does not confirm was holding it up";
            self.connection.drop_socket(Error::new(ErrorKind::Connection, text));
        }
    }

    fn notice_recovery(&mut self) {
        let is_back = |role: &Role| !matches!(role, Role::Consume(it) if !it.is_back());
        if self.is_recovering
            && self.connection.is_open()
            && !self.topology.is_restoring()
            && self.channels.roles().all(is_back)
        {
            self.is_recovering = false;
            self.connection.note_recovered();
            self.events.push(Event::Recovered);
        }
    }

    /// Without a connection, only unconfirmed messages are worth getting a new one for.
    fn continue_closing(&mut self) {
        let is_settled = || self.topology.is_idle() && self.channels.roles().all(Role::is_settled);
        if self.connection.is_closing()
            && !self.publisher.slots.is_pending()
            && (!self.connection.is_open() || is_settled())
        {
            self.connection.finish_close();
        }
    }
}
