//! Parsing and encoding field tables.

use bytes::{BufMut, Bytes};
use nom::Parser;

use super::field::{
    Field, MAX_NESTING, Malformed, Parsed, RawTable, long_bytes, put_long_bytes, short_bytes, take,
};
use super::text::ShortStr;
use super::value::{Key, Table, Value};
use crate::error::{Error, Result};

/// A table that has been checked and encoded.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EncodedTable(Bytes);

impl EncodedTable {
    /// `role` is what errors call an entry: "header" or "argument".
    pub fn new(role: &str, table: &Table) -> Result<Self> {
        let mut out = Vec::new();
        table.iter().try_for_each(|(name, value)| put_entry(&mut out, role, name, value))?;
        Ok(Self(out.into()))
    }

    pub fn raw(&self) -> RawTable<'_> {
        RawTable(&self.0)
    }
}

/// One entry of a [`RawTable`], with its value still encoded.
pub(super) struct RawEntry<'a> {
    name: &'a [u8],
    /// The input from the value on.
    value: &'a [u8],
    /// The whole entry.
    encoded: &'a [u8],
}

impl RawEntry<'_> {
    pub fn decode(&self) -> Result<Value, Malformed> {
        Malformed::finish(value(self.value, &Bytes::copy_from_slice, 1))
    }
}

impl<'a> RawTable<'a> {
    /// Decodes the table. All its strings share one copy, so none pins the frame that it came in.
    pub fn decode(self) -> Result<Table, Malformed> {
        let copy = Bytes::copy_from_slice(self.0);
        Malformed::finish(table(&copy, &|part| copy.slice_ref(part), 1))
    }

    /// The entries, none of them decoded. An error is the last item.
    #[inline]
    fn entries(self) -> impl Iterator<Item = Result<RawEntry<'a>, Malformed>> {
        let mut input = self.0;
        std::iter::from_fn(move || {
            let start = Some(std::mem::take(&mut input)).filter(|start| !start.is_empty())?;
            Some(Malformed::finish(short_bytes(start).and_then(|(value, name)| {
                (input, _) = skip_value(value)?;
                Ok((input, RawEntry { name, value, encoded: &start[..start.len() - input.len()] }))
            })))
        })
    }

    /// The encoded entries that are not called `name`.
    pub(super) fn without(self, name: &[u8]) -> Result<Vec<u8>, Malformed> {
        self.entries().try_fold(Vec::new(), |mut others, entry| {
            let entry = entry?;
            others.extend_from_slice(if entry.name == name { &[] } else { entry.encoded });
            Ok(others)
        })
    }

    /// The first entry called `name`.
    #[inline]
    pub(super) fn find(self, name: &[u8]) -> Result<Option<RawEntry<'a>>, Malformed> {
        self.entries().find(|entry| !matches!(entry, Ok(entry) if entry.name != name)).transpose()
    }
}

#[inline]
fn skip_value(input: &[u8]) -> Parsed<'_, &[u8]> {
    let (input, tag) = u8::parse(input)?;
    let width: usize = match tag {
        b'V' => 0,
        b't' | b'b' | b'B' => 1,
        b's' | b'u' => 2,
        b'I' | b'i' | b'f' => 4,
        b'D' => 5,
        b'l' | b'L' | b'd' | b'T' => 8,
        b'S' | b'x' | b'A' | b'F' => return long_bytes(input),
        unknown => return Malformed::ValueType(unknown).fail(),
    };
    take(width).parse(input)
}

/// Turns a part of the input into bytes that outlive it.
type Keep<'k> = &'k dyn Fn(&[u8]) -> Bytes;

fn table<'a>(input: &'a [u8], keep: Keep<'_>, depth: usize) -> Parsed<'a, Table> {
    let entry = (short_bytes.map(Key::new), |input| value(input, keep, depth));
    all(input, depth, entry).map(|(rest, entries)| (rest, Table::sorted(entries)))
}

/// Applies `item` until the contents of a table or array are used up.
fn all<'a, T>(
    mut input: &'a [u8],
    depth: usize,
    mut item: impl Parser<&'a [u8], Output = T, Error = Malformed>,
) -> Parsed<'a, Vec<T>> {
    if depth > MAX_NESTING {
        return Malformed::TooDeep.fail();
    }
    let mut items = Vec::new();
    while !input.is_empty() {
        let (rest, parsed) = item.parse(input)?;
        items.push(parsed);
        input = rest;
    }
    Ok((input, items))
}

