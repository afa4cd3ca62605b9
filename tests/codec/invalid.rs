//! What the broker would refuse is an error that names the field, and is never written.

use std::time::Duration;

use leveret::internals::method::BasicPublish;
use leveret::internals::{EncodedTable, Name};
use leveret::{ErrorKind, Message, Table, Value};

use crate::properties::TEXTS;
use crate::session::Opened;
use crate::support::{assert_invalid, check};

fn message() -> Message {
    Message::text("hello")
}

#[test]
fn a_property_holds_255_bytes_and_no_more() {
    for (_, field, set, _) in TEXTS {
        check(&set(message(), vec![b'a'; 255])).unwrap();
        assert_invalid(check(&set(message(), vec![b'a'; 256])), &[field, "256", "255"]);
    }
}

#[test]
fn a_name_is_measured_in_bytes() {
    Name::of_entity("queue name", &"a".repeat(255)).unwrap();
    assert_invalid(Name::of_entity("queue name", &"é".repeat(128)), &["queue name", "256"]);
}

#[test]
fn a_name_with_a_line_break_is_refused() {
    for name in ["jobs\n", "jo\rbs"] {
        assert_invalid(Name::of_entity("queue name", name), &["queue name", "line break"]);
    }
}

#[test]
fn a_header_name_holds_255_bytes_at_any_depth() {
    let (longest, long) = ("n".repeat(255), "n".repeat(256));
    check(&message().header(longest, 1)).unwrap();
    assert_invalid(check(&message().header(&long, 1)), &["header \"nnn", "256"]);
    let inner = Table::new().with(long, 1);
    assert_invalid(check(&message().header("outer", inner)), &["header \"outer\"", "256"]);
}

#[test]
fn nan_and_infinity_are_refused_at_any_depth() {
    let singles = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY].map(Value::from);
    let doubles = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].map(Value::from);
    for number in singles.into_iter().chain(doubles) {
        let buried = Value::from(Table::new().with("inner", vec![number.clone()]));
        for value in [number, buried] {
            let table = Table::new().with("score", value.clone());
            assert_invalid(check(&message().header("score", value)), &["header \"score\"", "NaN"]);
            assert_invalid(check(&message().headers(&table)), &["header \"score\""]);
            assert_invalid(EncodedTable::new("argument", &table), &["argument \"score\""]);
        }
    }
}

#[test]
fn an_expiration_is_whole_milliseconds_up_to_ten_years() {
    for good in ["0", "315360000000"] {
        check(&message().expiration(good)).unwrap();
    }
    for bad in ["", "-1", "1.5", "60s", " 5", "1e3", "315360000001", "99999999999999999999999"] {
        assert_invalid(check(&message().expiration(bad)), &["expiration", bad]);
    }
    assert_invalid(check(&message().expiration(b"\xff")), &["expiration"]);
    assert_invalid(check(&message().expiration("0".repeat(256))), &["expiration"]);
    assert_invalid(check(&message().expires_in(Duration::MAX)), &["expiration"]);
}

#[test]
fn cc_and_bcc_must_be_arrays() {
    for name in ["CC", "BCC"] {
        check(&message().header(name, vec![Value::from("key")])).unwrap();
        assert_invalid(check(&message().header(name, "key")), &[name, "array"]);
        assert_invalid(check(&message().headers(&Table::new().with(name, 1))), &[name, "array"]);
    }
}

#[test]
fn the_first_fault_is_reported_whatever_follows() {
    let faulty = message().expiration("soon").header("n", f64::NAN).priority(1).with_body("other");
    assert_invalid(check(&faulty), &["expiration"]);
}

#[test]
fn a_refused_header_leaves_the_others_as_they_were() {
    let faulty = message().header("a", 1).header("a", vec![2.into(), Value::from(f32::NAN)]);
    assert_eq!(faulty.properties().headers().unwrap(), Table::new().with("a", 1));
}

#[test]
fn an_invalid_message_is_handed_back_and_nothing_is_written() {
    let mut opened = Opened::with_channel();
    for faulty in [message().expiration("soon"), message().header("big", "x".repeat(8192))] {
        let result =
            opened.session.submit(Some(opened.channel), BasicPublish::default(), faulty, true);
        let error = result.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert_eq!(error.into_message().unwrap().body(), "hello");
        assert_eq!(opened.written(), "");
    }
    opened.session.submit(Some(opened.channel), BasicPublish::default(), message(), true).unwrap();
    assert!(opened.written().ends_with(b"hello\xce"));
}
