//! A model of RabbitMQ. Where the real one would punish the client, this panics.

mod channel;
mod store;

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BytesMut};
use leveret::ShortStr;
use leveret::internals::method::*;
use leveret::internals::{Frame, FrameKind, LongStr, Method, Outbox, PROTOCOL_HEADER, raw};

use self::channel::Channel;
pub use self::store::{FANOUT, FULL, SINK, STALLED, Store, TWINS};
use crate::script::{Mishap, among};

pub const FRAME_MAX: u32 = 4096;
pub const MAX_BODY: usize = 10_000;

/// What the broker has seen and done, to compare with what the application was told.
#[derive(Default)]
pub struct Record {
    /// For each message number, the serial numbers of the channels that it arrived on.
    pub arrivals: BTreeMap<u64, Vec<u64>>,
    pub routed_and_confirmed: BTreeSet<u64>,
    /// How many twins were routed and confirmed.
    pub twins_stored: usize,
    /// By destination, the number of the newest message that has arrived.
    newest: BTreeMap<(String, String), u64>,
    pub returned: BTreeSet<u64>,
    /// Serial numbers of deliveries.
    pub acked: BTreeSet<u64>,
    /// Deliveries taken back by a fault, whose acks may have been on their way.
    pub revoked: BTreeSet<u64>,
    /// Queues that an operator has deleted.
    pub deleted: BTreeSet<String>,
    pub channels_opened: u64,
    deliveries: u64,
}

#[derive(Default)]
pub struct Broker {
    pub store: Store,
    pub record: Record,
    pub alarm: bool,
    connection: Option<Connection>,
    connections: u64,
    /// Bytes on their way to the client.
    pub output: Outbox,
}

#[derive(Default)]
struct Connection {
    input: BytesMut,
    is_greeted: bool,
    is_open: bool,
    is_closing: bool,
    is_blocked: bool,
    channels: BTreeMap<u16, Channel>,
}

/// What a channel may touch.
struct Scope<'a> {
    store: &'a mut Store,
    record: &'a mut Record,
    out: &'a mut Outbox,
    connection: u64,
}

impl Broker {
    pub fn accept(&mut self) {
        self.connections += 1;
        self.connection = Some(Connection::default());
    }

    pub fn hang_up(&mut self, lingers: bool) {
        self.each_channel(|channel, scope| channel.requeue_all(true, scope));
        self.connection = None;
        self.output = Outbox::default();
        if !lingers {
            self.store.reap(None);
        }
    }

    pub fn receive(&mut self, bytes: &[u8]) {
        self.connection.iter_mut().for_each(|connection| connection.input.extend_from_slice(bytes));
        while let Some(connection) = self.connection.as_mut().filter(|it| !it.is_blocked) {
            if !connection.is_greeted {
                let Some(header) = connection.input.get(..PROTOCOL_HEADER.len()) else { return };
                assert_eq!(header, PROTOCOL_HEADER);
                connection.input.advance(PROTOCOL_HEADER.len());
                connection.is_greeted = true;
                self.output.method(
                    0,
                    &ConnectionStart { mechanisms: LongStr(b"PLAIN"), ..Default::default() },
                );
            }
            let Some(frame) = Frame::take(&mut connection.input).unwrap() else { break };
            assert!(frame.payload.len() + 8 <= FRAME_MAX as usize, "a frame over frame_max");
            if self.alarm && frame.kind == FrameKind::Header {
                connection.is_blocked = true;
                self.output.method(0, &ConnectionBlocked { reason: text("low on memory") });
            }
            self.receive_frame(&frame);
        }
        self.deliver();
    }

