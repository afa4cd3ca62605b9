//! What real brokers sent, as `spec/captures/README.md` describes it.

use bytes::Bytes;
use leveret::internals::method::*;
use leveret::internals::{ContentHeader, Frame, FrameKind, FrameLimit, Outbox, raw};
use leveret::{Message, ShortStr, Table, Value};

use crate::support::{drain, frames_of, received};

const CAPTURES: [(&str, &[u8]); 3] = [
    ("3.10.8", include_bytes!("../../spec/captures/rabbitmq-3.10.8.bin")),
    ("3.13.7", include_bytes!("../../spec/captures/rabbitmq-3.13.7.bin")),
    ("4.2.5", include_bytes!("../../spec/captures/rabbitmq-4.2.5.bin")),
];

fn text(text: &str) -> ShortStr<'_> {
    raw::short_str(text).unwrap()
}

macro_rules! on_channels {
    ($($channel:literal: $($name:ident { $($field:ident: $value:expr),* }),*;)*) => {
        vec![$($((
            $channel,
            Method::$name($name { $($field: $value),* }),
        )),*),*]
    };
}

/// Every method after `connection.start`.
fn expected_methods() -> Vec<(u16, Method<'static>)> {
    let (consumer, none) = (text("consumer"), text(""));
    on_channels! {
        0: ConnectionTune { channel_max: 2047, frame_max: 131_072, heartbeat: 60 },
           ConnectionOpenOk { reserved: none },
           ConnectionUpdateSecretOk {};
        1: ChannelOpenOk { reserved: Default::default() },
           ChannelFlowOk { active: true },
           ExchangeDeclareOk {}, ExchangeDeclareOk {},
           ExchangeBindOk {}, ExchangeUnbindOk {}, ExchangeDeleteOk {},
           QueueDeclareOk { queue: text("jobs"), message_count: 0, consumer_count: 0 },
           QueueDeclareOk { queue: text("full"), message_count: 0, consumer_count: 0 },
           QueueBindOk {},
           ConfirmSelectOk {},
           BasicAck { delivery_tag: 1, multiple: false },
           BasicAck { delivery_tag: 2, multiple: false },
           BasicNack { delivery_tag: 3, multiple: true, requeue: true },
           BasicReturn {
               reply_code: 312, reply_text: text("NO_ROUTE"), exchange: text("logs"),
               routing_key: text("nowhere")
           },
           BasicAck { delivery_tag: 4, multiple: false },
           BasicQosOk {},
           BasicConsumeOk { consumer_tag: consumer },
           BasicDeliver {
               consumer_tag: consumer, delivery_tag: 1, redelivered: false, exchange: text("logs"),
               routing_key: text("app.info")
           },
           BasicCancelOk { consumer_tag: consumer },
           BasicGetOk {
               delivery_tag: 2, redelivered: false, exchange: none, routing_key: text("jobs"),
               message_count: 0
           },
           BasicGetEmpty { reserved: none },
           BasicRecoverOk {},
           QueueUnbindOk {},
           QueuePurgeOk { message_count: 0 },
           BasicConsumeOk { consumer_tag: consumer },
           BasicCancel { consumer_tag: consumer, no_wait: true },
           QueueDeleteOk { message_count: 0 },
           ChannelCloseOk {};
        2: ChannelOpenOk { reserved: Default::default() }, TxSelectOk {};
        0: ConnectionBlocked { reason: text("low on memory") }, ConnectionUnblocked {};
        2: TxRollbackOk {}, TxCommitOk {},
           ChannelClose {
               reply_code: 404, reply_text: text("NOT_FOUND - no queue 'missing' in vhost '/'"),
               culprit: MethodId(50, 10)
           };
        0: ConnectionClose {
               reply_code: 320, reply_text: text("CONNECTION_FORCED - goodbye"),
               culprit: MethodId(0, 0)
           };
    }
}

fn expected_headers() -> Table {
    Table::new()
        .with("array", vec![1.into(), "two".into(), Value::from(Table::new().with("three", true))])
        .with("bool", true)
        .with("bytes", vec![0u8, 0xFF, 0xCE])
        .with("decimal", Value::Decimal { scale: 2, value: 12345 })
        .with("f32", 1.5f32)
        .with("f64", -2.25f64)
        .with("i16", i16::MIN)
        .with("i32", i32::MIN)
        .with("i64", i64::MIN)
        .with("i64-capital", -2i64)
        .with("i8", i8::MIN)
        .with("string", "héllo")
        .with("table", Table::new().with("inner", "value"))
        .with("timestamp", Value::Timestamp(1_700_000_000))
        .with("u16", u16::MAX)
        .with("u32", u32::MAX)
        .with("u8", u8::MAX)
        .with("void", Value::Void)
}

/// The message whose header is the first of `frames`. None takes more than one body frame.
fn message(frames: &[Frame<Bytes>]) -> Message {
    let header = ContentHeader::parse(&frames[0].payload).unwrap();
    let body = if header.body_size == 0 { Bytes::new() } else { frames[1].payload.clone() };
    assert_eq!(body.len(), header.body_size);
    received(header.properties).with_body(body)
}

