//! The driver, the network and the clock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use leveret::internals::*;
use leveret::{Backoff, Credentials, Error, ErrorKind};

use crate::app::{App, TIMEOUT};
use crate::broker::Broker;
use crate::script::{Mishap, Step};
use crate::waiter::Waiter;

pub struct World {
    pub app: App,
    pub broker: Broker,
    driver: Waiter,
    has_more: bool,
    socket: Option<Socket>,
    /// Cuts to come: after how many more bytes, and whether the connection lingers.
    pub cuts: Vec<(usize, bool)>,
}

#[derive(Default)]
struct Socket {
    attempt: u64,
    input: BytesMut,
    output: Outbox,
}

impl World {
    /// A connected client that has declared its exchange.
    pub fn new(resend: bool, has_few_channels: bool) -> Self {
        let options = Options {
            resend,
            channel_max: if has_few_channels { 7 } else { 0 },
            heartbeat: 1,
            request_timeout: TIMEOUT,
            publish_timeout: TIMEOUT,
            reconnect_backoff: Backoff::new(Duration::from_millis(2), Duration::from_millis(200)),
            max_pending_messages: 8,
            max_pending_bytes: 12_000,
            ..Options::default()
        };
        let (registry, now) = (Arc::<Registry>::default(), Instant::now());
        let mut session = Session::new(options, vec!["model".into()], registry.clone(), 0, now);
        session.take_consuming_role();
        session.start(Patience::FailFast, now);
        let most_channels = if has_few_channels { 3 } else { usize::MAX };
        let (app, mut declaring) = App::new(session, registry, most_channels, now);
        let (broker, driver) = (Broker::new(now), Waiter::new());
        let mut world =
            Self { app, broker, driver, has_more: false, socket: None, cuts: Vec::new() };
        world.play(Step::Flow(10));
        let declared = Waiter::new().poll_reply(&mut declaring);
        declared.expect("an answer").expect("an exchange");
        world
    }

    pub fn play(&mut self, step: Step) {
        match step {
            Step::App(act) => _ = self.app.act(act),
            Step::Broker(mishap) => {
                if let Mishap::Restart = mishap {
                    self.cut(false);
                }
                self.broker.suffer(mishap);
            }
            Step::Write(count) => self.write(count),
            Step::Read(count) => self.read(count),
            Step::Rebind(route) => self.broker.rebind_twins(route),
            Step::Confirm(which, multiple) => self.broker.confirm(which, multiple),
            Step::Flow(rounds) => (0..rounds).for_each(|_| self.flow()),
            Step::Wait(millis) => self.pass(millis, true),
            Step::Freeze(millis) => self.pass(millis, false),
            Step::Cut { after: 0, lingers } => self.cut(lingers),
            Step::Cut { after, lingers } => self.cuts.push((after, lingers)),
        }
        self.wake();
        self.app.poll();
    }

    fn flow(&mut self) {
        self.write(usize::MAX);
        self.read(usize::MAX);
    }

    /// Lets time pass, stopping at each of the session's deadlines.
    fn pass(&mut self, millis: u64, is_flowing: bool) {
        let end = self.app.now + Duration::from_millis(millis);
        loop {
            self.drive(false);
            if is_flowing {
                self.broker.advance(self.app.now);
                self.broker.confirm_all();
                (0..4).for_each(|_| self.flow());
            }
            self.app.poll();
            if self.app.now == end {
                return;
            }
            let step = self.app.now + Duration::from_millis(if is_flowing { 100 } else { millis });
            let next = self.app.session.deadline().map_or(step, |deadline| deadline.min(step));
            self.app.now = next.clamp(self.app.now, end);
        }
    }