    fn receive_frame(&mut self, frame: &Frame<bytes::Bytes>) {
        let Some((connection, mut scope)) = self.parts() else { return };
        let method =
            (frame.kind == FrameKind::Method).then(|| Method::parse(&frame.payload).unwrap());
        match (frame.channel, method) {
            (0, Some(Method::ConnectionClose(_))) => {
                scope.out.method(0, &ConnectionCloseOk {});
                let channels = std::mem::take(&mut connection.channels);
                channels.into_values().for_each(|mut it| it.requeue_all(false, &mut scope));
            }
            _ if connection.is_closing || frame.kind == FrameKind::Heartbeat => {}
            (0, Some(Method::ConnectionStartOk(_))) => {
                scope.out.method(
                    0,
                    &ConnectionTune { channel_max: 0, frame_max: FRAME_MAX, heartbeat: 60 },
                );
            }
            (0, Some(Method::ConnectionTuneOk(_))) => {}
            (0, Some(Method::ConnectionOpen(_))) => {
                connection.is_open = true;
                scope.out.method(0, &ConnectionOpenOk::default());
            }
            (number @ 1.., Some(Method::ChannelOpen(_))) => {
                scope.record.channels_opened += 1;
                let old = connection
                    .channels
                    .insert(number, Channel::new(number, scope.record.channels_opened));
                assert!(connection.is_open && old.is_none(), "channel {number} opened out of turn");
                scope.out.method(number, &ChannelOpenOk::default());
            }
            (number, _) => {
                let channel =
                    connection.channels.get_mut(&number).expect("a frame on a closed channel");
                if !channel.receive(frame, method, &mut scope) {
                    connection.channels.remove(&number);
                }
            }
        }
    }

    pub fn deliver(&mut self) {
        self.each_channel(Channel::deliver);
    }

    pub fn confirm(&mut self, which: usize, multiple: bool) {
        self.each_channel(|channel, scope| channel.confirm(which, multiple, scope));
    }

    pub fn confirm_all(&mut self) {
        self.each_channel(Channel::confirm_all);
    }

    pub fn heartbeat(&mut self) {
        if self.connection.as_ref().is_some_and(|connection| connection.is_open) {
            self.output.heartbeat();
        }
    }

    /// The queue of each consumer.
    pub fn consumers(&self) -> Vec<String> {
        let channels = self.connection.iter().flat_map(|connection| connection.channels.values());
        channels.flat_map(Channel::consumed_queues).collect()
    }

    /// The caller ends the connection after a restart.
    pub fn suffer(&mut self, mishap: Mishap) {
        let consumed = self.consumers();
        match mishap {
            Mishap::ForceClose => {
                self.each_channel(|channel, scope| channel.requeue_all(true, scope));
                if let Some((connection, scope)) =
                    self.parts().filter(|(it, _)| it.is_open && !it.is_closing)
                {
                    (connection.is_closing, connection.channels) = (true, BTreeMap::new());
                    scope.out.method(0, &ConnectionClose { reply_code: 320, ..Default::default() });
                }
            }
            Mishap::Restart => self.store.restart(),
            Mishap::DeleteQueue(which) => {
                if let Some(queue) = among(which, consumed.len()).map(|index| &consumed[index]) {
                    self.store.delete(queue);
                    self.record.deleted.insert(queue.clone());
                    self.each_channel(|channel, scope| channel.cancel_consumers(queue, scope));
                }
            }
            Mishap::TimeOutChannel(which) => {
                let victim = among(which, consumed.len()).map(|index| consumed[index].clone());
                self.each_channel(|channel, scope| {
                    if channel.consumed_queues().next() == victim && victim.is_some() {
                        channel.refuse(
                            406,
                            "delivery acknowledgement timed out",
                            Default::default(),
                            scope,
                        );
                    }
                });
            }
            Mishap::Alarm(alarm) => {
                self.alarm = alarm;
                if let Some((connection, scope)) =
                    self.parts().filter(|(it, _)| it.is_blocked && !alarm)
                {
                    connection.is_blocked = false;
                    scope.out.method(0, &ConnectionUnblocked {});
                    self.receive(&[]);
                }
            }
            Mishap::Reap => self.store.reap(self.connection.as_ref().map(|_| self.connections)),
        }
    }

    fn parts(&mut self) -> Option<(&mut Connection, Scope<'_>)> {
        let Self { store, record, output: out, connections, .. } = self;
        Some((self.connection.as_mut()?, Scope { store, record, out, connection: *connections }))
    }

    fn each_channel(&mut self, mut action: impl FnMut(&mut Channel, &mut Scope<'_>)) {
        if let Some((connection, mut scope)) = self.parts() {
            connection.channels.values_mut().for_each(|channel| action(channel, &mut scope));
        }
    }
}

pub fn text(text: &str) -> ShortStr<'_> {
    raw::short_str(text).unwrap()
}

/// Every body starts with a number: a message's when published, which is 0 for all twins, and a
/// delivery's when delivered.
pub fn number_in(body: &[u8]) -> u64 {
    u64::from_be_bytes(*body.first_chunk().expect("a numbered body"))
}
