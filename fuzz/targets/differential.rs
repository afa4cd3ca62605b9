//! Against the `amq-protocol` crate: whatever it reads, we read the same, and it reads what we
//! write.
//!
//! We accept more on purpose, as RabbitMQ delivers more: short strings that are not UTF-8, and
//! properties that are parsed only when asked for. We also ignore bytes after a method's last
//! field. Where we accept less, a comment says so.

#![no_main]

use amq_protocol::frame::{AMQPFrame, WriteContext, parse_frame};
use amq_protocol::protocol::basic::{AMQPProperties, parse_properties};
use amq_protocol::protocol::{AMQPClass, gen_class, parse_class};
use amq_protocol::types::parsing::parse_field_table;
use amq_protocol::types::{AMQPValue, FieldTable, ShortString};
use bytes::Bytes;
use leveret::internals::{
    ContentHeader, Encode, EncodedTable, Frame, FrameKind, Malformed, Method, RawTable, raw,
};
use leveret::{Property, Table, Value};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    compare_frames(input);
    compare_methods(input);
    compare_properties(input);
    compare_tables(input);
});

fn compare_frames(mut input: &[u8]) {
    while let Ok((rest, theirs)) = parse_frame(input) {
        let (kind, channel) = match theirs {
            // Only a client sends this. From a server it is a refusal, which the handshake reads.
            AMQPFrame::ProtocolHeader(_) => return,
            AMQPFrame::Method(channel, _) => (FrameKind::Method, channel),
            AMQPFrame::Header(channel, _) => (FrameKind::Header, channel),
            AMQPFrame::Body(channel, _) => (FrameKind::Body, channel),
            AMQPFrame::Heartbeat => (FrameKind::Heartbeat, 0),
            AMQPFrame::InvalidHeartbeat(channel) => (FrameKind::Heartbeat, channel),
        };
        let (our_rest, ours) = Frame::parse(input).unwrap().unwrap();
        assert_eq!((our_rest, ours.kind, ours.channel), (rest, kind, channel));
        match (theirs, ContentHeader::parse(ours.payload)) {
            (AMQPFrame::Method(..), _) => compare_methods(ours.payload),
            (AMQPFrame::Header(_, theirs), Ok(ours)) => {
                assert_eq!(ours.body_size as u64, theirs.body_size);
                compare_properties(ours.properties);
            }
            // No RabbitMQ can be set to take a larger body.
            (AMQPFrame::Header(_, theirs), Err(_)) => assert!(theirs.body_size > 512 << 20),
            (AMQPFrame::Body(_, body), _) => assert_eq!(ours.payload, body),
            _ => {}
        }
        input = rest;
    }
}

fn compare_methods(payload: &[u8]) {
    let Ok((rest, theirs)) = parse_class(payload) else { return };
    // The `access` class left the protocol with 0-8.
    if matches!(theirs, AMQPClass::Access(_)) {
        return;
    }
    let written = Method::parse(payload).unwrap().to_bytes();
    assert_eq!(written.len(), payload.len() - rest.len());
    let (_, reread) = parse_class(&written[..]).unwrap();
    assert_same(&reread, &theirs);

    if let Ok(context) = gen_class(&theirs)(WriteContext::from(Vec::new())) {
        assert_eq!(Method::parse(&context.write).unwrap().to_bytes(), context.write);
    }
}

fn compare_properties(encoded: &[u8]) {
    let Ok((_, theirs)): Result<(_, AMQPProperties), _> = parse_properties(encoded) else { return };
    let ours = raw::properties(Bytes::copy_from_slice(encoded));
    let texts = [
        (ours.content_type(), theirs.content_type()),
        (ours.content_encoding(), theirs.content_encoding()),
        (ours.correlation_id(), theirs.correlation_id()),
        (ours.reply_to(), theirs.reply_to()),
        (ours.expiration(), theirs.expiration()),
        (ours.message_id(), theirs.message_id()),
        (ours.kind(), theirs.kind()),
        (ours.user_id(), theirs.user_id()),
        (ours.app_id(), theirs.app_id()),
        (ours.cluster_id(), theirs.cluster_id()),
    ];
    for (ours, theirs) in texts {
        let ours = ours.map(|text| text.to_str().unwrap());
        assert_eq!(ours, theirs.as_ref().map(ShortString::as_str));
    }
    assert_eq!(ours.delivery_mode(), *theirs.delivery_mode());
    assert_eq!(ours.priority(), *theirs.priority());
    assert_eq!(ours.timestamp(), *theirs.timestamp());
    assert_eq!(ours.has(Property::Headers), theirs.headers().is_some());

    // Of two entries with one name they keep the last, and RabbitMQ the first. So only the names
    // are compared here, and values once our encoder has dropped the duplicates.
    if let (Ok(ours), Some(theirs)) = (ours.headers(), theirs.headers()) {
        assert_same_names(&ours, theirs);
        compare_values(&ours);
    }
}

