//! The types that a method's fields can have.

use bytes::{BufMut, BytesMut};
use nom::{IResult, Parser};

use crate::error::Error;

/// How deep tables and arrays may nest. RabbitMQ's own `x-death` takes three levels.
pub(super) const MAX_NESTING: usize = 64;

pub(super) type Parsed<'a, T> = IResult<&'a [u8], T, Malformed>;

/// Why bytes could not be parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("a field runs past the end of its frame")]
    Truncated,
    #[error("unknown frame type {0}")]
    FrameKind(u8),
    #[error("a frame lacks its end marker")]
    FrameEnd,
    #[error("a frame or message declares a size over the limit")]
    TooLarge,
    #[error("unknown method {0}.{1}")]
    Method(u16, u16),
    #[error("unknown table value type {0:#04x}")]
    ValueType(u8),
    #[error("tables nest deeper than {MAX_NESTING} levels")]
    TooDeep,
}

impl Malformed {
    #[inline]
    pub(super) fn finish<T>(parsed: Parsed<'_, T>) -> Result<T, Self> {
        match parsed {
            Ok((_, value)) => Ok(value),
            Err(nom::Err::Error(error) | nom::Err::Failure(error)) => Err(error),
            Err(nom::Err::Incomplete(_)) => Err(Self::Truncated),
        }
    }

    #[inline]
    pub(super) fn fail<'a, T>(self) -> Parsed<'a, T> {
        Err(nom::Err::Failure(self))
    }
}

impl nom::error::ParseError<&[u8]> for Malformed {
    fn from_error_kind(_: &[u8], _: nom::error::ErrorKind) -> Self {
        Self::Truncated
    }

    fn append(_: &[u8], _: nom::error::ErrorKind, other: Self) -> Self {
        other
    }
}

impl From<Malformed> for Error {
    fn from(malformed: Malformed) -> Self {
        Error::protocol(malformed)
    }
}

/// Up to 4 GiB of bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct LongStr<'a>(pub &'a [u8]);

// Passwords travel in long strings.
impl std::fmt::Debug for LongStr<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "<{} bytes>", self.0.len())
    }
}

/// A field table's entries, still encoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RawTable<'a>(pub &'a [u8]);

// nom's own `take` and number parsers make a call per field that cannot be inlined, which doubles
// the time to parse a delivery. These two stand in for them.

#[inline]
pub(super) fn take(count: usize) -> impl Fn(&[u8]) -> Parsed<'_, &[u8]> {
    move |input| match input.split_at_checked(count) {
        Some((taken, rest)) => Ok((rest, taken)),
        None => Malformed::Truncated.fail(),
    }
}

#[inline]
pub(super) fn array<const N: usize>(input: &[u8]) -> Parsed<'_, [u8; N]> {
    input
        .split_first_chunk()
        .map_or(Malformed::Truncated.fail(), |(taken, rest)| Ok((rest, *taken)))
}

#[inline]
pub(super) fn short_bytes(input: &[u8]) -> Parsed<'_, &[u8]> {
    let (input, length) = u8::parse(input)?;
    take(length.into())(input)
}

#[inline]
pub(super) fn long_bytes(input: &[u8]) -> Parsed<'_, &[u8]> {
    let (input, length) = u32::parse(input)?;
    take(length as usize)(input)
}

#[inline]
pub(super) fn put_long_bytes(out: &mut impl BufMut, bytes: &[u8]) {
    out.put_u32(bytes.len() as u32);
    out.put_slice(bytes);
}

/// The octet that a run of `bool` fields shares.
#[derive(Default)]
pub(super) struct Bits {
    octet: u8,
    used: u8,
}

pub(super) trait Field<'a>: Sized {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self>;
    fn put(&self, out: &mut BytesMut);

    /// Parses a field that may follow, or be part of, a run of bits.
    #[inline]
    fn parse_packed(input: &'a [u8], bits: &mut Bits) -> Parsed<'a, Self> {
        bits.used = 0;
        Self::parse(input)
    }

    #[inline]
    fn put_packed(&self, out: &mut BytesMut, bits: &mut Bits) {
        bits.used = 0;
        self.put(out);
    }
}

// No method has more than eight bits in a row.
impl<'a> Field<'a> for bool {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        Self::parse_packed(input, &mut Bits::default())
    }

    fn put(&self, out: &mut BytesMut) {
        self.put_packed(out, &mut Bits::default());
    }

    #[inline]
    fn parse_packed(mut input: &'a [u8], bits: &mut Bits) -> Parsed<'a, Self> {
        if bits.used == 0 {
            (input, bits.octet) = u8::parse(input)?;
        }
        let bit = bits.octet >> bits.used & 1 == 1;
        bits.used += 1;
        Ok((input, bit))
    }

    #[inline]
    fn put_packed(&self, out: &mut BytesMut, bits: &mut Bits) {
        match out.last_mut() {
            Some(octet) if bits.used > 0 => *octet |= u8::from(*self) << bits.used,
            _ => out.extend_from_slice(&[u8::from(*self)]),
        }
        bits.used += 1;
    }
}

macro_rules! number_fields {
    ($($number:ty),*) => {$(
        impl<'a> Field<'a> for $number {
            #[inline]
            fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
                array(input).map(|(rest, bytes)| (rest, Self::from_be_bytes(bytes)))
            }

            #[inline]
            fn put(&self, out: &mut BytesMut) {
                out.extend_from_slice(&self.to_be_bytes());
            }
        }
    )*};
}

number_fields!(u8, u16, u32, u64, i8, i16, i32, i64, f32, f64);

macro_rules! long_fields {
    ($($wrapper:ident),*) => {$(
        impl<'a> Field<'a> for $wrapper<'a> {
            fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
                long_bytes.map(Self).parse(input)
            }

            fn put(&self, out: &mut BytesMut) {
                put_long_bytes(out, self.0);
            }
        }
    )*};
}

long_fields!(LongStr, RawTable);
