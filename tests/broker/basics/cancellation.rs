//! Any call can be dropped, and leaves nothing behind.

use std::fmt::Debug;

use futures_util::FutureExt;
use leveret::{Channel, Client, ConsumeOptions, ErrorKind, QueueSpec};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::connecting::expect_no_tasks;
use super::rig::{Rig, ack_next, acked, fails, millis, next, numbers};
use crate::support::{Proxy, Vhost, eventually, eventually_eq, in_time};

/// Drops `call` while its reply is on the way.
async fn abandon(proxy: &Proxy, call: impl Future<Output: Debug>) {
    proxy.delay_replies(millis(500));
    timeout(millis(50), call).await.expect_err("the reply is late");
    proxy.delay_replies(millis(0));
}

#[tokio::test]
async fn the_reply_to_an_abandoned_call_reaches_nobody_and_is_undone() {
    let (rig, proxy) = Rig::proxied(Client::builder()).await;
    let channel = rig.client.channel().await.unwrap();
    abandon(&proxy, channel.queue_declare("a")).await;
    assert_eq!(channel.queue_declare("b").await.unwrap().name, "b");

    abandon(&proxy, rig.client.channel()).await;
    channel.publish("", "a", "of a").await.unwrap();
    channel.publish("", "b", "of b").await.unwrap();
    eventually_eq("channels", 1, async || rig.vhost.channels().await).await;

    abandon(&proxy, channel.get("a")).await;
    assert_eq!(acked(channel.get("b").await.unwrap().unwrap()), "of b");
    rig.expect_counts("a", 1, 0).await;

    channel.qos(5, false).await.unwrap();
    abandon(&proxy, channel.consume("a", ConsumeOptions::new())).await;
    assert_eq!(channel.queue_declare("b").await.unwrap().name, "b");
    rig.expect_consumers("a", 0).await;
    rig.expect_counts("a", 1, 0).await;
}

#[tokio::test]
async fn handle_calls_dropped_at_every_stage_leave_nothing() {
    let (rig, proxy) = Rig::proxied(Client::builder()).await;
    let queue = rig.filled("q", 3).await;
    let topic = rig.client.exchange("amq.topic").await.unwrap();
    queue.get().await.unwrap().unwrap().hand_back().unwrap();

    proxy.delay_replies(millis(10));
    for patience in (0..80).step_by(5).map(millis) {
        let get = queue.get().map(|got| got.unwrap().map(|it| it.hand_back().unwrap()));
        _ = timeout(patience, get).await;
        _ = timeout(patience, queue.consume().map(Result::unwrap)).await;
        _ = timeout(patience, topic.subscribe(["a", "b"]).map(Result::unwrap)).await;
        _ = timeout(patience, rig.client.queue(QueueSpec::private()).map(Result::unwrap)).await;
    }
    assert_eq!(queue.info().await.unwrap().name, "q");
    eventually_eq("queues", ["q"], async || rig.vhost.queues().await).await;
    rig.expect_consumers("q", 0).await;
    rig.expect_counts("q", 3, 0).await;
    // Each connection keeps one for declarations and one for requests, and one publishes.
    eventually("no other channel is left", async || rig.vhost.channels().await <= 5).await;
    rig.assert_never_reconnected();
}

#[tokio::test]
async fn an_abandoned_connect_leaves_no_connection() {
    let vhost = Vhost::new().await;
    let proxy = vhost.proxy();
    abandon(&proxy, leveret::connect(vhost.url_via(&proxy))).await;
    expect_no_tasks().await;
    eventually_eq("connections", (1, 0), async || (proxy.accepted(), proxy.open())).await;
}

#[tokio::test]
async fn a_dropped_recv_loses_nothing_and_an_unwritten_publish_is_never_sent() {
    let rig = Rig::new().await;
    let queue = rig.queue("q").await;
    let mut consumer = queue.consume().await.unwrap();
    for number in numbers(0..20) {
        assert!(consumer.recv().now_or_never().is_none());
        assert!(queue.publish("withdrawn").now_or_never().is_none());
        queue.publish(&number).await.unwrap();
        assert_eq!(ack_next(&mut consumer, 1).await, [number]);
    }
}

#[tokio::test]
async fn a_setting_that_was_dropped_unwritten_does_not_count_as_made() {
    let rig = Rig::new().await;
    rig.filled("q", 150).await;
    let channel = rig.client.channel().await.unwrap();
    assert!(channel.confirm_select().now_or_never().is_none());
    assert!(channel.qos(5, false).now_or_never().is_none());

    fails(channel.publish("", "missing", "lost").await, ErrorKind::Unroutable, "");
    let mut consumer = channel.consume("q", ConsumeOptions::new()).await.unwrap();
    next(&mut consumer).await.hold();
    let prefetch = rig.vhost.unacked("q").await;
    assert!([5, 100].contains(&prefetch), "{prefetch} is neither the setting nor the default");
}

const SIZES: [usize; 4] = [0, 131_064, 131_065, 300_000];

fn is_intact(body: &[u8]) -> bool {
    SIZES.contains(&body.len()) && body.first().is_none_or(|&first| body == vec![first; body.len()])
}

/// Declares, publishes and acks without end, and reports each step.
async fn churn(channel: Channel, task: u8, steps: mpsc::UnboundedSender<()>) {
    for size in SIZES.into_iter().cycle().skip(task.into()) {
        let name = format!("q{}", task % 3);
        assert_eq!(channel.queue_declare(&name).await.unwrap().name, name);
        steps.send(()).unwrap();
        channel.publish("", "q", vec![task; size]).await.unwrap();
        steps.send(()).unwrap();
        if let Some(delivery) = channel.get("q").await.unwrap() {
            assert!(is_intact(delivery.body()));
            delivery.ack().unwrap();
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_hundred_tasks_aborted_on_one_channel_never_tear_a_message() {
    let rig = Rig::new().await;
    let channel = rig.client.channel().await.unwrap();
    channel.queue_declare("q").await.unwrap();
    let (step, mut steps) = mpsc::unbounded_channel();
    let mut tasks: Vec<_> =
        (0..100).map(|task| tokio::spawn(churn(channel.clone(), task, step.clone()))).collect();
    while !tasks.is_empty() {
        for _ in 0..5 {
            in_time("a step", steps.recv()).await;
        }
        let task = tasks.swap_remove(7919 % tasks.len());
        task.abort();
        assert!(task.await.unwrap_err().is_cancelled());
    }
    channel.publish("", "q", "").await.unwrap();
    channel.close().await.unwrap();
    let bodies = rig.raw().await.drain("q").await;
    assert!(!bodies.is_empty() && bodies.iter().all(|body| is_intact(body)));
    rig.assert_never_reconnected();
}
