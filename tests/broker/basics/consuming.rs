//! Receiving, settling, and the ends of a consumer.

use std::time::Instant;

use futures_util::{StreamExt, TryStreamExt};
use leveret::{Client, ConsumeOptions, Consumer, Delivery, ErrorKind, Message, QueueSpec};
use leveret::{StreamOffset, Value};

use super::rig::{Rig, ack_next, acked, fails, millis, next, numbers, refused, take};
use crate::support::{Vhost, eventually_eq, in_time, method};

fn prefetch(count: u16) -> ConsumeOptions {
    ConsumeOptions::new().prefetch(count)
}

#[tokio::test]
async fn the_prefetch_bounds_what_is_unsettled() {
    let rig = Rig::new().await;
    let queue = rig.filled("q", 150).await;
    let _idle = queue.consume().await.unwrap();
    rig.expect_counts("q", 50, 100).await;
    let mut consumer = queue.consume_with(prefetch(7)).await.unwrap();
    assert_eq!(ack_next(&mut consumer, 20).await, numbers(100..120));
    rig.expect_counts("q", 23, 107).await;
    fails(queue.consume_with(prefetch(0)).await, ErrorKind::Invalid, "prefetch");
    fails(queue.consume_with(prefetch(1).no_ack()).await, ErrorKind::Invalid, "no_ack");
}

#[tokio::test]
async fn recv_many_appends_what_is_there_up_to_its_limit() {
    let rig = Rig::new().await;
    let mut consumer = rig.filled("q", 25).await.consume().await.unwrap();
    eventually_eq("arrivals", 25, async || rig.client.counters().delivered).await;
    let mut batch = Vec::new();
    for expected in [10, 10, 5] {
        assert_eq!(consumer.recv_many(&mut batch, 10).await.unwrap(), expected);
    }
    fails(consumer.recv_many(&mut batch, 0).await, ErrorKind::Invalid, "limit");
    consumer.cancel();
    assert_eq!(in_time("the end", consumer.recv_many(&mut batch, 10)).await.unwrap(), 0);
    assert_eq!(batch.into_iter().map(acked).collect::<Vec<_>>(), numbers(0..25));
    rig.expect_counts("q", 0, 0).await;
}

#[tokio::test]
async fn a_stream_until_empty_yields_every_message_and_ends() {
    let rig = Rig::new().await;
    for (name, count) in [("none", 0), ("some", 300)] {
        for spec in [QueueSpec::classic(name), QueueSpec::quorum(format!("{name}-quorum"))] {
            let queue = rig.filled(spec, count).await;
            let consumer = queue.consume_with(prefetch(3).until_empty()).await.unwrap();
            let texts = in_time("the end", consumer.map_ok(acked).try_collect::<Vec<_>>()).await;
            assert_eq!(texts.unwrap(), numbers(0..count));
            rig.expect_counts(&queue.name(), 0, 0).await;
        }
    }
}

#[tokio::test]
async fn acks_in_any_order_settle_exactly_their_own_messages() {
    let (rig, proxy) = Rig::proxied(Client::builder()).await;
    let mut consumer = rig.filled("q", 100).await.consume().await.unwrap();
    let mut deliveries: Vec<_> = take(&mut consumer, 100).await.into_iter().map(Some).collect();
    let mut settle = |at: usize, how: fn(Delivery) -> leveret::Result<()>| {
        how(deliveries[at].take().unwrap()).unwrap();
    };
    (0..50).for_each(|at| settle(at, Delivery::ack));
    rig.expect_counts("q", 0, 50).await;
    assert_eq!(proxy.sent_methods(method::BASIC_ACK).len(), 1, "a run is merged");

    settle(60, Delivery::reject);
    settle(61, Delivery::ack);
    rig.expect_counts("q", 0, 48).await;
    (50..60).chain(63..99).rev().for_each(|at| settle(at, Delivery::ack));
    rig.client.close().await.unwrap();
    assert_eq!(rig.drain("q").await, ["62", "99"]);
}

