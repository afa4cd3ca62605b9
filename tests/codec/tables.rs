//! Field tables, as RabbitMQ reads them.

use bytes::Bytes;
use leveret::internals::{EncodedTable, Malformed, RawTable};
use leveret::{Table, Value};
use proptest::prelude::*;

use crate::support::{received_with_headers, seeded, table};

fn encode(table: &Table) -> Vec<u8> {
    EncodedTable::new("header", table).unwrap().raw().0.to_vec()
}

/// The value with this tag and these bytes.
fn decode(value: &[u8]) -> Result<Value, Malformed> {
    Ok(RawTable(&[b"\x01k", value].concat()).decode()?.remove("k").unwrap())
}

fn every_type() -> [(Value, &'static [u8]); 17] {
    [
        (Value::Void, b"V"),
        (true.into(), b"t\x01"),
        ((-2i8).into(), b"b\xfe"),
        (254u8.into(), b"B\xfe"),
        ((-2i16).into(), b"s\xff\xfe"),
        (65_534u16.into(), b"u\xff\xfe"),
        ((-2i32).into(), b"I\xff\xff\xff\xfe"),
        (4_294_967_294u32.into(), b"i\xff\xff\xff\xfe"),
        ((-2i64).into(), b"l\xff\xff\xff\xff\xff\xff\xff\xfe"),
        (1.5f32.into(), b"f\x3f\xc0\0\0"),
        ((-2.25f64).into(), b"d\xc0\x02\0\0\0\0\0\0"),
        (Value::Decimal { scale: 2, value: 0x8000_0001 }, b"D\x02\x80\0\0\x01"),
        (Value::Timestamp(258), b"T\0\0\0\0\0\0\x01\x02"),
        ("é".into(), b"S\0\0\0\x02\xc3\xa9"),
        (vec![0u8, 255].into(), b"x\0\0\0\x02\0\xff"),
        (vec![Value::Void, false.into()].into(), b"A\0\0\0\x03Vt\0"),
        (Table::new().with("a", 1u8).into(), b"F\0\0\0\x04\x01aB\x01"),
    ]
}

#[test]
fn every_type_has_its_tag_and_layout() {
    for (value, bytes) in every_type() {
        assert_eq!(encode(&Table::new().with("k", value.clone())), [b"\x01k", bytes].concat());
        assert_eq!(decode(bytes), Ok(value));
    }
}

#[test]
fn a_value_that_is_cut_short_anywhere_is_truncated() {
    for (value, bytes) in every_type() {
        for length in 0..bytes.len() {
            assert_eq!(decode(&bytes[..length]), Err(Malformed::Truncated), "{value:?}");
        }
    }
}

#[test]
fn a_header_is_found_behind_a_value_of_any_type() {
    for (value, bytes) in every_type() {
        let message = received_with_headers(&[b"\x01a", bytes, b"\x01bB\x09"].concat());
        assert_eq!(message.properties().header("b").unwrap(), Some(9u8.into()), "{value:?}");
    }
}

#[test]
fn what_only_other_clients_write_is_read_as_rabbitmq_reads_it() {
    assert_eq!(decode(b"L\xff\xff\xff\xff\xff\xff\xff\xfe"), Ok(Value::I64(-2)));
    assert_eq!(decode(b"t\x07"), Ok(Value::Bool(true)));
    assert_eq!(decode(b"S\0\0\0\x01\xff"), Ok(Value::Text(Bytes::from_static(b"\xff"))));
    assert_eq!(decode(b"U\0\x01"), Err(Malformed::ValueType(b'U')));
}

#[test]
fn a_nested_value_cannot_reach_past_its_container() {
    assert_eq!(decode(b"A\0\0\0\x02I\0\0\0\x01"), Err(Malformed::Truncated));
}

#[test]
fn of_two_entries_with_one_name_the_first_counts() {
    let message = received_with_headers(b"\x01bB\x01\x01aV\x01bB\x02");
    let expected = Table::new().with("a", Value::Void).with("b", 1u8);
    assert_eq!(message.properties().headers().unwrap(), expected);
    assert_eq!(message.properties().header("b").unwrap(), Some(1u8.into()));
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_table_is_read_back_whole_and_by_name(table in table()) {
        let encoded = encode(&table);
        prop_assert_eq!(&RawTable(&encoded).decode().unwrap(), &table);
        let message = received_with_headers(&encoded);
        for (name, value) in table.iter() {
            prop_assert_eq!(&message.properties().header(name).unwrap().unwrap(), value);
        }
    }
}
