//! A broker that answers properly when told to, and otherwise says whatever the input dictates.

use std::collections::{BTreeMap, VecDeque};

use arbitrary::Arbitrary;
use bytes::{Buf, Bytes, BytesMut};
use leveret::internals::method::*;
use leveret::internals::{Frame, FrameKind, FrameLimit, LongStr, Outbox, PROTOCOL_HEADER, raw};
use leveret::{Message, ShortStr};

use crate::audit::Audit;

const CAPTURE: &[u8] = include_bytes!("../../../spec/captures/rabbitmq-4.2.5.bin");
const FRAME_MAX: u32 = 4096;

/// Reasons for a close that the session tells apart.
const REASONS: [(u16, &str); 10] = [
    (404, "NOT_FOUND - no queue 'q' in vhost '/'"),
    (404, "NOT_FOUND - no exchange 'x' in vhost '/'"),
    (404, "NOT_FOUND - home node is down"),
    (403, "ACCESS_REFUSED - queue 'q' in exclusive use"),
    (405, "RESOURCE_LOCKED"),
    (406, "PRECONDITION_FAILED - message size 9000 is larger than configured max size 8000"),
    (320, "CONNECTION_FORCED"),
    (530, "NOT_ALLOWED"),
    (540, "NOT_IMPLEMENTED"),
    (541, "INTERNAL_ERROR"),
];

/// A channel number, drawn from the few that are likely to be open.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct On(u8);

#[derive(Arbitrary, Debug)]
pub enum Remark<'a> {
    Bytes(&'a [u8]),
    /// Well framed, with any payload.
    Frame {
        on: On,
        kind: u8,
        payload: &'a [u8],
    },
    /// A frame that a real broker sent, but not here and now.
    Captured {
        on: On,
        index: u8,
    },
    /// The proper answer to the channel's oldest request.
    Answer(On),
    /// Closes the channel, or the connection, blaming the channel's oldest request.
    Refuse {
        on: On,
        reason: u8,
        whole_connection: bool,
    },
    Confirm {
        on: On,
        tag: u8,
        multiple: bool,
        nack: bool,
    },
    Return(On),
    Deliver {
        on: On,
        consumer: u8,
        count: u8,
        offset: Option<i8>,
    },
    DeliverOdd {
        on: On,
        delivery_tag: u64,
        properties: &'a [u8],
    },
    Cancel {
        on: On,
        consumer: u8,
    },
    Block(bool),
}

#[derive(Default)]
pub struct Broker {
    was_greeted: bool,
    input: BytesMut,
    output: Outbox,
    channels: BTreeMap<u16, Channel>,
    audits: BTreeMap<u16, Audit>,
}

#[derive(Default)]
struct Channel {
    requests: VecDeque<Bytes>,
    consumers: Vec<Vec<u8>>,
    is_confirming: bool,
    published: u64,
    delivered: u64,
    /// The header and the body frames of the latest publish.
    content: Vec<Frame<Bytes>>,
}

impl Broker {
    pub fn take_output(&mut self) -> Bytes {
        self.output.copy_to_bytes(self.output.remaining())
    }

    /// Takes in what the session wrote, all of which must be well formed.
    pub fn read(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
        if !self.was_greeted && self.input.len() >= PROTOCOL_HEADER.len() {
            assert_eq!(self.input.split_to(PROTOCOL_HEADER.len()), PROTOCOL_HEADER);
            self.was_greeted = true;
            let start = ConnectionStart { mechanisms: LongStr(b"PLAIN"), ..Default::default() };
            self.output.method(0, &start);
        }
        while self.was_greeted
            && let Some(frame) = Frame::take(&mut self.input).unwrap()
        {
            self.audits.entry(frame.channel).or_default().check(&frame);
            let channel = self.channels.entry(frame.channel).or_default();
            match frame.kind {
                FrameKind::Method => channel.note(frame.payload),
                FrameKind::Header => channel.content = vec![frame],
                FrameKind::Body => channel.content.push(frame),
                FrameKind::Heartbeat => {}
            }
        }
    }

    pub fn answer_all(&mut self) {
        for (number, channel) in &mut self.channels {
            while let Some(request) = channel.requests.pop_front() {
                channel.answer(*number, &request, &mut self.output);
            }
        }
    }

