//! Backup and restore.

use bytes::Bytes;
use leveret::{Message, Property, Table, Value};

use super::rig::Rig;

fn every_kind_of_header() -> Table {
    let nested = (1..64).fold(Value::Void, |inner, _| Table::new().with("in", inner).into());
    Table::new()
        .with("void", Value::Void)
        .with("flag", true)
        .with("i8", i8::MIN)
        .with("u8", u8::MAX)
        .with("i16", i16::MIN)
        .with("u16", u16::MAX)
        .with("i32", i32::MIN)
        .with("u32", u32::MAX)
        .with("i64", i64::MIN)
        .with("f32", 7.038531e-26_f32)
        .with("f64", vec![Value::F64(-0.0), 1.0715660391465826e-75.into(), f64::MAX.into()])
        .with("decimal", Value::Decimal { scale: 2, value: u32::MAX })
        .with("time", Value::Timestamp(u64::MAX))
        .with("text", "é\n")
        .with("odd text", Value::Text(Bytes::from_static(b"\xff")))
        .with("bytes", &b"abc"[..])
        .with(b"\xfe", Table::new().with("i32", "not a tag"))
        .with("base64:YQ==", Value::Array(Vec::new()))
        .with("nested", nested)
}

fn every_kind_of_message() -> [Message; 3] {
    let full = Message::bytes(&b"\x00\xff\n"[..])
        .content_type(b"a/\xff")
        .content_encoding("gzip")
        .headers(&every_kind_of_header())
        .transient()
        .priority(255)
        .correlation_id(b"\x80")
        .reply_to("")
        .expiration("600000")
        .message_id("id")
        .timestamp(u64::MAX)
        .kind("kind")
        .user_id("guest")
        .app_id("app")
        .cluster_id("cluster");
    let bare = Message::bytes("").without(Property::DeliveryMode);
    [full, bare, Message::text("two\r\nlines ").headers(&Table::new())]
}

#[tokio::test]
async fn a_restored_message_is_the_same_to_the_byte() {
    let rig = Rig::new().await;
    let mut raw = rig.raw().await;
    for queue in ["kept", "saved"] {
        raw.declare_queue(queue).await;
        raw.bind(queue, "amq.fanout", "").await;
    }
    let fanout = rig.client().await.exchange("amq.fanout").await.unwrap();
    for message in every_kind_of_message() {
        fanout.publish(b"key\xff", message).await.unwrap();
    }

    let backup = rig.run("consume -q saved -f envelope --drain").await.success();
    rig.feed("publish -q restored -f envelope", &backup).await.success();
    for _ in 0..3 {
        assert_eq!(raw.get("restored").await.unwrap(), raw.get("kept").await.unwrap());
    }
    // Through an exchange, the routing keys come back too.
    rig.feed("publish -e amq.fanout -f envelope", &backup).await.success();
    assert_eq!(rig.run("consume -q saved -f envelope --drain").await.success(), backup);
    assert!(backup.contains(r#""routing_key":{"base64":"a2V5/w=="}"#), "{backup}");
}

#[tokio::test]
async fn text_stays_readable() {
    let rig = Rig::new().await;
    rig.feed("publish -q q -H from=desk", "café").await.success();
    let expected = r#"{"version":1,"exchange":"","routing_key":"q","properties":{"content_type":"text/plain","headers":{"from":"desk"},"delivery_mode":2},"body":"café"}"#;
    assert_eq!(rig.run("consume -q q -f envelope -n 1").await.success().trim_end(), expected);
}

#[tokio::test]
async fn what_is_no_envelope_is_named() {
    let rig = Rig::new().await;
    let with = |properties: &str| format!(r#"{{"version":1,"body":"","properties":{properties}}}"#);
    let deep = format!(r#"{{"headers":{{"a":{}{}}}}}"#, "[".repeat(9999), "]".repeat(9999));
    let (inputs, causes): (Vec<_>, Vec<_>) = [
        (r#"{"version":2,"payload":""}"#.into(), "line 1: the envelope has version 2"),
        (r#"{"body":"a"}"#.into(), "line 2: not an envelope: missing field `version`"),
        (r#"{"version":1,"body":{"base64":"?"}}"#.into(), "line 3: body: expected a string"),
        (with(r#"{"colour":"red"}"#), "line 4: unknown property \"colour\""),
        (with(r#"{"priority":256}"#), "line 5: priority: priority must be 0 to 255"),
        (with(r#"{"headers":{"n":7}}"#), "line 6: headers: n: a number needs its type"),
        (with(&deep), "line 7: headers: a: it nests deeper"),
    ]
    .into_iter()
    .unzip();
    let ended = rig.feed("publish -q q -f envelope --on-error continue", inputs.join("\n")).await;
    ended.failure(1, &causes);
    assert_eq!(rig.vhost.ready("q").await, 0);
}

/// Release 0.1.0 wrote this file from the messages above. It must never be written again.
#[tokio::test]
async fn a_version_1_backup_is_restored_whole() {
    let (rig, backup) = (Rig::new().await, include_str!("envelopes-v1.jsonl"));
    let mut raw = rig.raw().await;
    let expected = rig.client().await.queue("expected").await.unwrap();
    expected.publish_batch(every_kind_of_message()).await.into_result().unwrap();
    rig.feed("publish -q restored -f envelope", backup).await.success();
    for _ in 0..3 {
        assert_eq!(raw.get("restored").await.unwrap(), raw.get("expected").await.unwrap());
    }
    raw.bind("restored", "amq.fanout", "").await;
    rig.feed("publish -e amq.fanout -f envelope", backup).await.success();
    assert_eq!(rig.run("consume -q restored -f envelope --drain").await.success(), backup);
}
