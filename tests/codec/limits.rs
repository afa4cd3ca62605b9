//! Each stated limit, from both sides.

use bytes::{Bytes, BytesMut};
use leveret::internals::{ContentHeader, Frame, FrameLimit, Malformed, Method, RawTable, raw};
use leveret::{ErrorKind, Message, Table, Value};

use crate::heap::peak_during;
use crate::support::{assert_invalid, check, received_with_headers};

const MIB: usize = 1 << 20;

/// Arrays and tables in turn, which make `levels` with the table that holds them.
fn nested(levels: usize) -> Value {
    (1..levels).fold(Value::Void, |inner, level| match level % 2 {
        0 => Value::Array(vec![inner]),
        _ => Value::Table(Table::new().with("inner", inner)),
    })
}

/// An entry of arrays, which make `levels` with the table that holds it.
fn nested_entry(levels: u32) -> Vec<u8> {
    let array = |inner: u32| [&b"A"[..], &(5 * inner).to_be_bytes()].concat();
    b"\x04deep".iter().copied().chain((0..levels - 1).rev().flat_map(array)).collect()
}

fn frame_prefix(kind: u8, size: usize) -> Vec<u8> {
    [&[kind, 0, 1][..], &(size as u32).to_be_bytes()].concat()
}

fn content_header(body_size: u64) -> Vec<u8> {
    [&b"\0\x3c\0\0"[..], &body_size.to_be_bytes(), b"\0\0"].concat()
}

#[test]
fn tables_are_written_to_64_levels() {
    let message = Message::text("").header("deep", nested(64));
    check(&message).unwrap();
    assert_eq!(message.properties().header("deep").unwrap(), Some(nested(64)));
    assert_invalid(check(&message.header("deeper", nested(65))), &["\"deeper\"", "64 levels"]);
}

#[test]
fn tables_are_read_to_64_levels() {
    assert_eq!(RawTable(&nested_entry(64)).decode().unwrap().len(), 1);
    assert_eq!(RawTable(&nested_entry(65)).decode(), Err(Malformed::TooDeep));
}

#[test]
fn a_header_nested_past_any_stack_fails_alone() {
    let message = received_with_headers(&[&nested_entry(100_000)[..], b"\x01bt\x01"].concat());
    let error = message.properties().header("deep").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Malformed);
    assert!(error.to_string().contains("64 levels"), "{error}");
    assert_eq!(message.properties().header("b").unwrap(), Some(true.into()));
}

#[test]
fn headers_may_fill_one_frame_exactly() {
    // Framing 8, class, weight and size 12, flags 2, table length 4, entry 7, delivery mode 1.
    const OVERHEAD: usize = 34;
    let filling = |size: usize| Message::bytes("").header("h", vec![0u8; size - OVERHEAD]);
    for frame_max in [4096, 131_072] {
        let limit = FrameLimit::new(frame_max as u32);
        raw::check(&filling(frame_max), limit).unwrap();
        assert_invalid(raw::check(&filling(frame_max + 1), limit), &["headers", "frame_max"]);
    }
}

#[test]
fn a_body_is_sent_up_to_512_mib() {
    // Zeroed memory that is never touched costs nothing.
    let body = Bytes::from(vec![0; 512 * MIB + 1]);
    check(&Message::bytes(body.slice(1..))).unwrap();
    assert_invalid(check(&Message::bytes(body)), &["body", "512 MiB"]);
}

#[test]
fn a_body_is_received_up_to_512_mib() {
    let size = |size| ContentHeader::parse(&content_header(size)).map(|header| header.body_size);
    assert_eq!(size(512 << 20), Ok(512 * MIB));
    assert_eq!(size((512 << 20) + 1), Err(Malformed::TooLarge));
    assert_eq!(size(u64::MAX), Err(Malformed::TooLarge));
}

#[test]
fn an_oversized_frame_is_refused_from_its_first_seven_bytes() {
    for (kind, limit) in [(1, 16 * MIB), (2, 16 * MIB), (3, 512 * MIB)] {
        assert_eq!(Frame::parse(&frame_prefix(kind, limit)), Ok(None));
        assert_eq!(Frame::parse(&frame_prefix(kind, limit + 1)), Err(Malformed::TooLarge));
    }
}

#[test]
fn a_declared_size_allocates_nothing() {
    let peak = peak_during(|| {
        let mut buffer = BytesMut::from(&frame_prefix(3, 512 * MIB)[..]);
        assert_eq!(Frame::take(&mut buffer), Ok(None));
        assert_eq!(Method::parse(b"\0\x0a\0\x14\xff\xff\xff\xff"), Err(Malformed::Truncated));
        for tag in *b"SxAF" {
            let entry = [1, b'k', tag, 0xff, 0xff, 0xff, 0xff, 0];
            assert_eq!(RawTable(&entry).decode(), Err(Malformed::Truncated));
            received_with_headers(&entry).properties().header("k").unwrap_err();
        }
    });
    assert!((1..1024).contains(&peak), "{peak} bytes were allocated");
}

#[test]
fn a_declared_body_size_allocates_nothing() {
    let mut session = crate::session::Opened::with_channel();
    let peak = peak_during(|| {
        session.receive(1, 1, b"\0\x3c\0\x32\x01\x38\0\0\0");
        session.receive(2, 1, &content_header(512 << 20));
        session.receive(3, 1, b"the first bytes");
    });
    assert!(peak < 1024, "{peak} bytes were allocated");
    assert_eq!(session.session.status(), leveret::Status::Connected);
}
