//! A message's 14 properties, kept in their wire form.
//!
//! A delivery's properties are never parsed unless they are read, a forwarded message keeps them
//! byte for byte, and publishing them is one copy.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;

use super::field::{Malformed, RawTable};
use super::table_codec::put_entry;
use super::text::ShortStr;
use super::value::Table;
use super::value::Value;
use crate::error::{Error, ErrorKind, Result};

/// The name of a message property, in wire order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Property {
    /// The body's MIME type.
    ContentType,
    /// The body's compression or other encoding.
    ContentEncoding,
    /// The table of headers.
    Headers,
    /// 1 for transient, 2 for persistent.
    DeliveryMode,
    /// The rank in a priority queue.
    Priority,
    /// What ties a reply to its request.
    CorrelationId,
    /// Where a reply should go.
    ReplyTo,
    /// The time to live in a queue, in milliseconds, as text.
    Expiration,
    /// The application's name for this message.
    MessageId,
    /// Seconds since the Unix epoch.
    Timestamp,
    /// The application's name for this kind of message (`type` in the protocol).
    Kind,
    /// The publisher's login, which the broker checks.
    UserId,
    /// The publishing application.
    AppId,
    /// Unused by RabbitMQ, but passed on.
    ClusterId,
}

impl Property {
    /// Every property, in wire order.
    pub const ALL: [Self; 14] = {
        use Property::*;
        [
            ContentType,
            ContentEncoding,
            Headers,
            DeliveryMode,
            Priority,
            CorrelationId,
            ReplyTo,
            Expiration,
            MessageId,
            Timestamp,
            Kind,
            UserId,
            AppId,
            ClusterId,
        ]
    };

    #[inline]
    fn flag(self) -> u16 {
        0x8000 >> self as u16
    }

    /// The width of the length that precedes the value.
    #[inline]
    fn prefix(self) -> usize {
        match self {
            Self::DeliveryMode | Self::Priority | Self::Timestamp => 0,
            Self::Headers => 4,
            _ => 1,
        }
    }

    /// The size, with its prefix, of this property at the start of `input`.
    #[inline]
    fn size(self, input: &[u8]) -> Option<usize> {
        let value = match self {
            Self::DeliveryMode | Self::Priority => 1,
            Self::Timestamp => 8,
            Self::Headers => u32::from_be_bytes(*input.first_chunk()?) as usize,
            _ => usize::from(*input.first()?),
        };
        value.checked_add(self.prefix()).filter(|size| *size <= input.len())
    }
}

const FLAGS: usize = 2;

/// A message's properties and headers. Each is parsed when it is read, so an odd one can fail only
/// its own accessor.
#[derive(Clone)]
pub struct Properties(Encoded);

#[derive(Clone)]
enum Encoded {
    Shared(Bytes),
    Edited(Vec<u8>),
}