#[tokio::test]
async fn requeued_and_handed_back_messages_come_again_and_rejected_ones_do_not() {
    let rig = Rig::new().await;
    let mut consumer = rig.filled(QueueSpec::quorum("q"), 1).await.consume().await.unwrap();
    let ways: [fn(Delivery) -> _; 3] = [Delivery::requeue, Delivery::hand_back, Delivery::reject];
    for (before, settle) in (0..).zip(ways) {
        let delivery = next(&mut consumer).await;
        assert_eq!((delivery.redelivered(), delivery.delivery_count()), (before > 0, before));
        settle(delivery).unwrap();
    }
    rig.expect_counts("q", 0, 0).await;
}

#[tokio::test]
async fn a_dropped_delivery_comes_back_after_a_pause_and_the_rest_flow() {
    fn returns_early(delivery: Delivery) -> Result<(), std::num::ParseIntError> {
        "no number".parse::<u8>()?;
        delivery.ack().unwrap();
        Ok(())
    }
    let rig = Rig::new().await;
    let mut consumer = rig.filled("q", 20).await.consume_with(prefetch(5)).await.unwrap();
    let mut dropped = take(&mut consumer, 5).await;
    let start = Instant::now();
    let in_task = dropped.split_off(3);
    tokio::spawn(async { (in_task, std::future::pending::<()>().await) }).abort();
    assert!(dropped.into_iter().map(returns_early).all(|result| result.is_err()));

    let mut texts = ack_next(&mut consumer, 20).await;
    assert!(start.elapsed() >= millis(1000));
    texts.sort_by_key(|text| text.parse::<u8>().unwrap());
    assert_eq!((texts, rig.client.counters().delivered), (numbers(0..20), 25));
    rig.expect_counts("q", 0, 0).await;
}

#[tokio::test]
async fn a_held_delivery_stays_unacknowledged_until_its_consumer_ends() {
    let rig = Rig::new().await;
    let queue = rig.filled("q", 3).await;
    let mut consumer = queue.consume().await.unwrap();
    next(&mut consumer).await.hold();
    let kept = next(&mut consumer).await;
    // A dropped one is back after its pause, and the held one would have been before it.
    drop(next(&mut consumer).await);
    assert_eq!(ack_next(&mut consumer, 1).await, ["2"]);
    rig.expect_counts("q", 0, 2).await;

    consumer.close().await.unwrap();
    assert_eq!((rig.vhost.ready("q").await, rig.vhost.consumers("q").await), (1, 0));
    kept.ack().unwrap();
    rig.assert_never_reconnected();
    rig.expect_counts("q", 1, 0).await;
    queue.get().await.unwrap().unwrap().hold();
    rig.expect_counts("q", 0, 1).await;
    drop(queue);
    rig.expect_counts("q", 1, 0).await;
}

#[tokio::test]
async fn a_consumer_alone_keeps_its_connection_and_takes_it_along() {
    async fn subscribe(url: String) -> leveret::Result<Consumer> {
        leveret::connect(url).await?.queue("q").await?.consume().await
    }
    let vhost = Vhost::new().await;
    let mut consumer = subscribe(vhost.url()).await.unwrap();
    let rig = Rig { client: leveret::connect(vhost.url()).await.unwrap(), vhost };
    rig.filled("q", 4).await;
    assert_eq!(ack_next(&mut consumer, 3).await, numbers(0..3));
    drop(consumer);
    rig.expect_counts("q", 1, 0).await;
    rig.expect_consumers("q", 0).await;
    eventually_eq("connections", 1, async || rig.vhost.connections().await).await;
}

