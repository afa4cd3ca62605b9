//! A body with its properties, ready to publish.

use std::time::Duration;

use bytes::Bytes;

use super::frame::{ContentHeader, FrameLimit, MAX_BODY};
use super::properties::{Properties, Property};
use super::table_codec::EncodedTable;
use super::text::ShortStr;
use super::value::Table;
use super::value::Value;
use crate::error::{Error, Result};

/// RabbitMQ's longest expiration, ten years, in milliseconds.
const MAX_EXPIRATION: u64 = 315_360_000_000;

// Flags, then a content type if any, then the persistent delivery mode.
const TEXT: &[u8] = b"\x90\x00\x0atext/plain\x02";
const JSON: &[u8] = b"\x90\x00\x10application/json\x02";
const BINARY: &[u8] = b"\x10\x00\x02";

/// A message to publish. It is persistent unless made [`transient`](Self::transient).
///
/// Strings convert to [`text`](Self::text) messages and bytes to [`bytes`](Self::bytes) messages.
/// A setter that is given something the broker cannot take does not fail; the publish does, with
/// [`Invalid`](crate::ErrorKind::Invalid) and the name of the field, and nothing is sent.
///
/// ```
/// use std::time::Duration;
///
/// let message = leveret::Message::json(r#"{"id":7}"#)
///     .header("source", "api")
///     .expires_in(Duration::from_secs(60));
/// assert_eq!(message.properties().expiration().unwrap(), "60000");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Message {
    body: Bytes,
    properties: Properties,
    fault: Option<Error>,
    has_bcc: bool,
}

