//! Field tables and their values, which can hold each other.

use std::fmt;

use bytes::Bytes;

use super::small_bytes::SmallBytes;
use super::text::ShortStr;

/// A header or argument, with the type that RabbitMQ gives it.
///
/// Rust's text converts to [`Text`](Self::Text) and its byte slices to [`Bytes`](Self::Bytes).
/// The protocol has no unsigned 64-bit integer, and RabbitMQ has no short string in tables.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// No value (`V`).
    Void,
    /// A boolean (`t`).
    Bool(bool),
    /// A signed 8-bit integer (`b`).
    I8(i8),
    /// An unsigned 8-bit integer (`B`).
    U8(u8),
    /// A signed 16-bit integer (`s`).
    I16(i16),
    /// An unsigned 16-bit integer (`u`).
    U16(u16),
    /// A signed 32-bit integer (`I`).
    I32(i32),
    /// An unsigned 32-bit integer (`i`).
    U32(u32),
    /// A signed 64-bit integer (`l`, and `L` when read).
    I64(i64),
    /// A 32-bit float (`f`). Only finite ones can be sent.
    F32(f32),
    /// A 64-bit float (`d`). Only finite ones can be sent.
    F64(f64),
    /// `value` ÷ 10^`scale` (`D`).
    Decimal {
        /// The number of decimal places.
        scale: u8,
        /// The digits, unsigned as RabbitMQ reads them.
        value: u32,
    },
    /// Seconds since the Unix epoch (`T`).
    Timestamp(u64),
    /// A long string (`S`): usually UTF-8, but RabbitMQ does not check.
    Text(Bytes),
    /// A byte array (`x`).
    Bytes(Bytes),
    /// A list (`A`).
    Array(Vec<Value>),
    /// A nested table (`F`).
    Table(Table),
}

impl Value {
    /// The text, if this is a long string in UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) => str::from_utf8(text).ok(),
            _ => None,
        }
    }

    /// The bytes of a long string or a byte array.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Text(bytes) | Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The number, if this is an integer of any width.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::I8(number) => Some(number.into()),
            Self::U8(number) => Some(number.into()),
            Self::I16(number) => Some(number.into()),
            Self::U16(number) => Some(number.into()),
            Self::I32(number) => Some(number.into()),
            Self::U32(number) => Some(number.into()),
            Self::I64(number) => Some(number),
            _ => None,
        }
    }
}

/// Text, numbers and booleans as people write them, and other values as `Debug` has them.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.as_i64()) {
            (_, Some(number)) => number.fmt(f),
            (Self::Text(text), _) => String::from_utf8_lossy(text).fmt(f),
            (Self::Bool(flag), _) => flag.fmt(f),
            (Self::F32(number), _) => number.fmt(f),
            (Self::F64(number), _) => number.fmt(f),
            (Self::Timestamp(seconds), _) => seconds.fmt(f),
            _ => write!(f, "{self:?}"),
        }
    }
}

macro_rules! conversions {
    ($($from:ty => |$value:pat_param| $into:expr;)*) => {$(
        impl From<$from> for Value {
            fn from($value: $from) -> Self {
                $into
            }
        }
    )*};
}

conversions! {
    bool => |value| Self::Bool(value);
    i8 => |value| Self::I8(value);
    u8 => |value| Self::U8(value);
    i16 => |value| Self::I16(value);
    u16 => |value| Self::U16(value);
    i32 => |value| Self::I32(value);
    u32 => |value| Self::U32(value);
    i64 => |value| Self::I64(value);
    f32 => |value| Self::F32(value);
    f64 => |value| Self::F64(value);
    &str => |text| Self::Text(Bytes::copy_from_slice(text.as_bytes()));
    &String => |text| text.as_str().into();
    String => |text| Self::Text(text.into());
    &[u8] => |bytes| Self::Bytes(Bytes::copy_from_slice(bytes));
    Vec<u8> => |bytes| Self::Bytes(bytes.into());
    Bytes => |bytes| Self::Bytes(bytes);
    Vec<Value> => |items| Self::Array(items);
    Table => |table| Self::Table(table);
}

/// Most names fit in this without an allocation.
pub(super) type Key = SmallBytes<22>;

/// Named values: a message's headers, or the arguments of a queue, binding or consumer.
///
/// Names are bytes and are kept sorted. Of two entries with one name, the first counts, as it does
/// for RabbitMQ.
///
/// ```
/// let table = leveret::Table::new().with("x-match", "all").with("level", 3);
/// assert_eq!(table.get("level").and_then(|level| level.as_i64()), Some(3));
/// ```
#[derive(Clone, Default, PartialEq)]
pub struct Table(Vec<(Key, Value)>);

impl Table {
    /// An empty table.
    pub fn new() -> Self {
        Self::default()
    }

    /// This table, with `name` set to `value`.
    #[must_use]
    pub fn with(mut self, name: impl AsRef<[u8]>, value: impl Into<Value>) -> Self {
        self.insert(name, value);
        self
    }

    /// Sets `name` to `value`.
    pub fn insert(&mut self, name: impl AsRef<[u8]>, value: impl Into<Value>) {
        match self.position(name.as_ref()) {
            Ok(index) => self.0[index].1 = value.into(),
            Err(index) => self.0.insert(index, (Key::new(name.as_ref()), value.into())),
        }
    }

    /// The value of `name`.
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&Value> {
        self.position(name.as_ref()).ok().map(|index| &self.0[index].1)
    }

    /// Takes `name` out of the table.
    pub fn remove(&mut self, name: impl AsRef<[u8]>) -> Option<Value> {
        self.position(name.as_ref()).ok().map(|index| self.0.remove(index).1)
    }

    /// The entries, in the order of their names.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u8], &Value)> {
        self.0.iter().map(|(name, value)| (&name[..], value))
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn position(&self, name: &[u8]) -> Result<usize, usize> {
        self.0.binary_search_by(|(other, _)| other[..].cmp(name))
    }

    pub(super) fn sorted(mut entries: Vec<(Key, Value)>) -> Self {
        // From 3.13 the broker has done this already.
        if !entries.is_sorted_by(|a, b| a.0[..] < b.0[..]) {
            entries.sort_by(|a, b| a.0.cmp(&b.0));
            entries.dedup_by(|later, first| later.0 == first.0);
        }
        Self(entries)
    }
}

impl<N: AsRef<[u8]>, V: Into<Value>> FromIterator<(N, V)> for Table {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(entries: I) -> Self {
        let own = |(name, value): (N, V)| (Key::new(name.as_ref()), value.into());
        Self::sorted(entries.into_iter().map(own).collect())
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(name, value)| (ShortStr(name), value))).finish()
    }
}
