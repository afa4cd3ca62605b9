//! Frames, and the header frame that precedes a body.

use bytes::{Buf, Bytes, BytesMut};
use nom::Parser;

use super::field::{Field, Malformed, Parsed, take};
use crate::config::MIN_FRAME_MAX;
use crate::error::{Error, Result};

/// What a client says first.
pub const PROTOCOL_HEADER: &[u8] = b"AMQP\x00\x00\x09\x01";

/// The largest body, sent or received: the ceiling of RabbitMQ's `max_message_size`.
pub const MAX_BODY: usize = 512 << 20;

/// The largest method or header frame received. RabbitMQ never splits a header frame, whatever
/// `frame_max` says, so the negotiated limit cannot serve.
const MAX_METADATA: usize = 16 << 20;

pub(super) const FRAME_END: u8 = 0xCE;
pub(super) const FRAME_PREFIX: usize = 7;
const FRAMING: usize = FRAME_PREFIX + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<Payload> {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: Payload,
}

impl<'a> Frame<&'a [u8]> {
    /// Parses the frame at the start of `input` and returns it with the rest, or `None` if it has
    /// not arrived whole.
    #[inline]
    pub fn parse(input: &'a [u8]) -> Result<Option<(&'a [u8], Self)>, Malformed> {
        match Malformed::finish(frame(input).map(|parsed| (input, parsed))) {
            Err(Malformed::Truncated) => Ok(None),
            parsed => parsed.map(Some),
        }
    }
}

impl Frame<Bytes> {
    /// Splits the first frame off `buffer` without copying it.
    #[inline(always)]
    pub fn take(buffer: &mut BytesMut) -> Result<Option<Self>, Malformed> {
        let Some((_, Frame { kind, channel, payload })) = Frame::parse(buffer)? else {
            return Ok(None);
        };
        let length = payload.len();
        buffer.advance(FRAME_PREFIX);
        let payload = buffer.split_to(length).freeze();
        buffer.advance(FRAMING - FRAME_PREFIX);
        Ok(Some(Self { kind, channel, payload }))
    }
}

#[inline]
fn frame(input: &[u8]) -> Parsed<'_, Frame<&[u8]>> {
    let (input, (kind, channel, length)) = (u8::parse, u16::parse, u32::parse).parse(input)?;
    let (kind, limit) = match kind {
        1 => (FrameKind::Method, MAX_METADATA),
        2 => (FrameKind::Header, MAX_METADATA),
        3 => (FrameKind::Body, MAX_BODY),
        8 => (FrameKind::Heartbeat, 0),
        unknown => return Malformed::FrameKind(unknown).fail(),
    };
    if length as usize > limit {
        return Malformed::TooLarge.fail();
    }
    match (take(length as usize), u8::parse).parse(input)? {
        (rest, (payload, FRAME_END)) => Ok((rest, Frame { kind, channel, payload })),
        _ => Malformed::FrameEnd.fail(),
    }
}

/// The payload of a header frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    pub body_size: usize,
    /// The property flags and values, still encoded.
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    /// The class (always `basic`), an unused weight, and the body size.
    pub const PREFIX: usize = 12;

    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self, Malformed> {
        let (_, size) = Malformed::finish((u32::parse, u64::parse).parse(payload))?;
        let body_size = usize::try_from(size).ok().filter(|size| *size <= MAX_BODY);
        let properties = &payload[Self::PREFIX..];
        Ok(Self { body_size: body_size.ok_or(Malformed::TooLarge)?, properties })
    }

    #[inline]
    pub fn encode(&self, out: &mut BytesMut) {
        let mut prefix = [0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        prefix[4..].copy_from_slice(&(self.body_size as u64).to_be_bytes());
        out.extend_from_slice(&prefix);
        out.extend_from_slice(self.properties);
    }
}

/// The largest payload that may be sent in one frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameLimit(usize);

impl FrameLimit {
    /// The limit for a negotiated `frame_max`, where 0 means none.
    pub fn new(frame_max: u32) -> Self {
        match frame_max {
            0 => Self(MAX_BODY),
            limit => Self(limit.max(MIN_FRAME_MAX) as usize - FRAMING),
        }
    }

    pub fn payload(self) -> usize {
        self.0
    }

    /// Only bodies can span frames, so anything else has to fit in one.
    #[inline]
    pub fn check(self, what: &str, payload: usize) -> Result<()> {
        let limit = self.0.min(MAX_METADATA);
        if payload <= limit {
            return Ok(());
        }
        Err(Error::invalid(format!("{what} take {payload} bytes; frame_max allows {limit}")))
    }
}
