//! Work that is repeated many times must leave nothing behind.

use std::time::Duration;

use futures_util::FutureExt;
use leveret::{Client, ConsumeOptions, ErrorKind, ExchangeSpec, Message, QueueSpec, Status};

use crate::TURN;
use crate::plan::size;
use crate::support::{Broker, eventually, eventually_eq};
use crate::usage::Usage;

/// Does `work` for a fifth of `count` and then for the rest, and compares what is held after each.
async fn levels_off(what: &str, count: usize, heap_slack: usize, mut work: impl AsyncFnMut(usize)) {
    work(count / 5).await;
    let early = Usage::now();
    work(count - count / 5).await;
    println!("\n{count} {what}\n  early  {early}\n  late   {}", Usage::now());
    eventually("usage to level off", async || Usage::now().is_level_with(early, heap_slack)).await;
}

#[tokio::test]
async fn publishes_leave_nothing_behind_though_confirms_are_dropped() {
    let _turn = TURN.lock().await;
    let broker = Broker::exclusive().await;
    let client = leveret::connect(broker.vhost().await.url()).await.unwrap();
    let void = client.exchange(ExchangeSpec::fanout("void")).await.unwrap().allow_unroutable();
    let submit = async || void.submit("", Message::bytes("")).await.unwrap();

    levels_off("empty publishes", size("SOAK_PUBLISHES", 50_000), 256 << 10, async |count| {
        for _ in 0..count.div_ceil(1000) {
            let mut kept = Vec::new();
            for _ in 0..500 {
                drop(submit().await);
                kept.push(submit().await);
            }
            futures_util::future::try_join_all(kept).await.unwrap();
        }
    })
    .await;
    client.close().await.unwrap();
}

#[tokio::test]
async fn short_lived_consumers_leave_nothing_behind() {
    let _turn = TURN.lock().await;
    let broker = Broker::exclusive().await;
    let vhost = broker.vhost().await;
    let client = leveret::connect(vhost.url()).await.unwrap();
    let queue = client.queue(QueueSpec::classic("jobs")).await.unwrap();
    let messages = (0..100).map(|_| Message::text("job").transient());
    queue.publish_batch(messages).await.into_result().unwrap();

    levels_off("consumers", size("SOAK_CONSUMERS", 500), 256 << 10, async |count| {
        for _ in 0..count {
            let mut consumer =
                queue.consume_with(ConsumeOptions::new().prefetch(50)).await.unwrap();
            consumer.recv().await.unwrap().unwrap().hand_back().unwrap();
            consumer.close().await.unwrap();
        }
    })
    .await;
    eventually_eq("every message to be back", 100, async || vhost.ready("jobs").await).await;
    eventually("the channels to close", async || vhost.channels().await <= 3).await;
}

#[tokio::test]
async fn failed_connects_leave_nothing_behind() {
    let _turn = TURN.lock().await;
    let broker = Broker::exclusive().await;
    let closed = broker.vhost().await.proxy();
    closed.refuse();
    let failures = [
        (format!("amqp://{}", closed.address()), ErrorKind::Connection),
        (format!("{}/nope", broker.url()), ErrorKind::VirtualHost),
    ];

    levels_off("failed connects", size("SOAK_CONNECTS", 200), 16 << 10, async |count| {
        for (url, kind) in failures.iter().cycle().take(count) {
            assert_eq!(leveret::connect(url).await.unwrap_err().kind(), *kind);
        }
    })
    .await;
}

#[tokio::test]
async fn messages_offered_in_an_outage_take_no_more_than_the_limit() {
    const LIMIT: usize = 32 << 20;
    let _turn = TURN.lock().await;
    let broker = Broker::exclusive().await;
    let vhost = broker.vhost().await;
    let proxy = vhost.proxy();
    let builder = Client::builder().url(vhost.url_via(&proxy));
    let client = builder.publish_timeout(Duration::from_millis(200)).connect().await.unwrap();
    let queue = client.queue("jobs").await.unwrap();
    proxy.refuse();
    proxy.cut();
    eventually_eq("the outage", Status::Recovering, async || client.status()).await;
    let before = Usage::now();

    let mut peak = 0;
    for _ in 0..60 {
        for _ in 0..1000 {
            queue.publish_unconfirmed(vec![0; 64 << 10]).now_or_never();
        }
        peak = peak.max(Usage::now().heap);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }

    let held = peak - before.heap;
    assert!((LIMIT / 8..LIMIT + (1 << 20)).contains(&held), "{held} bytes were held");
    eventually("the deadlines", async || Usage::now().is_level_with(before, 1 << 20)).await;
}

#[tokio::test]
async fn small_deliveries_that_wait_do_not_pin_the_buffers_that_large_ones_fill() {
    let _turn = TURN.lock().await;
    let broker = Broker::exclusive().await;
    let client = leveret::connect(broker.vhost().await.url()).await.unwrap();
    let busy = client.queue("busy").await.unwrap();
    let (mut reader, mut idle) = (busy.consume().await.unwrap(), Vec::new());
    for number in 0..9 {
        let queue = client.queue(format!("idle-{number}")).await.unwrap();
        idle.push((queue.consume().await.unwrap(), queue));
    }
    let large = Message::bytes(vec![0; 200_000]);

    for number in 0..900 {
        idle[number % 9].1.publish("tiny").await.unwrap();
        busy.publish(large.clone()).await.unwrap();
        reader.recv().await.unwrap().unwrap().ack().unwrap();
    }

    println!("\n900 small deliveries wait: {}", Usage::now());
    assert_eq!(client.counters().delivered, 1_800);
    assert!(Usage::now().heap < 30 << 20);
}