macro_rules! text_setters {
    ($($(#[$doc:meta])* $setter:ident: $property:ident;)*) => {$(
        $(#[$doc])*
        pub fn $setter(self, value: impl AsRef<[u8]>) -> Self {
            self.with_text(Property::$property, stringify!($setter), value.as_ref())
        }
    )*};
}

impl Message {
    /// A message of type `text/plain`.
    pub fn text(text: impl Into<String>) -> Self {
        Self::typed(text.into().into(), TEXT)
    }

    /// A message of type `application/json`, from JSON that is already serialized.
    pub fn json(json: impl Into<Bytes>) -> Self {
        Self::typed(json.into(), JSON)
    }

    /// A message with no content type, unless one is [set](Self::content_type).
    #[inline]
    pub fn bytes(bytes: impl Into<Bytes>) -> Self {
        Self::typed(bytes.into(), BINARY)
    }

    /// The body.
    #[inline]
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// The properties and headers.
    #[inline]
    pub fn properties(&self) -> &Properties {
        &self.properties
    }

    /// Replaces the body, keeping the properties.
    #[inline]
    pub fn with_body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    text_setters! {
        /// Sets the body's MIME type.
        content_type: ContentType;
        /// Names the body's compression or other encoding. The body is not changed.
        content_encoding: ContentEncoding;
        /// Sets what ties a reply to its request.
        correlation_id: CorrelationId;
        /// Says where a reply should go.
        reply_to: ReplyTo;
        /// Names this message, so that a consumer can spot a duplicate.
        message_id: MessageId;
        /// Names this kind of message (`type` in the protocol).
        kind: Kind;
        /// Names the publisher. The broker refuses any name but the login's, unless that user has
        /// the `impersonator` tag.
        user_id: UserId;
        /// Names the publishing application.
        app_id: AppId;
        /// Sets a property that RabbitMQ passes on but does not use.
        cluster_id: ClusterId;
    }

    /// Sets a header, replacing any of that name. The broker also routes the message to the keys
    /// in `CC` and `BCC`, which must be arrays.
    pub fn header(mut self, name: impl AsRef<[u8]>, value: impl Into<Value>) -> Self {
        let (name, value) = (name.as_ref(), value.into());
        let result = self.note_routing(name, &value);
        let result = result.and_then(|()| self.properties.set_header(name, Some(&value)));
        self.noting(result)
    }

    /// Replaces all headers.
    pub fn headers(mut self, headers: &Table) -> Self {
        let noted = headers.iter().try_for_each(|(name, value)| self.note_routing(name, value));
        match noted.and_then(|()| EncodedTable::new("header", headers)) {
            Ok(table) => self.with(Property::Headers, table.raw().0),
            Err(error) => self.noting(Err(error)),
        }
    }

    /// Removes a header.
    pub fn without_header(mut self, name: impl AsRef<[u8]>) -> Self {
        let result = self.properties.set_header(name.as_ref(), None);
        self.noting(result)
    }

    /// Removes a property.
    pub fn without(mut self, property: Property) -> Self {
        let result = self.properties.set(property, None);
        self.noting(result)
    }

    /// Lets a classic queue lose the message when the broker restarts.
    pub fn transient(self) -> Self {
        self.delivery_mode(1)
    }

    /// Sets the delivery mode as a number: 1 is transient, 2 is persistent.
    pub fn delivery_mode(self, mode: u8) -> Self {
        self.with(Property::DeliveryMode, &[mode])
    }

    /// Sets the rank in a priority queue; higher goes first.
    pub fn priority(self, priority: u8) -> Self {
        self.with(Property::Priority, &[priority])
    }

    /// Sets the timestamp, in seconds since the Unix epoch.
    pub fn timestamp(self, seconds: u64) -> Self {
        self.with(Property::Timestamp, &seconds.to_be_bytes())
    }

    /// Has the broker drop or dead-letter the message once it has waited this long in a queue.
    /// Rounded up to a millisecond; at most ten years.
    pub fn expires_in(self, time: Duration) -> Self {
        self.expiration(time.as_nanos().div_ceil(1_000_000).to_string())
    }

    /// Sets the expiration as the protocol has it: a number of milliseconds, as text.
    pub fn expiration(self, milliseconds: impl AsRef<[u8]>) -> Self {
        let text = String::from_utf8_lossy(milliseconds.as_ref());
        if text.parse().is_ok_and(|number: u64| number <= MAX_EXPIRATION) {
            return self.with_text(Property::Expiration, "expiration", text.as_bytes());
        }
        self.noting(Err(Error::invalid(format!(
            "the expiration {text:?} is not a number of milliseconds from 0 to {MAX_EXPIRATION}"
        ))))
    }

    #[inline]
    pub(crate) fn from_parts(properties: Properties, body: Bytes) -> Self {
        Self { body, properties, fault: None, has_bcc: false }
    }

    /// Fails with [`Invalid`](crate::ErrorKind::Invalid) where a publish to any broker would, and
    /// names the field.
    pub fn validate(&self) -> Result<()> {
        self.check(FrameLimit::new(0))
    }

    /// Fails if the message cannot be sent in frames of this size.
    #[inline]
    pub(crate) fn check(&self, limit: FrameLimit) -> Result<()> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        if self.body.len() > MAX_BODY {
            let size = self.body.len();
            return Err(Error::invalid(format!("the body is {size} bytes; the limit is 512 MiB")));
        }
        let header = ContentHeader::PREFIX + self.properties.encoded().len();
        limit.check("the message's headers and properties", header)
    }

    pub(crate) fn has_bcc(&self) -> bool {
        self.has_bcc
    }

    /// The memory that the body and the properties take.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.body.len() + self.properties.encoded().len()
    }

    #[inline]
    fn typed(body: Bytes, properties: &'static [u8]) -> Self {
        Self::from_parts(Properties::from_encoded(Bytes::from_static(properties)), body)
    }

    fn note_routing(&mut self, name: &[u8], value: &Value) -> Result<()> {
        self.has_bcc |= name == b"BCC";
        if matches!(name, b"CC" | b"BCC") && !matches!(value, Value::Array(_)) {
            let name = ShortStr(name);
            return Err(Error::invalid(format!("the header {name:?} must be an array of keys")));
        }
        Ok(())
    }

    fn with_text(self, property: Property, field: &str, text: &[u8]) -> Self {
        match ShortStr::new(field, text) {
            Ok(_) => self.with(property, text),
            Err(error) => self.noting(Err(error)),
        }
    }

    fn with(mut self, property: Property, value: &[u8]) -> Self {
        let result = self.properties.set(property, Some(value));
        self.noting(result)
    }

    /// Keeps the first fault for the publish to report.
    #[inline]
    fn noting(mut self, result: Result<()>) -> Self {
        if let Err(fault) = result {
            self.fault.get_or_insert(fault);
        }
        self
    }
}

macro_rules! conversions {
    ($($from:ty => $constructor:expr;)*) => {$(
        impl From<$from> for Message {
            #[inline]
            fn from(body: $from) -> Self {
                $constructor(body)
            }
        }
    )*};
}

conversions! {
    &str => Self::text;
    &String => Self::text;
    String => Self::text;
    Bytes => Self::bytes;
    Vec<u8> => Self::bytes;
    &[u8] => |body| Self::bytes(Bytes::copy_from_slice(body));
}

impl<const N: usize> From<&[u8; N]> for Message {
    fn from(body: &[u8; N]) -> Self {
        body.as_slice().into()
    }
}

impl Error {
    /// Has the error [hand back](Self::into_message) `message`.
    #[must_use]
    pub fn with_message(self, message: Message) -> Self {
        self.attach(message)
    }

    /// The message of a failed publish, to keep or to publish again. `None` for other errors.
    pub fn into_message(self) -> Option<Message> {
        self.attachment().cloned()
    }
}
