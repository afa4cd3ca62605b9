//! `--format pretty` and `--format raw`.

use std::io::Write;

use flate2::Compression;
use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};
use leveret::{Message, Table, Value};

use super::rig::Rig;

async fn shown(rig: &Rig, format: &str, messages: Vec<Message>) -> String {
    let queue = rig.client().await.queue("q").await.unwrap();
    queue.publish_batch(messages).await.into_result().unwrap();
    rig.run(&format!("consume -q q --drain -f {format}")).await.success()
}

#[tokio::test]
async fn a_message_is_shown_in_plain_values() {
    let message =
        Message::json(r#"{"id":12345678901234567890123,"tags":["a,\"b",1.10],"none":{}}"#)
            .timestamp(1_700_000_000)
            .header("price", Value::Decimal { scale: 2, value: 5 })
            .header("tries", Table::new().with("at", Value::Timestamp(0)).with("n", 2))
            .header("x\x1b[2J", "a\nb");
    let expected = r#"exchange:
routing_key: q
content_type: application/json
delivery_mode: 2
timestamp: 2023-11-14T22:13:20Z
headers:
  price: 0.05
  tries: {at: 1970-01-01T00:00:00Z, n: 2}
  x\u001b[2J: a\nb
body: 62 bytes
  {
    "id": 12345678901234567890123,
    "tags": [
      "a,\"b",
      1.10
    ],
    "none": {}
  }

"#;
    assert_eq!(shown(&Rig::new().await, "pretty", vec![message]).await, expected);
}

#[tokio::test]
async fn bodies_are_unpacked_up_to_a_limit_and_binary_is_hex() {
    macro_rules! packed {
        ($encoder:ident, $body:expr) => {{
            let mut encoder = $encoder::new(Vec::new(), Compression::fast());
            encoder.write_all($body).unwrap();
            Message::bytes(encoder.finish().unwrap())
        }};
    }
    let messages = vec![
        packed!(GzEncoder, b"gzip\n\x1b[2J").content_encoding("gzip"),
        packed!(GzEncoder, b"unnamed"),
        packed!(ZlibEncoder, b"zlib").content_encoding("deflate"),
        packed!(DeflateEncoder, b"bare").content_encoding("deflate"),
        packed!(GzEncoder, &vec![b'x'; 5 << 20]),
        Message::bytes("plain").content_encoding("gzip"),
        Message::bytes(&b"\x89PNG\x00"[..]),
    ];
    let out = shown(&Rig::new().await, "pretty", messages).await;
    for expected in [
        ", 9 unpacked\n  gzip\n  \\u001b[2J\n",
        "\n  unnamed\n",
        "\n  zlib\n",
        "\n  bare\n",
        "not unpacked: it is over 4 MiB\n  00000000  1f 8b",
        "\n  plain\n",
        "\n  00000000  89 50 4e 47 00  ",
    ] {
        assert!(out.contains(expected), "{expected}");
    }
}

#[tokio::test]
async fn raw_is_the_bodies_and_nothing_else() {
    let messages = ["a\r\n", "", "\x00b"].map(Message::bytes).into();
    assert_eq!(shown(&Rig::new().await, "raw", messages).await, "a\r\n\x00b");
}

#[tokio::test]
async fn a_delay_is_no_death() {
    let rig = Rig::new().await;
    rig.feed("publish -q q --delay 200ms", "later").await.success();
    let out = rig.run("consume -q q -n 1 -f pretty").await.success();
    assert!(out.contains("x-death") && !out.contains("died:"), "{out}");
}