#[tokio::test]
async fn exclusivity_priority_and_the_tag_reach_the_broker() {
    let rig = Rig::new().await;
    let queue = rig.queue("q").await;
    let only = queue.consume_with(ConsumeOptions::new().exclusive()).await.unwrap();
    assert!(refused(queue.consume().await, 403, "exclusive use").is_retryable());
    only.close().await.unwrap();

    let _low = queue.consume_with(prefetch(9).tag("low").argument("x-priority", -1)).await.unwrap();
    let mut high = queue.consume_with(prefetch(8).tag("high").priority(5)).await.unwrap();
    rig.filled("q", 6).await;
    assert_eq!(ack_next(&mut high, 6).await, numbers(0..6));
    let tags = "lists:sort([proplists:get_value(consumer_tag, It) ||
        It <- rabbit_amqqueue:consumers_all(Vhost)])";
    assert_eq!(rig.vhost.eval(tags).await, r#"[<<"high">>,<<"low">>]"#);
}

#[tokio::test]
async fn a_stream_queue_is_read_from_an_offset() {
    let rig = Rig::new().await;
    let log = rig.filled(QueueSpec::stream("log"), 10).await;
    for (offset, first) in [(StreamOffset::First, 0), (StreamOffset::At(7), 7)] {
        let mut consumer = log.consume_with(prefetch(2).offset(offset)).await.unwrap();
        let delivery = next(&mut consumer).await;
        assert_eq!(delivery.stream_offset(), Some(first as u64));
        delivery.ack().unwrap();
        assert_eq!(ack_next(&mut consumer, 9 - first).await, numbers(first + 1..10));
    }
    fails(log.get().await, ErrorKind::Invalid, "stream");
}

#[tokio::test]
async fn after_its_queue_is_deleted_a_consumer_carries_on_or_says_why_not() {
    let rig = Rig::new().await;
    let mut creating = rig.queue("mine").await.consume().await.unwrap();
    rig.raw().await.declare_queue("theirs").await;
    let theirs = rig.queue(QueueSpec::named("theirs").existing()).await;
    let mut checking = theirs.consume().await.unwrap();
    rig.vhost.delete_queue("mine").await;
    rig.vhost.delete_queue("theirs").await;

    refused(in_time("the error", checking.next()).await.unwrap(), 404, "no queue 'theirs'");
    assert!(checking.next().await.is_none());
    refused(checking.recv().await, 404, "no queue 'theirs'");

    eventually_eq("queues", ["mine"], async || rig.vhost.queues().await).await;
    rig.client.default_exchange().publish("mine", "again").await.unwrap();
    assert_eq!(ack_next(&mut creating, 1).await, ["again"]);
    assert_eq!(creating.interruptions(), 1);

    rig.queue("mine").await.delete().await.unwrap();
    refused(in_time("the error", creating.recv()).await, 404, "no queue 'mine'");
}

#[tokio::test]
async fn a_delivery_from_a_lost_connection_is_stale_and_sends_nothing() {
    let (rig, proxy) = Rig::proxied(Client::builder()).await;
    let mut consumer = rig.filled("q", 1).await.consume().await.unwrap();
    let old = next(&mut consumer).await;
    proxy.cut();
    let new = next(&mut consumer).await;
    assert!(old.is_stale() && !new.is_stale());
    old.ack().unwrap();
    assert_eq!((rig.client.counters().stale, rig.client.counters().acked), (1, 0));
    rig.queue("round-trip").await;
    assert!(new.redelivered() && proxy.sent_methods(method::BASIC_ACK).is_empty());
    rig.expect_counts("q", 0, 1).await;
}

#[tokio::test]
async fn what_is_kept_of_a_small_message_does_not_share_the_read_buffer() {
    let rig = Rig::new().await;
    let queue = rig.queue("q").await;
    queue.publish(Message::text("small").header("name", "value")).await.unwrap();
    let delivery = next(&mut queue.consume().await.unwrap()).await;
    let Some(Value::Text(header)) = delivery.header("name").unwrap() else { panic!("no header") };
    let copied = delivery.to_message().body().clone();
    for kept in [delivery.bytes(), copied, header] {
        assert_eq!(kept.try_into_mut().expect("it has a buffer of its own").capacity(), 5);
    }
}
