//! Seeded inputs, and small helpers that several files share.

use bytes::{Buf, Bytes, BytesMut};
use leveret::internals::{Frame, FrameLimit, Outbox, raw};
use leveret::{ErrorKind, Message, Table, Value};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The same cases on every run.
pub fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(5672);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// Any short string; often one of a few, so that names collide, or the longest.
pub fn short_bytes() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        4 => vec(b'a'..b'c', 0..3),
        4 => vec(any::<u8>(), 4..12),
        1 => vec(any::<u8>(), 255),
    ]
}

/// Any value that can be sent.
pub fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Void),
        any::<bool>().prop_map(Value::Bool),
        any::<i8>().prop_map(Value::I8),
        any::<u8>().prop_map(Value::U8),
        any::<i16>().prop_map(Value::I16),
        any::<u16>().prop_map(Value::U16),
        any::<i32>().prop_map(Value::I32),
        any::<u32>().prop_map(Value::U32),
        any::<i64>().prop_map(Value::I64),
        any::<f32>().prop_filter("finite", |it| it.is_finite()).prop_map(Value::F32),
        any::<f64>().prop_filter("finite", |it| it.is_finite()).prop_map(Value::F64),
        any::<(u8, u32)>().prop_map(|(scale, value)| Value::Decimal { scale, value }),
        any::<u64>().prop_map(Value::Timestamp),
        vec(any::<u8>(), 0..300).prop_map(|text| Value::Text(text.into())),
        vec(any::<u8>(), 0..20).prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::Array),
            vec((short_bytes(), inner), 0..4).prop_map(|it| Value::Table(Table::from_iter(it))),
        ]
    })
}

pub fn table() -> impl Strategy<Value = Table> {
    vec((short_bytes(), value()), 0..5).prop_map(Table::from_iter)
}

/// `bytes` behind their length in four octets.
pub fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

pub fn frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &channel.to_be_bytes(), &sized(payload), &[0xCE]].concat()
}

/// The frames of input that arrives in these pieces and ends with a whole frame.
pub fn frames_of<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<Frame<Bytes>> {
    let (mut buffer, mut frames) = (BytesMut::new(), Vec::new());
    for piece in pieces {
        buffer.extend_from_slice(piece);
        frames.extend(std::iter::from_fn(|| Frame::take(&mut buffer).unwrap()));
    }
    assert!(buffer.is_empty(), "{} bytes are left over", buffer.len());
    frames
}

pub fn drain(mut outbox: Outbox) -> Bytes {
    outbox.copy_to_bytes(outbox.remaining())
}

/// A message that arrived with these properties.
pub fn received(properties: &[u8]) -> Message {
    raw::message(Bytes::copy_from_slice(properties), Bytes::new())
}

/// A message that arrived with these table entries as its headers, and with priority 7.
pub fn received_with_headers(entries: &[u8]) -> Message {
    received(&[b"\x28\x00", &sized(entries)[..], &[7]].concat())
}

/// What a publish finds of `message` under RabbitMQ's default `frame_max`.
pub fn check(message: &Message) -> leveret::Result<()> {
    raw::check(message, FrameLimit::new(131_072))
}

#[track_caller]
pub fn assert_invalid<T: std::fmt::Debug>(result: leveret::Result<T>, words: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "{word:?} is missing from: {error}");
    }
}
