//! The least codec that can speak AMQP. It checks nothing that it writes, so it can write anything.

use super::method::{self, Id};

pub(super) const PROTOCOL_HEADER: &[u8] = b"AMQP\0\0\x09\x01";

const FRAME_END: u8 = 0xCE;
/// Kind, channel and size.
const FRAME_PREFIX: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: Vec<u8>,
}

impl Frame {
    pub fn method(channel: u16, (class, method): Id, arguments: Fields) -> Self {
        let payload = Fields::new().u16(class).u16(method).raw(arguments).into();
        Self { kind: FrameKind::Method, channel, payload }
    }

    /// A content header. `properties` are the flags and the values that follow them.
    pub fn header(channel: u16, body_size: u64, properties: &[u8]) -> Self {
        let (class, _) = method::BASIC_PUBLISH;
        let payload = Fields::new().u16(class).u16(0).u64(body_size).raw(properties).into();
        Self { kind: FrameKind::Header, channel, payload }
    }

    pub fn body(channel: u16, bytes: &[u8]) -> Self {
        Self { kind: FrameKind::Body, channel, payload: bytes.to_vec() }
    }

    pub fn heartbeat() -> Self {
        Self { kind: FrameKind::Heartbeat, channel: 0, payload: Vec::new() }
    }

    pub fn as_method(&self) -> Option<Method> {
        let mut payload = Reader::new(&self.payload);
        (self.kind == FrameKind::Method).then(|| Method {
            channel: self.channel,
            id: (payload.u16(), payload.u16()),
            arguments: payload.rest().to_vec(),
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        Fields::new()
            .u8(self.kind as u8)
            .u16(self.channel)
            .long_string(&self.payload)
            .u8(FRAME_END)
            .into()
    }

    /// The first frame of `bytes` and its length on the wire, or `None` if it is not all there.
    pub fn decode(bytes: &[u8]) -> Option<(Self, usize)> {
        let (prefix, rest) = bytes.split_at_checked(FRAME_PREFIX)?;
        let mut prefix = Reader::new(prefix);
        let kind = match prefix.u8() {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            other => panic!("{other} is not a kind of frame"),
        };
        let (channel, size) = (prefix.u16(), prefix.u32() as usize);
        assert_eq!(*rest.get(size)?, FRAME_END, "a frame ends with the wrong byte");
        Some((Self { kind, channel, payload: rest[..size].to_vec() }, FRAME_PREFIX + size + 1))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Method {
    pub channel: u16,
    pub id: Id,
    pub arguments: Vec<u8>,
}

impl Method {
    /// Reads the arguments from the first, reserved ones included.
    pub fn read(&self) -> Reader<'_> {
        Reader::new(&self.arguments)
    }
}

/// A message as it travels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Content {
    /// The property flags, and the values that follow them.
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

impl Content {
    /// A body with no properties.
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        Self { properties: vec![0, 0], body: body.into() }
    }

    /// A body whose only property is a table of headers with these entries.
    pub fn with_headers(entries: Fields, body: impl Into<Vec<u8>>) -> Self {
        const HEADERS_FLAG: u16 = 1 << 13;
        Self {
            properties: Fields::new().u16(HEADERS_FLAG).table(entries).into(),
            body: body.into(),
        }
    }
}

/// Builds arguments, properties or the entries of a table. Adjacent bits go in one `u8`.
#[derive(Clone, Debug, Default)]
pub struct Fields(Vec<u8>);

impl Fields {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn raw(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.0.extend_from_slice(bytes.as_ref());
        self
    }

    pub fn u8(self, value: u8) -> Self {
        self.raw([value])
    }

    pub fn u16(self, value: u16) -> Self {
        self.raw(value.to_be_bytes())
    }

    pub fn u32(self, value: u32) -> Self {
        self.raw(value.to_be_bytes())
    }

    pub fn u64(self, value: u64) -> Self {
        self.raw(value.to_be_bytes())
    }

    pub fn short_string(self, bytes: impl AsRef<[u8]>) -> Self {
        self.u8(bytes.as_ref().len().try_into().unwrap()).raw(bytes)
    }

    pub fn long_string(self, bytes: impl AsRef<[u8]>) -> Self {
        self.u32(bytes.as_ref().len().try_into().unwrap()).raw(bytes)
    }

    /// A table of these entries, or an array of these tagged values.
    pub fn table(self, entries: Fields) -> Self {
        self.long_string(entries)
    }

    /// Begins an entry of a table; its value comes next: `.entry("n", b'I').u32(7)`.
    pub fn entry(self, name: impl AsRef<[u8]>, tag: u8) -> Self {
        self.short_string(name).u8(tag)
    }
}

impl AsRef<[u8]> for Fields {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl From<Fields> for Vec<u8> {
    fn from(fields: Fields) -> Self {
        fields.0
    }
}

/// Takes fields off the front of some bytes, and panics if they run out.
#[derive(Clone, Debug)]
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn raw(&mut self, length: usize) -> &'a [u8] {
        self.0.split_off(..length).expect("a field is cut short")
    }

    pub fn u8(&mut self) -> u8 {
        self.raw(1)[0]
    }

    pub fn u16(&mut self) -> u16 {
        u16::from_be_bytes(self.raw(2).try_into().unwrap())
    }

    pub fn u32(&mut self) -> u32 {
        u32::from_be_bytes(self.raw(4).try_into().unwrap())
    }

    pub fn u64(&mut self) -> u64 {
        u64::from_be_bytes(self.raw(8).try_into().unwrap())
    }

    pub fn short_string(&mut self) -> String {
        let length = self.u8();
        String::from_utf8_lossy(self.raw(length.into())).into_owned()
    }

    /// A long string, or the entries of a table.
    pub fn long_string(&mut self) -> &'a [u8] {
        let length = self.u32();
        self.raw(length as usize)
    }

    pub fn rest(self) -> &'a [u8] {
        self.0
    }
}
