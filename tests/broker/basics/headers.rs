//! Properties and headers, against raw bytes and against an independent client.

use bytes::Bytes;
use leveret::{Client, ErrorKind, Message, Table, Value};

use super::rig::{Rig, ack_next, fails, next};
use crate::support::{Content, Fields, python_with_pika};

/// One value of each type with its bytes on the wire, in the order that brokers sort them.
fn every_type() -> Vec<(&'static str, Value, &'static [u8])> {
    let inner = Table::new().with("k", true);
    vec![
        ("array", vec![Value::from(inner.clone())].into(), b"A\0\0\0\x09F\0\0\0\x04\x01kt\x01"),
        ("bool", true.into(), b"t\x01"),
        ("bytes", vec![0xFF_u8, 0].into(), b"x\0\0\0\x02\xFF\0"),
        ("decimal", Value::Decimal { scale: 2, value: 314 }, b"D\x02\0\0\x01\x3A"),
        ("f32", 2_f32.into(), b"f\x40\0\0\0"),
        ("f64", (-2_f64).into(), b"d\xC0\0\0\0\0\0\0\0"),
        ("i16", 128_i16.into(), b"s\0\x80"),
        ("i32", (-1_i32).into(), b"I\xFF\xFF\xFF\xFF"),
        ("i64", (1_i64 << 40).into(), b"l\0\0\x01\0\0\0\0\0"),
        ("i8", (-1_i8).into(), b"b\xFF"),
        ("table", inner.into(), b"F\0\0\0\x04\x01kt\x01"),
        ("text", "é".into(), b"S\0\0\0\x02\xC3\xA9"),
        ("time", Value::Timestamp(86_400), b"T\0\0\0\0\0\x01\x51\x80"),
        ("u16", u16::MAX.into(), b"u\xFF\xFF"),
        ("u32", u32::MAX.into(), b"i\xFF\xFF\xFF\xFF"),
        ("u8", u8::MAX.into(), b"B\xFF"),
        ("void", Value::Void, b"V"),
    ]
}

fn every_header() -> Table {
    every_type().into_iter().map(|(name, value, _)| (name, value)).collect()
}

fn with_every_property() -> Message {
    (Message::bytes("").content_type("a/b").content_encoding("gzip").headers(&every_header()))
        .transient()
        .priority(4)
        .correlation_id("correlation")
        .reply_to("replies")
        .expiration("600000")
        .message_id("id")
        .timestamp(1_700_000_000)
        .kind("kind")
        .user_id("guest")
        .app_id("app")
        .cluster_id("cluster")
}

#[tokio::test]
async fn every_property_and_header_type_has_the_right_bytes_both_ways() {
    let entries = (every_type().into_iter())
        .fold(Fields::new(), |entries, (name, _, bytes)| entries.short_string(name).raw(bytes));
    let texts = |fields: Fields, texts: &[&str]| texts.iter().fold(fields, Fields::short_string);
    let fields = texts(Fields::new().u16(0xFFFC), &["a/b", "gzip"]).table(entries).u8(1).u8(4);
    let fields = texts(fields, &["correlation", "replies", "600000", "id"]).u64(1_700_000_000);
    let properties = texts(fields, &["kind", "guest", "app", "cluster"]).into();
    let content = Content { properties, body: Vec::new() };

    let rig = Rig::new().await;
    let (queue, mut raw) = (rig.queue("q").await, rig.raw().await);
    queue.publish(with_every_property()).await.unwrap();
    assert_eq!(raw.get("q").await.unwrap(), content);

    raw.publish("", "q", &content).await;
    let delivery = queue.get().await.unwrap().unwrap();
    let it = delivery.properties();
    let texts = [it.content_type(), it.content_encoding(), it.correlation_id(), it.reply_to()];
    assert_eq!(texts.map(Option::unwrap), ["a/b", "gzip", "correlation", "replies"]);
    let texts = [it.expiration(), it.message_id(), it.kind(), it.user_id(), it.app_id()];
    assert_eq!(texts.map(Option::unwrap), ["600000", "id", "kind", "guest", "app"]);
    assert_eq!(it.cluster_id().unwrap(), "cluster");
    let numbers = (it.delivery_mode(), it.priority(), it.timestamp());
    assert_eq!(numbers, (Some(1), Some(4), Some(1_700_000_000)));
    assert_eq!((delivery.headers().unwrap(), delivery.body()), (every_header(), &[][..]));

    queue.publish(delivery.to_message()).await.unwrap();
    assert_eq!(raw.get("q").await.unwrap(), content);
}