/// The returned, the delivered and the fetched message.
fn messages(capture: &[u8]) -> [Message; 3] {
    let frames = frames_of([capture]);
    let headers = frames.windows(2).filter(|frames| frames[0].kind == FrameKind::Header);
    headers.map(message).collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn the_greeting_describes_the_broker() {
    for (version, capture) in CAPTURES {
        let (_, frame) = Frame::parse(capture).unwrap().unwrap();
        let Ok(Method::ConnectionStart(start)) = Method::parse(frame.payload) else { panic!() };
        assert_eq!((start.version_major, start.version_minor), (0, 9));
        assert_eq!(start.locales.0, b"en_US");
        assert!(start.mechanisms.0.split(|byte| *byte == b' ').any(|name| name == b"PLAIN"));

        let about = start.server_properties.decode().unwrap();
        assert_eq!(about.get("version"), Some(&version.into()));
        assert_eq!(about.get("cluster_name"), Some(&"leveret".into()));
        let Some(Value::Table(capabilities)) = about.get("capabilities") else { panic!() };
        assert_eq!(capabilities.get("publisher_confirms"), Some(&true.into()));
    }
}

#[test]
fn every_method_has_the_fields_that_the_broker_sent() {
    for (version, capture) in CAPTURES {
        let frames = frames_of([capture]);
        let methods = frames[1..].iter().filter(|frame| frame.kind == FrameKind::Method);
        let methods = methods.map(|frame| (frame.channel, Method::parse(&frame.payload).unwrap()));
        assert_eq!(methods.collect::<Vec<_>>(), expected_methods(), "{version}");
    }
}

#[test]
fn a_delivery_has_all_fourteen_properties_and_every_header_type() {
    for (version, capture) in CAPTURES {
        let [returned, delivered, fetched] = messages(capture);
        assert_eq!([returned.body(), delivered.body(), fetched.body()], ["returned", "hello", ""]);

        let properties = delivered.properties();
        assert_eq!(properties.content_type().unwrap(), "text/plain");
        assert_eq!(properties.content_encoding().unwrap(), "identity");
        assert_eq!(properties.headers().unwrap(), expected_headers(), "{version}");
        assert_eq!((properties.delivery_mode(), properties.priority()), (Some(2), Some(5)));
        assert_eq!(properties.correlation_id().unwrap(), "correlation");
        assert_eq!(properties.reply_to().unwrap(), "replies");
        assert_eq!(properties.expiration().unwrap(), "600000");
        assert_eq!(properties.message_id().unwrap(), "message");
        assert_eq!(properties.timestamp(), Some(1_700_000_000));
        assert_eq!(properties.kind().unwrap(), "greeting");
        assert_eq!(properties.user_id().unwrap(), "guest");
        assert_eq!(properties.app_id().unwrap(), "capture");
        assert_eq!(properties.cluster_id().unwrap(), "cluster");
    }
}

#[test]
fn the_setters_write_the_bytes_that_rabbitmq_writes() {
    let ours = Message::text("hello")
        .cluster_id("cluster")
        .app_id("capture")
        .user_id("guest")
        .kind("greeting")
        .timestamp(1_700_000_000)
        .message_id("message")
        .expiration("600000")
        .reply_to("replies")
        .correlation_id("correlation")
        .priority(5)
        .headers(&expected_headers())
        .content_encoding("identity");
    // 3.10 passes on the publisher's `L`, which we never write.
    for (version, capture) in &CAPTURES[1..] {
        let [_, theirs, _] = messages(capture);
        assert_eq!(raw::encoded(ours.properties()), raw::encoded(theirs.properties()), "{version}");
    }
}

#[test]
fn a_session_is_encoded_again_byte_for_byte() {
    for (version, capture) in CAPTURES {
        let (frames, mut outbox) = (frames_of([capture]), Outbox::default());
        for (index, Frame { kind, channel, payload }) in frames.iter().enumerate() {
            match kind {
                FrameKind::Method => outbox.method(*channel, &Method::parse(payload).unwrap()),
                FrameKind::Header => {
                    outbox.content(*channel, &message(&frames[index..]), FrameLimit::new(131_072));
                }
                FrameKind::Body => {}
                FrameKind::Heartbeat => outbox.heartbeat(),
            }
        }
        assert_eq!(drain(outbox), capture, "{version}");
    }
}

#[test]
fn a_session_split_at_any_byte_gives_the_same_frames() {
    for (version, capture) in CAPTURES {
        let whole = frames_of([capture]);
        assert_eq!(whole.len(), 47);
        assert_eq!(frames_of(capture.chunks(1)), whole, "{version}, byte by byte");
        for at in 0..capture.len() {
            assert_eq!(frames_of([&capture[..at], &capture[at..]]), whole, "{version} at {at}");
        }
    }
}