macro_rules! text_accessors {
    ($($(#[$doc:meta])* $accessor:ident: $property:ident;)*) => {$(
        $(#[$doc])*
        pub fn $accessor(&self) -> Option<ShortStr<'_>> {
            self.get(Property::$property).map(ShortStr)
        }
    )*};
}

impl Properties {
    text_accessors! {
        /// The body's MIME type.
        content_type: ContentType;
        /// The body's compression or other encoding.
        content_encoding: ContentEncoding;
        /// What ties a reply to its request.
        correlation_id: CorrelationId;
        /// Where a reply should go.
        reply_to: ReplyTo;
        /// The time to live in a queue, in milliseconds.
        expiration: Expiration;
        /// The application's name for this message.
        message_id: MessageId;
        /// The application's name for this kind of message (`type` in the protocol).
        kind: Kind;
        /// The publisher's login, which the broker has checked.
        user_id: UserId;
        /// The publishing application.
        app_id: AppId;
        /// Unused by RabbitMQ, but passed on.
        cluster_id: ClusterId;
    }

    /// 1 for transient, 2 for persistent.
    pub fn delivery_mode(&self) -> Option<u8> {
        self.get(Property::DeliveryMode)?.first().copied()
    }

    /// Whether a durable queue keeps the message through a restart of the broker.
    pub fn is_persistent(&self) -> bool {
        self.delivery_mode() == Some(2)
    }

    /// The rank in a priority queue.
    pub fn priority(&self) -> Option<u8> {
        self.get(Property::Priority)?.first().copied()
    }

    /// Seconds since the Unix epoch.
    pub fn timestamp(&self) -> Option<u64> {
        self.get(Property::Timestamp)?.try_into().ok().map(u64::from_be_bytes)
    }

    /// Whether `property` is present.
    #[inline]
    pub fn has(&self, property: Property) -> bool {
        self.flags() & property.flag() != 0
    }

    /// One header, found without decoding the others.
    ///
    /// Fails with [`Malformed`](ErrorKind::Malformed) if it nests over 64 levels or cannot be read.
    pub fn header(&self, name: impl AsRef<[u8]>) -> Result<Option<Value>> {
        let entry = self.raw_headers().and_then(|headers| headers.find(name.as_ref()));
        entry.and_then(|entry| entry.map(|entry| entry.decode()).transpose()).map_err(unreadable)
    }

    /// A header in which the broker counts something.
    pub(crate) fn count(&self, name: &str) -> Option<u64> {
        self.header(name).ok()??.as_i64()?.try_into().ok()
    }

    /// All headers; empty if there are none. Fails as [`header`](Self::header) does.
    pub fn headers(&self) -> Result<Table> {
        self.raw_headers().and_then(RawTable::decode).map_err(unreadable)
    }

    #[inline]
    pub(crate) fn from_encoded(encoded: Bytes) -> Self {
        Self(Encoded::Shared(encoded))
    }

    #[inline]
    pub(crate) fn encoded(&self) -> &[u8] {
        match &self.0 {
            Encoded::Shared(bytes) => bytes,
            Encoded::Edited(bytes) => bytes,
        }
    }

    /// A copy that does not pin the buffer that these came in.
    pub(crate) fn detached(&self) -> Self {
        Self(Encoded::Edited(self.encoded().to_vec()))
    }

    /// The bytes of a property's value.
    #[inline]
    pub(crate) fn get(&self, property: Property) -> Option<&[u8]> {
        let span = self.has(property).then(|| self.span(property))??;
        Some(&self.encoded()[span.start + property.prefix()..span.end])
    }

    /// Sets or removes a property, whose length the caller has checked.
    pub(super) fn set(&mut self, property: Property, value: Option<&[u8]>) -> Result<()> {
        let span = self.span(property).ok_or_else(|| unreadable(Malformed::Truncated))?;
        let flags = self.flags() & !property.flag() | value.map_or(0, |_| property.flag());
        let encoded = self.edit();
        encoded[..FLAGS].copy_from_slice(&flags.to_be_bytes());
        replace(encoded, span, |out| {
            if let Some(value) = value {
                let length = (value.len() as u32).to_be_bytes();
                out.extend_from_slice(&length[length.len() - property.prefix()..]);
                out.extend_from_slice(value);
            }
            Ok(())
        })
    }

    /// Sets or removes one header, leaving the bytes of the others as they are.
    pub(super) fn set_header(&mut self, name: &[u8], value: Option<&Value>) -> Result<()> {
        match value {
            _ if self.has(Property::Headers) => {}
            Some(_) => self.set(Property::Headers, Some(&[]))?,
            None => return Ok(()),
        }
        let field = self.span(Property::Headers).ok_or_else(|| unreadable(Malformed::Truncated))?;
        let table = field.start + Property::Headers.prefix()..field.end;
        let old = RawTable(&self.encoded()[table.clone()]);
        // Brokers before 3.13 pass on duplicates, so all entries of that name have to go.
        let (span, others) = match old.find(name).map_err(unreadable)? {
            None => (table.end..table.end, Vec::new()),
            Some(_) => (table.clone(), old.without(name).map_err(unreadable)?),
        };
        let encoded = self.edit();
        let elsewhere = encoded.len() - table.len();
        replace(encoded, span, |out| {
            out.extend_from_slice(&others);
            value.map_or(Ok(()), |value| put_entry(out, "header", name, value))
        })?;
        let length = (encoded.len() - elsewhere) as u32;
        encoded[field.start..table.start].copy_from_slice(&length.to_be_bytes());
        Ok(())
    }

    fn raw_headers(&self) -> Result<RawTable<'_>, Malformed> {
        match self.get(Property::Headers) {
            None if self.has(Property::Headers) => Err(Malformed::Truncated),
            table => Ok(RawTable(table.unwrap_or_default())),
        }
    }

    #[inline]
    fn flags(&self) -> u16 {
        self.encoded().first_chunk().copied().map_or(0, u16::from_be_bytes)
    }

    /// Where `property` lies, or would go. `None` if the list is cut short before that.
    #[inline]
    fn span(&self, property: Property) -> Option<Range<usize>> {
        let (encoded, flags) = (self.encoded(), self.flags());
        let mut span = FLAGS..FLAGS;
        for next in &Property::ALL[..=property as usize] {
            let rest = encoded.get(span.end..)?;
            let size = if flags & next.flag() == 0 { 0 } else { next.size(rest)? };
            span = span.end..span.end + size;
        }
        Some(span)
    }

    fn edit(&mut self) -> &mut Vec<u8> {
        if let Encoded::Shared(shared) = &self.0 {
            // Room for a few more properties, so that a usual message allocates once.
            let mut edited = Vec::with_capacity(shared.len() + 192);
            edited.extend_from_slice(shared);
            self.0 = Encoded::Edited(edited);
        }
        match &mut self.0 {
            Encoded::Edited(edited) => edited,
            Encoded::Shared(_) => unreachable!("copied above"),
        }
    }
}

/// Replaces `span` with what `write` appends, or changes nothing if that fails.
fn replace(
    bytes: &mut Vec<u8>,
    span: Range<usize>,
    write: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    let end = bytes.len();
    write(bytes).inspect_err(|_| bytes.truncate(end))?;
    bytes[span.end..].rotate_left(end - span.end);
    bytes.drain(span);
    Ok(())
}

fn unreadable(why: Malformed) -> Error {
    Error::new(ErrorKind::Malformed, format!("the message's headers cannot be read: {why}"))
}

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut map = f.debug_map();
        for property in Property::ALL {
            match (property, self.get(property)) {
                (_, None) => continue,
                (Property::Headers, _) => map.entry(&property, &self.headers()),
                (Property::Timestamp, _) => map.entry(&property, &self.timestamp()),
                (Property::DeliveryMode | Property::Priority, Some([octet])) => {
                    map.entry(&property, octet)
                }
                (_, Some(text)) => map.entry(&property, &ShortStr(text)),
            };
        }
        map.finish()
    }
}