fn compare_tables(entries: &[u8]) {
    match (RawTable(entries).decode(), their_table(entries)) {
        (Ok(ours), Some(theirs)) => {
            assert_same_names(&ours, &theirs);
            compare_values(&ours);
        }
        // RabbitMQ refuses the specification's `U`, and how deep to nest is each codec's choice.
        (Err(Malformed::ValueType(b'U') | Malformed::TooDeep), _) | (_, None) => {}
        (Err(why), Some(theirs)) => panic!("{why}, but they read {theirs:?}"),
    }
}

fn compare_values(ours: &Table) {
    let Ok(encoded) = EncodedTable::new("header", ours) else { return };
    match their_table(encoded.raw().0) {
        Some(theirs) => assert_eq!(*ours, table(&theirs)),
        None => assert!(is_beyond_them(&Value::Table(ours.clone()), 0), "they refuse {ours:?}"),
    }
}

fn is_beyond_them(value: &Value, depth: usize) -> bool {
    let inner = |value| is_beyond_them(value, depth + 1);
    match value {
        Value::Array(_) | Value::Table(_) if depth >= amq_protocol::types::MAX_FIELD_NESTING => {
            true
        }
        Value::Array(items) => items.iter().any(inner),
        Value::Table(table) => {
            table.iter().any(|(name, value)| str::from_utf8(name).is_err() || inner(value))
        }
        _ => false,
    }
}

fn their_table(entries: &[u8]) -> Option<FieldTable> {
    let sized = [&(entries.len() as u32).to_be_bytes(), entries].concat();
    parse_field_table(&sized[..]).ok().map(|(_, table)| table)
}

fn table(theirs: &FieldTable) -> Table {
    theirs.into_iter().map(|(name, theirs)| (name.as_str(), value(theirs))).collect()
}

fn value(theirs: &AMQPValue) -> Value {
    match theirs {
        AMQPValue::Void => Value::Void,
        AMQPValue::Boolean(flag) => Value::Bool(*flag),
        AMQPValue::ShortShortInt(number) => Value::I8(*number),
        AMQPValue::ShortShortUInt(number) => Value::U8(*number),
        AMQPValue::ShortInt(number) => Value::I16(*number),
        AMQPValue::ShortUInt(number) => Value::U16(*number),
        AMQPValue::LongInt(number) => Value::I32(*number),
        AMQPValue::LongUInt(number) => Value::U32(*number),
        AMQPValue::LongLongInt(number) => Value::I64(*number),
        AMQPValue::Float(number) => Value::F32(*number),
        AMQPValue::Double(number) => Value::F64(*number),
        AMQPValue::DecimalValue(it) => Value::Decimal { scale: it.scale, value: it.value },
        AMQPValue::Timestamp(seconds) => Value::Timestamp(*seconds),
        AMQPValue::LongString(text) => Value::Text(text.as_bytes().to_vec().into()),
        AMQPValue::ByteArray(bytes) => bytes.as_slice().into(),
        AMQPValue::FieldArray(items) => Value::Array(items.into_iter().map(value).collect()),
        AMQPValue::FieldTable(inner) => Value::Table(table(inner)),
        AMQPValue::ShortString(_) => unreachable!("no tag stands for a short string"),
    }
}

fn assert_same_names(ours: &Table, theirs: &FieldTable) {
    let names = theirs.into_iter().map(|(name, _)| name.as_str().as_bytes());
    assert!(ours.iter().map(|(name, _)| name).eq(names), "{ours:?} is not {theirs:?}");
}

/// NaN is unequal to itself, but prints the same.
fn assert_same(actual: &AMQPClass, expected: &AMQPClass) {
    if actual != expected {
        assert_eq!(format!("{actual:?}"), format!("{expected:?}"));
    }
}