fn value<'a>(input: &'a [u8], keep: Keep<'_>, depth: usize) -> Parsed<'a, Value> {
    let (input, tag) = u8::parse(input)?;
    match tag {
        b'V' => Ok((input, Value::Void)),
        b't' => u8::parse.map(|octet| Value::Bool(octet != 0)).parse(input),
        b'b' => i8::parse.map(Value::I8).parse(input),
        b'B' => u8::parse.map(Value::U8).parse(input),
        b's' => i16::parse.map(Value::I16).parse(input),
        b'u' => u16::parse.map(Value::U16).parse(input),
        b'I' => i32::parse.map(Value::I32).parse(input),
        b'i' => u32::parse.map(Value::U32).parse(input),
        b'l' | b'L' => i64::parse.map(Value::I64).parse(input),
        b'f' => f32::parse.map(Value::F32).parse(input),
        b'd' => f64::parse.map(Value::F64).parse(input),
        b'D' => (u8::parse, u32::parse)
            .map(|(scale, value)| Value::Decimal { scale, value })
            .parse(input),
        b'T' => u64::parse.map(Value::Timestamp).parse(input),
        b'S' => long_bytes.map(keep).map(Value::Text).parse(input),
        b'x' => long_bytes.map(keep).map(Value::Bytes).parse(input),
        b'A' => {
            let items = |input| all(input, depth + 1, |input| value(input, keep, depth + 1));
            long_bytes.and_then(items).map(Value::Array).parse(input)
        }
        b'F' => {
            let entries = |input| table(input, keep, depth + 1);
            long_bytes.and_then(entries).map(Value::Table).parse(input)
        }
        unknown => Malformed::ValueType(unknown).fail(),
    }
}

/// Why a value cannot be sent.
#[derive(Debug, thiserror::Error)]
enum Unsendable {
    #[error("has a name of {0} bytes; the limit is 255")]
    LongName(usize),
    #[error("holds NaN or infinity, which would make the broker close the connection")]
    NotFinite,
    #[error("nests deeper than {MAX_NESTING} levels")]
    TooDeep,
}

/// Appends one entry. After an error, `out` may end in part of it.
#[inline]
pub(super) fn put_entry(out: &mut Vec<u8>, role: &str, name: &[u8], value: &Value) -> Result<()> {
    put_named(out, name, value, 1).map_err(|why| {
        Error::invalid(format!("the {role} {:?} {why}", ShortStr(&name[..name.len().min(64)])))
    })
}

#[inline]
fn put_named(
    out: &mut Vec<u8>,
    name: &[u8],
    value: &Value,
    depth: usize,
) -> Result<(), Unsendable> {
    out.push(name.len().try_into().map_err(|_| Unsendable::LongName(name.len()))?);
    out.put_slice(name);
    put_value(out, value, depth)
}

fn put_value(out: &mut Vec<u8>, value: &Value, depth: usize) -> Result<(), Unsendable> {
    match value {
        Value::Void => out.push(b'V'),
        Value::Bool(flag) => tagged(out, b't').push(u8::from(*flag)),
        Value::I8(number) => tagged(out, b'b').put_i8(*number),
        Value::U8(number) => tagged(out, b'B').put_u8(*number),
        Value::I16(number) => tagged(out, b's').put_i16(*number),
        Value::U16(number) => tagged(out, b'u').put_u16(*number),
        Value::I32(number) => tagged(out, b'I').put_i32(*number),
        Value::U32(number) => tagged(out, b'i').put_u32(*number),
        Value::I64(number) => tagged(out, b'l').put_i64(*number),
        Value::F32(number) if number.is_finite() => tagged(out, b'f').put_f32(*number),
        Value::F64(number) if number.is_finite() => tagged(out, b'd').put_f64(*number),
        Value::F32(_) | Value::F64(_) => return Err(Unsendable::NotFinite),
        Value::Decimal { scale, value } => {
            tagged(out, b'D').push(*scale);
            out.put_u32(*value);
        }
        Value::Timestamp(seconds) => tagged(out, b'T').put_u64(*seconds),
        Value::Text(text) => put_long_bytes(tagged(out, b'S'), text),
        Value::Bytes(bytes) => put_long_bytes(tagged(out, b'x'), bytes),
        Value::Array(_) | Value::Table(_) if depth >= MAX_NESTING => {
            return Err(Unsendable::TooDeep);
        }
        Value::Array(items) => sized(tagged(out, b'A'), |out| {
            items.iter().try_for_each(|item| put_value(out, item, depth + 1))
        })?,
        Value::Table(table) => sized(tagged(out, b'F'), |out| {
            table.iter().try_for_each(|(name, value)| put_named(out, name, value, depth + 1))
        })?,
    }
    Ok(())
}

fn tagged(out: &mut Vec<u8>, tag: u8) -> &mut Vec<u8> {
    out.push(tag);
    out
}

/// Writes `contents` behind their length.
fn sized<T>(out: &mut Vec<u8>, contents: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    out.put_u32(0);
    let start = out.len();
    let result = contents(out);
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    result
}
