//! Frames on a blocking socket, for the floor, the null broker and the harness.
//!
//! What happens once goes through `amq-protocol`. What happens for every message is read in place.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use amq_protocol::{
    frame::{AMQPContentHeader, AMQPFrame, gen_frame},
    protocol::{AMQPClass, BasicProperties, basic, parse_class},
    types::{AMQPValue, FieldTable},
};
use anyhow::{Result, anyhow, ensure};

use crate::run::{QUEUE, Run};

pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\0\0\x09\x01";
/// What RabbitMQ offers.
pub const FRAME_MAX: usize = 131_072;
/// The bytes to read or write in one call: many messages, yet few enough to stay in the cache.
pub const CHUNK: usize = 2 * FRAME_MAX;
pub const PERSISTENT: u8 = 2;

const FRAME_HEAD: usize = 7;
const FRAME_OVERHEAD: usize = FRAME_HEAD + 1;

pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;

/// Class and method ids, as they begin a payload.
pub const PUBLISH: &[u8] = &[0, 60, 0, 40];
pub const DELIVER: &[u8] = &[0, 60, 0, 60];
pub const ACK: &[u8] = &[0, 60, 0, 80];

/// Builds or matches a method: `method!(Basic basic::Qos { .. })`.
macro_rules! method {
    ($class:ident $module:ident::$name:ident $fields:tt) => {
        amq_protocol::protocol::AMQPClass::$class(
            amq_protocol::protocol::$module::AMQPMethod::$name(
                amq_protocol::protocol::$module::$name $fields
            )
        )
    };
}
pub(crate) use method;

/// A whole frame.
#[derive(Clone, Copy)]
pub struct Frame<'a>(pub &'a [u8]);

impl<'a> Frame<'a> {
    pub fn kind(self) -> u8 {
        self.0[0]
    }

    pub fn channel(self) -> u16 {
        u16::from_be_bytes([self.0[1], self.0[2]])
    }

    pub fn payload(self) -> &'a [u8] {
        &self.0[FRAME_HEAD..self.0.len() - 1]
    }

    pub fn is(self, method: &[u8]) -> bool {
        self.kind() == METHOD && self.payload().starts_with(method)
    }

    pub fn method(self) -> Result<AMQPClass> {
        let (_, method) = parse_class(self.payload()).map_err(|e| anyhow!("bad method: {e}"))?;
        Ok(method)
    }

    /// An ack's tag, and whether it covers those before it.
    pub fn ack(self) -> (u64, bool) {
        (self.long(), self.payload()[12] & 1 == 1)
    }

    /// The bytes of body still to come after this content frame, given those before it.
    pub fn body_left(self, before: u64) -> u64 {
        match self.kind() {
            HEADER => self.long(),
            _ => before - self.payload().len() as u64,
        }
    }

    /// An ack's tag or a header's body size, which lie at the same offset.
    fn long(self) -> u64 {
        u64::from_be_bytes(self.payload()[4..12].try_into().expect("eight bytes"))
    }
}

pub struct Reader {
    socket: TcpStream,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl Reader {
    pub fn new(socket: &TcpStream) -> Result<Self> {
        Ok(Self { socket: socket.try_clone()?, buffer: vec![0; CHUNK], start: 0, end: 0 })
    }

    /// Makes one read call.
    pub fn fill(&mut self) -> Result<()> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        let read = self.socket.read(&mut self.buffer[self.end..])?;
        ensure!(read > 0, "the socket closed");
        self.end += read;
        Ok(())
    }

    /// The next frame among those read already.
    #[inline]
    pub fn buffered(&mut self) -> Option<Frame<'_>> {
        let unread = &self.buffer[self.start..self.end];
        let size = u32::from_be_bytes(unread.get(3..FRAME_HEAD)?.try_into().ok()?);
        let frame = unread.get(..size as usize + FRAME_OVERHEAD)?;
        self.start += frame.len();
        Some(Frame(frame))
    }

    pub fn next_method(&mut self) -> Result<AMQPClass> {
        loop {
            match self.buffered() {
                Some(frame) => return frame.method(),
                None => self.fill()?,
            }
        }
    }
}

pub fn put_frames(out: &mut Vec<u8>, frames: &[AMQPFrame]) -> Result<()> {
    for frame in frames {
        *out = gen_frame(frame)(std::mem::take(out).into())?.write;
    }
    Ok(())
}

pub fn encode(frames: &[AMQPFrame]) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    put_frames(&mut out, frames)?;
    Ok(out)
}

/// An ack of every tag up to this one.
pub fn merged_ack(channel: u16, tag: u64) -> [u8; 21] {
    let mut frame = *b"\x01..\0\0\0\x0d\0\x3c\0\x50........\x01\xce";
    frame[1..3].copy_from_slice(&channel.to_be_bytes());
    frame[11..19].copy_from_slice(&tag.to_be_bytes());
    frame
}

pub fn send(mut socket: &TcpStream, channel: u16, method: AMQPClass) -> Result<()> {
    Ok(socket.write_all(&encode(&[AMQPFrame::Method(channel, method)])?)?)
}

/// Persistent, with the run's headers if it has any.
pub fn properties(run: &Run) -> BasicProperties {
    let properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
    if run.headers.is_empty() {
        return properties;
    }
    let mut table = FieldTable::default();
    for (name, value) in &run.headers {
        let value = AMQPValue::LongString(value.as_str().into());
        table.insert(name.as_str().into(), value);
    }
    properties.with_headers(table)
}

/// The summed lengths of the text headers.
pub fn headers_len(properties: &BasicProperties) -> usize {
    let headers = properties.headers().iter().flatten();
    let texts = headers.filter_map(|(_, value)| value.as_long_string());
    texts.map(|text| text.as_bytes().len()).sum()
}

pub fn publish() -> AMQPClass {
    method!(Basic basic::Publish {
        exchange: "".into(),
        routing_key: QUEUE.into(),
        mandatory: true,
        immediate: false,
    })
}

pub fn deliver(consumer_tag: &str) -> AMQPClass {
    method!(Basic basic::Deliver {
        consumer_tag: consumer_tag.into(),
        delivery_tag: 1,
        redelivered: false,
        exchange: "".into(),
        routing_key: QUEUE.into(),
    })
}

/// Where the delivery tag lies in the frame of [`deliver`].
pub fn delivery_tag_offset(consumer_tag: &str) -> usize {
    FRAME_HEAD + DELIVER.len() + 1 + consumer_tag.len()
}

pub fn message(
    channel: u16,
    method: AMQPClass,
    properties: BasicProperties,
    body: &[u8],
) -> Vec<AMQPFrame> {
    let header =
        AMQPContentHeader { class_id: basic::CLASS_ID, body_size: body.len() as u64, properties };
    let mut frames = vec![AMQPFrame::Method(channel, method), AMQPFrame::Header(channel, header)];
    let parts = body.chunks(FRAME_MAX - FRAME_OVERHEAD);
    frames.extend(parts.map(|part| AMQPFrame::Body(channel, part.to_vec())));
    frames
}
