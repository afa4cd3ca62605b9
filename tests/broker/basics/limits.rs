//! What the broker would reject is never written.

use std::time::Duration;

use leveret::{Client, ConsumeOptions, ErrorKind, ExchangeSpec, Message, QueueSpec, Table, Value};

use super::rig::{Rig, ack_next, fails, next, numbers};
use crate::support::FrameKind;

#[tokio::test]
async fn names_of_255_bytes_work_and_longer_ones_are_never_written() {
    let (rig, proxy) = Rig::proxied(Client::builder()).await;
    let (longest, nameless) = ("a".repeat(255), rig.client.default_exchange());
    let queue = rig.queue(&longest).await;
    let mut consumer = queue.consume_with(ConsumeOptions::new().tag(&longest)).await.unwrap();
    nameless.publish(&longest, Message::text("").header(&longest, 1)).await.unwrap();
    let delivery = next(&mut consumer).await;
    assert_eq!(delivery.routing_key(), &*longest);
    assert_eq!(delivery.header(&longest).unwrap(), Some(Value::I32(1)));

    queue.depth().await.unwrap();
    proxy.forget_sent();
    for name in ["a".repeat(256), "é".repeat(128)] {
        let tagged = ConsumeOptions::new().tag(&name);
        for (result, field) in [
            (nameless.publish(&name, "").await, "routing key"),
            (rig.client.queue(&name).await.map(drop), "queue name"),
            (queue.consume_with(tagged).await.map(drop), "consumer tag"),
            (queue.publish(Message::text("").header(&name, 1)).await, "header"),
            (rig.client.exchange(ExchangeSpec::topic(&name)).await.map(drop), "exchange name"),
            (queue.bind("amq.topic", &name).await, "binding key"),
        ] {
            assert!(fails(result, ErrorKind::Invalid, field).to_string().contains("256 bytes"));
        }
    }
    queue.depth().await.unwrap();
    let written = proxy.sent().into_iter().filter(|frame| frame.kind != FrameKind::Heartbeat);
    assert_eq!(written.count(), 1, "only the question about the depth");
}

#[tokio::test]
async fn values_that_would_close_the_connection_fail_locally_by_name() {
    let rig = Rig::new().await;
    let queue = rig.queue("q").await;
    let message = || Message::text("bad");
    let nested = Table::new().with("inner", vec![Value::F32(f32::INFINITY)]);
    let deep = (0..1000).fold(Value::Void, |inner, _| vec![inner].into());
    for (message, field) in [
        (message().header("ratio", f64::NAN), "ratio"),
        (message().header("outer", nested), "outer"),
        (message().header("deep", deep), "deep"),
        (message().header("wide", vec![0; 200_000]), "headers"),
        (message().header("CC", "other"), "CC"),
        (message().expiration("soon"), "expiration"),
        (message().expiration("-1"), "expiration"),
        (message().expires_in(Duration::MAX), "expiration"),
    ] {
        fails(queue.publish(message).await, ErrorKind::Invalid, field);
    }
    for (spec, field) in [
        (QueueSpec::named("nan").argument("x-ratio", f64::NAN), "x-ratio"),
        (QueueSpec::named("wide").argument("x-wide", vec![0; 200_000]), "frame"),
        (QueueSpec::named("line\n"), "line break"),
        (QueueSpec::named(""), "empty"),
    ] {
        fails(rig.client.queue(spec).await, ErrorKind::Invalid, field);
    }
    let wide = ConsumeOptions::new().argument("x-wide", vec![0; 200_000]);
    fails(queue.consume_with(wide).await, ErrorKind::Invalid, "frame");

    queue.publish("good").await.unwrap();
    assert_eq!(rig.drain("q").await, ["good"]);
    assert_eq!(rig.vhost.queues().await, ["q"]);
    rig.assert_never_reconnected();
}

#[tokio::test]
async fn extreme_settings_still_carry_messages() {
    let forever = Duration::MAX;
    let patient = Client::builder().timeout(forever).wait_for_broker(forever).heartbeat(forever);
    let (rig, _proxy) = Rig::proxied(patient.max_pending_messages(0).max_pending_bytes(0)).await;
    let queue = rig.filled("q", 3).await;
    let mut consumer = queue.consume_with(ConsumeOptions::new().prefetch(u16::MAX)).await.unwrap();
    assert_eq!(ack_next(&mut consumer, 3).await, numbers(0..3));
    rig.client.close().await.unwrap();
}