#[tokio::test]
async fn pika_reads_every_header_type_and_its_own_are_read() {
    const SWAP: &str = r#"
import datetime, decimal, pika, sys
headers = dict(
    array=[{"k": True}], bool=True, bytes=b"\xff\0", decimal=decimal.Decimal("3.14"), i32=-1,
    i64=1 << 40, table={"k": True}, text="\xe9", time=datetime.datetime(1970, 1, 2), void=None)
# pika reads these but has no way to write them, and takes both kinds of byte as unsigned.
only_read = dict(f32=2, f64=-2, i16=128, u16=65535, u32=4294967295)
properties = dict(
    content_type="a/b", content_encoding="gzip", delivery_mode=1, priority=4,
    correlation_id="correlation", reply_to="replies", expiration="600000", message_id="id",
    timestamp=1700000000, type="kind", user_id="guest", app_id="app", cluster_id="cluster")
with pika.BlockingConnection(pika.URLParameters(sys.argv[1])) as connection:
    channel = connection.channel()
    channel.confirm_delivery()
    _, got, body = channel.basic_get("q", auto_ack=True)
    assert [got.headers.pop(name) % 256 for name in ("i8", "u8")] == [255, 255]
    assert (vars(got), body) == (dict(properties, headers={**headers, **only_read}), b""), vars(got)
    channel.basic_publish("", "q", "from pika", pika.BasicProperties(headers=headers, **properties))
"#;
    let rig = Rig::new().await;
    let queue = rig.queue("q").await;
    queue.publish(with_every_property()).await.unwrap();
    python_with_pika(SWAP, &[&rig.vhost.url()]).await;

    let only_read = ["f32", "f64", "i8", "i16", "u8", "u16", "u32"];
    let expected = only_read.iter().fold(with_every_property(), Message::without_header);
    let delivery = queue.get().await.unwrap().unwrap();
    assert_eq!(delivery.text().unwrap(), "from pika");
    assert_eq!(format!("{:?}", delivery.properties()), format!("{:?}", expected.properties()));
}

#[tokio::test]
async fn the_content_type_follows_from_how_a_message_was_made() {
    let rig = Rig::new().await;
    let (queue, mut raw) = (rig.queue("q").await, rig.raw().await);
    for (message, properties) in [
        ("text".into(), &b"\x90\0\x0atext/plain\x02"[..]),
        (Message::json("{}"), b"\x90\0\x10application/json\x02"),
        (b"\xFF".into(), b"\x10\0\x02"),
        (Message::bytes("").content_type("image/png").transient(), b"\x90\0\x09image/png\x01"),
    ] {
        queue.publish(message).await.unwrap();
        assert_eq!(raw.get("q").await.unwrap().properties, properties);
    }
}

#[tokio::test]
async fn odd_metadata_fails_one_accessor_and_nothing_else() {
    let rig = Rig::new().await;
    let fanout = rig.client.exchange("amq.fanout").await.unwrap();
    let mut consumer = fanout.subscribe([""]).await.unwrap();
    let entries = Fields::new().entry("long", b'L').u64(u64::MAX).entry(b"\xFE", b'S');
    let headers = Fields::new().u16(0x2400).table(entries.long_string(b"\xFD"));
    let content = Content { properties: headers.short_string(b"\xFC").into(), body: vec![0xFB] };
    rig.raw().await.publish("amq.fanout", b"\xFF", &content).await;

    // The second round reads what the first one published again.
    for _ in 0..2 {
        let odd = next(&mut consumer).await;
        let (key, id) = (odd.routing_key(), odd.properties().correlation_id().unwrap());
        assert_eq!([key.as_bytes(), id.as_bytes(), odd.body()], [b"\xFF", b"\xFC", b"\xFB"]);
        for text in [key.to_str(), id.to_str(), odd.text()] {
            fails(text, ErrorKind::Malformed, "");
        }
        let headers = Table::new().with("long", -1_i64);
        assert_eq!(odd.headers().unwrap(), headers.with(b"\xFE", Value::Text(vec![0xFD].into())));
        fanout.publish(key, odd.to_message()).await.unwrap();
        let returned = rig.client.default_exchange().publish(key, odd.to_message()).await;
        fails(returned, ErrorKind::Unroutable, "");
        odd.ack().unwrap();
    }
    rig.assert_never_reconnected();
}

#[tokio::test]
async fn a_header_larger_than_the_consumers_frames_is_delivered() {
    let (rig, _proxy) = Rig::proxied(Client::builder().frame_max(8192)).await;
    let queue = rig.queue("q").await;
    let wide = Bytes::from(vec![7; 20_000]);
    let content = Content::with_headers(Fields::new().entry("wide", b'x').long_string(&wide), "1");
    rig.raw().await.publish("", "q", &content).await;
    queue.publish("2").await.unwrap();

    let mut consumer = queue.consume().await.unwrap();
    let delivery = next(&mut consumer).await;
    assert_eq!(delivery.header("wide").unwrap(), Some(wide.into()));
    fails(queue.publish(delivery.to_message()).await, ErrorKind::Invalid, "frame_max");
    assert_eq!(ack_next(&mut consumer, 1).await, ["2"]);
    rig.assert_never_reconnected();
}