    fn write(&mut self, count: usize) {
        self.drive(false);
        let Some(waiting) = self.socket.as_ref().map(|socket| socket.output.remaining()) else {
            return;
        };
        let (count, cut) = self.carry(count.min(waiting));
        let bytes = self.socket.as_mut().unwrap().output.copy_to_bytes(count);
        self.broker.receive(&bytes);
        cut.into_iter().for_each(|lingers| self.cut(lingers));
        self.drive(false);
    }

    fn read(&mut self, count: usize) {
        let (count, cut) = self.carry(count.min(self.broker.output.remaining()));
        if let Some(socket) = self.socket.as_mut().filter(|_| count > 0) {
            socket.input.extend_from_slice(&self.broker.output.copy_to_bytes(count));
            self.app.session.receive(socket.attempt, &mut socket.input, self.app.now);
            self.drive(true);
        }
        cut.into_iter().for_each(|lingers| self.cut(lingers));
    }

    /// How many of `count` bytes get through, and the cut that follows them.
    fn carry(&mut self, count: usize) -> (usize, Option<bool>) {
        let Some((after, _)) = self.cuts.last_mut() else { return (count, None) };
        let count = count.min(*after);
        *after -= count;
        (count, self.cuts.pop_if(|(after, _)| *after == 0).map(|(_, lingers)| lingers))
    }

    fn cut(&mut self, lingers: bool) {
        if let Some(socket) = self.hang_up(lingers) {
            self.app.session.socket_failed(
                socket.attempt,
                Error::new(ErrorKind::Connection, "cut"),
                self.app.now,
            );
            self.drive(true);
        }
    }

    fn hang_up(&mut self, lingers: bool) -> Option<Socket> {
        self.broker.hang_up(lingers);
        self.app.channels_opened = self.broker.record.channels_opened;
        self.socket.take()
    }

    /// Does what the real driver does, and only when that would be running.
    fn drive(&mut self, has_news: bool) {
        self.wake();
        let is_due = self.app.session.deadline().is_some_and(|deadline| deadline <= self.app.now);
        let can_write = self.socket.as_ref().is_none_or(|socket| socket.output.is_empty());
        if !(self.driver.was_woken() || has_news || is_due || self.has_more && can_write) {
            return;
        }
        let nowhere = &mut Outbox::default();
        let output = self.socket.as_mut().map_or(nowhere, |socket| &mut socket.output);
        self.has_more = self.app.session.advance(output, self.app.now);
        self.app.channels_opened += if can_write { count_channel_opens(output) } else { 0 };
        self.app.session.wake_for_work(&self.driver.waker());
        self.app.session.take_events();
        self.wake();
        match self.app.session.wish() {
            Wish::Socket { attempt, .. }
                if self.socket.as_ref().is_some_and(|it| it.attempt == attempt) => {}
            Wish::Socket { attempt, .. } => {
                self.hang_up(true);
                self.broker.accept();
                self.socket = Some(Socket { attempt, ..Socket::default() });
                let login =
                    Login { credentials: Credentials::default(), vhost: "/".into(), tls: false };
                self.app.session.dialled(attempt, login);
                self.drive(true);
            }
            Wish::Idle | Wish::Exit => _ = self.hang_up(true),
        }
    }

    fn wake(&mut self) {
        self.app.session.take_wakeups().into_iter().for_each(|wakeups| wakeups.wake());
    }
}

fn count_channel_opens(batch: &Outbox) -> u64 {
    let mut slices = [std::io::IoSlice::new(&[]); 64];
    let count = batch.chunks_vectored(&mut slices);
    let bytes: Vec<u8> = slices[..count].iter().flat_map(|slice| slice.iter().copied()).collect();
    let mut rest = bytes.strip_prefix(PROTOCOL_HEADER).unwrap_or(&bytes);
    let mut opens = 0;
    while let Some((after, frame)) = Frame::parse(rest).unwrap() {
        let is_open = matches!(Method::parse(frame.payload), Ok(Method::ChannelOpen(_)));
        opens += u64::from(frame.kind == FrameKind::Method && is_open);
        rest = after;
    }
    opens
}
