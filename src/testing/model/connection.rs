//! One connection: its handshake, heartbeats and alarms, and the frames for its channels.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};

use super::channel::Channel;
use super::journal::Fact;
use super::refusal::{Refusable, Refusal, refuse, short};
use super::scope::{Peer, Scope, Settings};
use super::store::Store;
use crate::wire::method::*;
use crate::wire::{
    EncodedTable, Frame, FrameKind, FrameLimit, LongStr, Outbox, PROTOCOL_HEADER, Table,
};

#[derive(Debug)]
pub struct Connection {
    pub input: BytesMut,
    pub peer: Peer,
    phase: Phase,
    is_blocked: bool,
    /// The pause between heartbeats, and when the next is due.
    heartbeat: Option<(Duration, Instant)>,
    channels: BTreeMap<u16, Channel>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    AwaitingHeader,
    Opening,
    Open,
    Closing,
}

impl Connection {
    pub fn new(connection: u64, settings: Settings) -> Self {
        let (frame_limit, output) = (FrameLimit::new(settings.frame_max), Outbox::default());
        Self {
            input: BytesMut::new(),
            peer: Peer { connection, user: String::new(), settings, frame_limit, output },
            phase: Phase::AwaitingHeader,
            is_blocked: false,
            heartbeat: None,
            channels: BTreeMap::new(),
        }
    }

    /// Acts on one frame of the input, and returns whether there was one.
    pub fn step(&mut self, store: &mut Store, alarm: bool, channels_opened: &mut u64) -> bool {
        if self.is_blocked && alarm {
            return false;
        } else if std::mem::take(&mut self.is_blocked) {
            self.peer.output.method(0, &ConnectionUnblocked {});
        }
        if self.phase == Phase::AwaitingHeader {
            return self.greet();
        }
        // An alarm stops the reading of a connection at its next message.
        if alarm && self.input.first() == Some(&(FrameKind::Header as u8)) {
            self.is_blocked = true;
            self.peer.output.method(0, &ConnectionBlocked { reason: short("low on memory") });
            return false;
        }
        let outcome = match Frame::take(&mut self.input) {
            Ok(None) => return false,
            Ok(Some(frame)) => self.receive(&frame, store, channels_opened),
            Err(error) => {
                self.input.clear();
                refuse(501, error)
            }
        };
        outcome.unwrap_or_else(|refusal| self.refuse(refusal, store));
        true
    }

    pub fn deadline(&self) -> Option<Instant> {
        let heartbeat = self.heartbeat.map(|(_, due)| due);
        self.channels.values().filter_map(Channel::deadline).chain(heartbeat).min()
    }

    /// Does what is due at the store's time.
    pub fn tick(&mut self, store: &mut Store) {
        let now = store.now;
        if let Some((pause, due)) = self.heartbeat.as_mut().filter(|(_, due)| *due <= now) {
            *due = now + *pause;
            self.peer.output.heartbeat();
        }
        self.each_channel(store, |channel, scope| {
            if channel.deadline().is_some_and(|deadline| deadline <= now) {
                channel.time_out(scope);
            }
        });
    }

    pub fn each_channel(
        &mut self,
        store: &mut Store,
        mut action: impl FnMut(&mut Channel, &mut Scope<'_>),
    ) {
        let scope = &mut Scope { store, peer: &mut self.peer };
        self.channels.values_mut().for_each(|channel| action(channel, scope));
    }

    pub fn refuse(&mut self, refusal: Refusal, store: &mut Store) {
        self.each_channel(store, Channel::revoke);
        self.channels.clear();
        if self.phase == Phase::Open {
            let (reply_code, reply_text) = (refusal.code, short(&refusal.text));
            self.peer
                .output
                .method(0, &ConnectionClose { reply_code, reply_text, ..Default::default() });
            self.phase = Phase::Closing;
        }
        store.journal.note(|| Fact::Refused(refusal));
    }

    fn greet(&mut self) -> bool {
        if !self.input.starts_with(PROTOCOL_HEADER) {
            return false;
        }
        self.input.advance(PROTOCOL_HEADER.len());
        self.phase = Phase::Opening;
        let about =
            Table::new().with("product", "RabbitMQ").with("version", self.peer.settings.version);
        let about = about.with("platform", "leveret::testing::Broker");
        let about = EncodedTable::new("property", &about).unwrap_or_default();
        let start = ConnectionStart {
            version_major: 0,
            version_minor: 9,
            server_properties: about.raw(),
            mechanisms: LongStr(b"PLAIN EXTERNAL"),
            locales: LongStr(b"en_US"),
        };
        self.peer.output.method(0, &start);
        true
    }

    fn receive(
        &mut self,
        frame: &Frame<Bytes>,
        store: &mut Store,
        channels_opened: &mut u64,
    ) -> Refusable {
        if frame.payload.len() > self.peer.frame_limit.payload() {
            return refuse(501, "the frame is larger than frame_max");
        }
        let method = (frame.kind == FrameKind::Method).then(|| Method::parse(&frame.payload));
        let method = method.transpose().map_err(|error| Refusal::new(501, error))?;
        let peer = &mut self.peer;
        match (self.phase, frame.channel, method) {
            (_, 0, Some(Method::ConnectionClose(_))) => {
                peer.output.method(0, &ConnectionCloseOk {});
                self.each_channel(store, Channel::end);
                self.channels.clear();
                self.phase = Phase::Closing;
                store
                    .topology
                    .remove_queues(|it| it.declaration.owner == Some(self.peer.connection));
            }
            (phase, ..) if phase == Phase::Closing || frame.kind == FrameKind::Heartbeat => {}
            (Phase::Opening, 0, Some(Method::ConnectionStartOk(ok))) => {
                let user = ok.response.0.split(|byte| *byte == 0).nth(1).unwrap_or_default();
                peer.user = String::from_utf8_lossy(user).into();
                let frame_max = peer.settings.frame_max;
                peer.output
                    .method(0, &ConnectionTune { channel_max: 2047, frame_max, heartbeat: 60 });
            }
            (Phase::Opening, 0, Some(Method::ConnectionTuneOk(ok))) => {
                peer.frame_limit = FrameLimit::new(ok.frame_max);
                let pause = Duration::from_secs(ok.heartbeat.into()) / 2;
                self.heartbeat = (!pause.is_zero()).then_some((pause, store.now + pause));
            }
            (Phase::Opening, 0, Some(Method::ConnectionOpen(_))) => {
                self.phase = Phase::Open;
                peer.output.method(0, &ConnectionOpenOk::default());
            }
            (Phase::Open, 0, Some(Method::ConnectionUpdateSecret(_))) => {
                peer.output.method(0, &ConnectionUpdateSecretOk {});
            }
            (Phase::Open, number @ 1.., Some(Method::ChannelOpen(_))) => {
                if self.channels.contains_key(&number) {
                    return refuse(504, "second 'channel.open' seen");
                }
                *channels_opened += 1;
                self.channels.insert(number, Channel::new(number, *channels_opened));
                peer.output.method(number, &ChannelOpenOk::default());
            }
            (_, number, _) => {
                let channel = self.channels.get_mut(&number);
                let channel =
                    channel.ok_or_else(|| Refusal::new(504, "expected 'channel.open'"))?;
                if !channel.receive(frame, method, &mut Scope { store, peer })? {
                    self.channels.remove(&number);
                }
            }
        }
        Ok(())
    }
}
