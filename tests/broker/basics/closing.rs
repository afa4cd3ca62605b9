//! Closing is orderly, bounded and final.

use futures_util::future::join_all;
use leveret::{Backoff, Client, ConsumeOptions, ErrorKind, Event, QueueSpec, Status};

use super::connecting::expect_no_tasks;
use super::rig::{Rig, acked, fails, millis, next, numbers, take};
use crate::support::{eventually, eventually_eq, in_time};

/// Acks the last round's messages, queues as many anew, and closes at once.
async fn ack_publish_and_close(url: String, round: usize) {
    let client = leveret::connect(url).await.unwrap();
    let queue = client.queue("q").await.unwrap();
    let mut consumer = queue.consume_with(ConsumeOptions::new().prefetch(1000)).await.unwrap();
    let deliveries = take(&mut consumer, 1000).await;
    let texts: Vec<_> = deliveries.into_iter().map(acked).collect();
    assert_eq!(texts, numbers(round * 1000..(round + 1) * 1000));
    for number in numbers((round + 1) * 1000..(round + 2) * 1000) {
        queue.publish_unconfirmed(number).await.unwrap();
    }
    client.close().await.unwrap();
}

#[tokio::test]
async fn acks_and_publishes_are_safe_when_the_program_exits_right_after_close() {
    let rig = Rig::new().await;
    rig.filled("q", 1000).await;
    for round in 0..50 {
        let url = rig.vhost.url();
        // The runtime ends with the round, as it does with `main`.
        let program = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(ack_publish_and_close(url, round));
        };
        tokio::task::spawn_blocking(program).await.unwrap();
    }
    rig.expect_counts("q", 1000, 0).await;
}

/// Behind an unsettled delivery, acks go singly. The broker's channel keeps back those beyond the
/// first 32 until the quorum queue has caught up, and forgets them if it closes first.
#[tokio::test]
async fn a_run_of_single_acks_reaches_a_quorum_queue_before_the_close() {
    const COUNT: usize = 200;
    #[derive(Debug, PartialEq)]
    enum Source {
        Consumer,
        ClosedConsumer,
        Get,
    }
    for source in [Source::Consumer, Source::ClosedConsumer, Source::Get] {
        let rig = Rig::new().await;
        let queue = rig.filled(QueueSpec::quorum("q"), COUNT).await;
        let (mut deliveries, mut consumer) = (Vec::new(), None);
        while source == Source::Get && deliveries.len() < COUNT {
            deliveries.extend(queue.get().await.unwrap());
        }
        if source != Source::Get {
            let options = ConsumeOptions::new().prefetch(1000);
            let consumer = consumer.insert(queue.consume_with(options).await.unwrap());
            deliveries = take(consumer, COUNT).await;
        }
        if let Some(consumer) = consumer.take_if(|_| source == Source::ClosedConsumer) {
            consumer.close().await.unwrap();
        }
        deliveries.drain(1..).for_each(|delivery| delivery.ack().unwrap());
        rig.client.close().await.unwrap();

        eventually("a message to be back", async || rig.vhost.ready("q").await > 0).await;
        assert_eq!(rig.drain("q").await, ["0"], "{source:?}");
    }
}

#[tokio::test]
async fn closing_right_after_dropping_consumers_always_succeeds() {
    let rig = Rig::new().await;
    rig.filled("q", 3).await;
    let rounds = async |count| {
        for _ in 0..count {
            let client = leveret::connect(rig.vhost.url()).await.unwrap();
            let queue = client.queue("q").await.unwrap();
            drop(tokio::try_join!(queue.consume(), queue.consume(), queue.consume()).unwrap());
            client.close().await.unwrap();
        }
    };
    join_all([250; 4].map(rounds)).await;
    rig.expect_counts("q", 3, 0).await;
    rig.client.close().await.unwrap();
    eventually_eq("connections", 0, async || rig.vhost.connections().await).await;
    expect_no_tasks().await;
}

#[tokio::test]
async fn close_is_final_for_every_handle_and_can_be_repeated() {
    let rig = Rig::new().await;
    let queue = rig.filled("q", 5).await;
    let (mut consumer, mut events) = (queue.consume().await.unwrap(), rig.client.events());
    let (channel, delivery) = (rig.client.channel().await.unwrap(), next(&mut consumer).await);
    tokio::try_join!(rig.client.close(), queue.client().close()).unwrap();
    rig.client.close().await.unwrap();

    assert_eq!(rig.client.status(), Status::Closed);
    assert!(consumer.recv().await.unwrap().is_none());
    in_time("the last event", async { while events.recv().await.is_some() {} }).await;
    fails(delivery.ack(), ErrorKind::Stale, "");
    assert!(!fails(queue.publish("late").await, ErrorKind::NotSent, "closed").is_retryable());
    fails(queue.depth().await, ErrorKind::Closed, "closed");
    fails(queue.consume().await, ErrorKind::Closed, "closed");
    fails(channel.get("q").await, ErrorKind::Closed, "closed");
    fails(rig.client.channel().await, ErrorKind::Closed, "closed");
    rig.expect_counts("q", 5, 0).await;
    eventually_eq("connections", 0, async || rig.vhost.connections().await).await;
}

#[tokio::test]
async fn close_after_a_cut_has_nothing_to_clean_up() {
    let (rig, proxy) = Rig::proxied(Client::builder()).await;
    let consumer = rig.queue("q").await.consume().await.unwrap();
    proxy.refuse();
    proxy.cut();
    drop(consumer);
    rig.client.close().await.unwrap();
    expect_no_tasks().await;
}

#[tokio::test]
async fn at_its_deadline_close_says_what_it_gave_up_on() {
    let (rig, proxy) = Rig::proxied(Client::builder().close_timeout(millis(300))).await;
    let queue = rig.filled("q", 1).await;
    proxy.freeze();
    let confirm = queue.submit("awaited").await.unwrap();
    queue.publish_unconfirmed("not awaited").await.unwrap();
    let error = fails(rig.client.close().await, ErrorKind::Unknown, "2 ");
    assert!(error.is_timeout(), "{error}");
    fails(confirm.await, ErrorKind::Unknown, "");
    assert_eq!(rig.client.close().await.unwrap_err().to_string(), error.to_string());
    expect_no_tasks().await;
}

#[tokio::test]
async fn unread_events_and_deliveries_hold_up_nothing() {
    let eager = Client::builder().reconnect_backoff(Backoff::fixed(millis(1)));
    let (rig, proxy) = Rig::proxied(eager).await;
    let mut events = rig.client.events();
    let _unread = rig.queue("q").await.consume().await.unwrap();
    proxy.accept_and_close();
    proxy.cut();
    eventually("more events than are kept", async || proxy.accepted() > 100).await;
    proxy.admit();

    rig.filled("q", 10_000).await;
    rig.queue("another").await;
    rig.client.close().await.unwrap();
    assert!(matches!(events.recv().await, Some(Event::Missed(1..))));
    rig.expect_counts("q", 10_000, 0).await;
}
