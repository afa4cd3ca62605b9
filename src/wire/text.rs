//! Short strings: names, keys and most properties.

use std::fmt;
use std::sync::Arc;

use bytes::BytesMut;
use nom::Parser;

use super::field::{Field, Parsed, short_bytes};
use crate::error::{Error, ErrorKind, Result};

/// At most 255 bytes that are usually text: a routing key, a name or a property.
///
/// RabbitMQ delivers these unchecked, so they stay bytes until asked for. `Display` replaces what
/// is not UTF-8.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ShortStr<'a>(pub(super) &'a [u8]);

impl<'a> ShortStr<'a> {
    /// Checks the length of `bytes`; the error names `field`.
    #[inline]
    pub(crate) fn new(field: &str, bytes: &'a (impl AsRef<[u8]> + ?Sized)) -> Result<Self> {
        match bytes.as_ref() {
            bytes if bytes.len() <= usize::from(u8::MAX) => Ok(Self(bytes)),
            bytes => Err(too_long(field, bytes.len())),
        }
    }

    pub(crate) const fn literal(text: &'static str) -> Self {
        assert!(text.len() <= u8::MAX as usize);
        Self(text.as_bytes())
    }

    /// The bytes as they were sent.
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// The text, or [`Malformed`](ErrorKind::Malformed) if it is not UTF-8.
    pub fn to_str(self) -> Result<&'a str> {
        str::from_utf8(self.0)
            .map_err(|_| Error::new(ErrorKind::Malformed, format!("{self:?} is not UTF-8")))
    }
}

#[cold]
fn too_long(field: &str, length: usize) -> Error {
    Error::invalid(format!("the {field} is {length} bytes long; the limit is 255"))
}

impl<'a> Field<'a> for ShortStr<'a> {
    #[inline]
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        short_bytes.map(Self).parse(input)
    }

    #[inline]
    fn put(&self, out: &mut BytesMut) {
        out.extend_from_slice(&[self.0.len() as u8]);
        out.extend_from_slice(self.0);
    }
}

impl AsRef<[u8]> for ShortStr<'_> {
    fn as_ref(&self) -> &[u8] {
        self.0
    }
}

impl PartialEq<&str> for ShortStr<'_> {
    fn eq(&self, other: &&str) -> bool {
        self.0 == other.as_bytes()
    }
}

impl fmt::Display for ShortStr<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&String::from_utf8_lossy(self.0))
    }
}

impl fmt::Debug for ShortStr<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match str::from_utf8(self.0) {
            Ok(text) => text.fmt(f),
            Err(_) => write!(f, "b\"{}\"", self.0.escape_ascii()),
        }
    }
}

/// An owned short string that is UTF-8, as RabbitMQ demands everywhere but in a publish.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(Arc<str>);

impl Name {
    pub fn new(field: &str, text: &str) -> Result<Self> {
        ShortStr::new(field, text).map(|_| Self(text.into()))
    }

    /// The name of a queue or an exchange. RabbitMQ strips line breaks from these when it declares
    /// but not when it routes, so a name with one would never receive its messages.
    pub fn of_entity(field: &str, text: &str) -> Result<Self> {
        if text.contains(['\r', '\n']) {
            return Err(Error::invalid(format!("the {field} {text:?} holds a line break")));
        }
        Self::new(field, text)
    }

    #[inline]
    pub fn short(&self) -> ShortStr<'_> {
        ShortStr(self.0.as_bytes())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}