    pub fn say(&mut self, remark: Remark<'_>) {
        let number = remark.channel();
        let (channel, out) = (self.channels.entry(number).or_default(), &mut self.output);
        match remark {
            Remark::Bytes(bytes) => out.raw(bytes),
            Remark::Frame { kind, payload, .. } => put_frame(out, kind % 3 + 1, number, payload),
            Remark::Captured { index, .. } => {
                let mut capture = BytesMut::from(CAPTURE);
                let mut frames = std::iter::from_fn(|| Frame::take(&mut capture).unwrap());
                if let Some(frame) = frames.nth(index.into()) {
                    put_frame(out, frame.kind as u8, number, &frame.payload);
                }
            }
            Remark::Answer(_) => {
                if let Some(request) = channel.requests.pop_front() {
                    channel.answer(number, &request, out);
                }
            }
            Remark::Refuse { reason, whole_connection, .. } => {
                let (reply_code, text) = REASONS[usize::from(reason) % REASONS.len()];
                let oldest = std::mem::take(channel).requests.pop_front();
                let culprit = oldest.map(|it| Method::parse(&it).unwrap().id()).unwrap_or_default();
                let reply_text = short(text);
                if whole_connection {
                    out.method(0, &ConnectionClose { reply_code, reply_text, culprit });
                } else {
                    out.method(number, &ChannelClose { reply_code, reply_text, culprit });
                }
            }
            Remark::Confirm { tag, multiple, nack: false, .. } => {
                out.method(number, &BasicAck { delivery_tag: tag.into(), multiple });
            }
            Remark::Confirm { tag, multiple, .. } => {
                let delivery_tag = tag.into();
                out.method(number, &BasicNack { delivery_tag, multiple, requeue: false });
            }
            Remark::Return(_) => {
                let routing_key = short("q");
                let returned = BasicReturn { reply_code: 312, routing_key, ..Default::default() };
                out.method(number, &returned);
                for frame in &channel.content {
                    put_frame(out, frame.kind as u8, number, &frame.payload);
                }
            }
            Remark::Deliver { consumer, count, offset, .. } => {
                let offset = offset.map(|offset| ("x-stream-offset", offset));
                let message = Message::text("job").headers(&offset.into_iter().collect());
                for _ in 0..=count % 4 {
                    channel.delivered += 1;
                    channel.deliver(number, consumer, channel.delivered, &message, out);
                }
            }
            Remark::DeliverOdd { delivery_tag, properties, .. } => {
                let properties = Bytes::copy_from_slice(properties);
                let message = raw::message(properties, Bytes::from_static(&[0; 5000]));
                channel.deliver(number, 0, delivery_tag, &message, out);
            }
            Remark::Cancel { consumer, .. } => {
                let consumer_tag = channel.consumer(consumer);
                out.method(number, &BasicCancel { consumer_tag, no_wait: true });
            }
            Remark::Block(true) => out.method(0, &ConnectionBlocked::default()),
            Remark::Block(false) => out.method(0, &ConnectionUnblocked {}),
        }
    }
}

impl Remark<'_> {
    fn channel(&self) -> u16 {
        match self {
            Self::Bytes(_) | Self::Block(_) => 0,
            Self::Frame { on, .. }
            | Self::Captured { on, .. }
            | Self::Answer(on)
            | Self::Refuse { on, .. }
            | Self::Confirm { on, .. }
            | Self::Return(on)
            | Self::Deliver { on, .. }
            | Self::DeliverOdd { on, .. }
            | Self::Cancel { on, .. } => [1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 0][usize::from(on.0) % 11],
        }
    }
}

impl Channel {
    fn note(&mut self, payload: Bytes) {
        match Method::parse(&payload).unwrap() {
            Method::BasicAck(_) | Method::BasicNack(_) | Method::BasicReject(_) => return,
            Method::ConnectionStartOk(_) => {}
            reply if reply.answers().is_some() => return,
            Method::ChannelOpen(_) => *self = Self::default(),
            Method::BasicConsume(it) => self.consumers.push(it.consumer_tag.as_bytes().into()),
            _ => {}
        }
        self.requests.push_back(payload);
    }

    fn answer(&mut self, number: u16, request: &[u8], out: &mut Outbox) {
        let request = Method::parse(request).unwrap();
        self.is_confirming |= matches!(request, Method::ConfirmSelect(_));
        match request {
            Method::ConnectionStartOk(_) => out
                .method(0, &ConnectionTune { channel_max: 8, frame_max: FRAME_MAX, heartbeat: 60 }),
            Method::BasicPublish(_) if self.is_confirming => {
                self.published += 1;
                out.method(number, &BasicAck { delivery_tag: self.published, multiple: false });
            }
            Method::BasicPublish(_) => {}
            Method::BasicGet(_) if self.delivered % 3 == 2 => {
                out.method(number, &BasicGetEmpty::default());
            }
            Method::BasicGet(_) => {
                self.delivered += 1;
                let delivery_tag = self.delivered;
                out.method(number, &BasicGetOk { delivery_tag, ..Default::default() });
                out.content(number, &"job".into(), FrameLimit::new(FRAME_MAX));
            }
            Method::BasicConsume(BasicConsume { consumer_tag, .. }) => {
                out.method(number, &BasicConsumeOk { consumer_tag });
            }
            Method::BasicCancel(BasicCancel { consumer_tag, .. }) => {
                out.method(number, &BasicCancelOk { consumer_tag });
            }
            Method::QueueDeclare(_) => {
                out.method(number, &QueueDeclareOk { queue: short("q"), ..Default::default() });
            }
            Method::ExchangeUnbind(_) => out.method(number, &ExchangeUnbindOk {}),
            // Any other reply has the next number, and zeros will do for its fields.
            other => {
                let MethodId(class, method) = other.id();
                let reply = [class.to_be_bytes(), (method + 1).to_be_bytes(), [0; 2], [0; 2]];
                out.method(number, &Method::parse(reply.as_flattened()).unwrap());
            }
        }
    }

    fn deliver(&self, number: u16, consumer: u8, tag: u64, message: &Message, out: &mut Outbox) {
        let consumer_tag = self.consumer(consumer);
        out.method(number, &BasicDeliver { consumer_tag, delivery_tag: tag, ..Default::default() });
        out.content(number, message, FrameLimit::new(FRAME_MAX));
    }

    fn consumer(&self, index: u8) -> ShortStr<'_> {
        self.consumers.get(usize::from(index % 3)).map_or(short("stranger"), short)
    }
}

fn put_frame(out: &mut Outbox, kind: u8, channel: u16, payload: &[u8]) {
    let length = (payload.len() as u32).to_be_bytes();
    out.raw(&[&[kind][..], &channel.to_be_bytes(), &length, payload, &[0xCE]].concat());
}

pub fn short(text: &(impl AsRef<[u8]> + ?Sized)) -> ShortStr<'_> {
    raw::short_str(text).unwrap()
}
