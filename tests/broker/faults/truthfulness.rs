//! An `Ok` means stored, "empty" means empty, and a flush means that the acks have arrived.

use std::sync::atomic::{AtomicBool, Ordering};

use leveret::{ConsumeOptions, ErrorKind, ExchangeSpec, QueueSpec};

use super::rig::{Rig, SECOND, fill, next, numbers};
use crate::support::{eventually, eventually_eq, in_time, method};

#[tokio::test]
async fn identical_messages_get_no_ok_while_a_full_queue_is_bound_and_unbound() {
    let rig = Rig::new().await;
    let exchange = rig.client.exchange(ExchangeSpec::direct("work")).await.unwrap();
    let other = leveret::connect(rig.vhost.url()).await.unwrap();
    let full = other.queue(QueueSpec::classic("full").max_length(0)).await.unwrap();
    let is_done = AtomicBool::new(false);
    let rebind = async {
        for _ in 0..100 {
            full.bind("work", "key").await.unwrap();
            full.unbind("work", "key").await.unwrap();
        }
        is_done.store(true, Ordering::Relaxed);
    };
    let publish = async {
        let mut kinds = Vec::new();
        while !is_done.load(Ordering::Relaxed) {
            let batch = (0..200).map(|_| exchange.publish("key", "the same"));
            let results = futures_util::future::join_all(batch).await;
            kinds.extend(results.into_iter().map(|it| it.expect_err("nothing is stored").kind()));
        }
        kinds
    };
    let ((), kinds) = tokio::join!(rebind, publish);
    assert!(kinds.contains(&ErrorKind::Nacked) && kinds.contains(&ErrorKind::Unroutable));
}

#[tokio::test]
async fn a_queue_that_does_not_answer_is_not_taken_for_empty() {
    let rig = Rig::new().await;
    let queue = rig.client.queue(QueueSpec::quorum("jobs")).await.unwrap();
    fill(&queue, 400).await;
    let mut consumer = queue.consume_with(ConsumeOptions::new().until_empty()).await.unwrap();
    let mut texts = Vec::new();
    let drain = async {
        while let Some(delivery) = consumer.recv().await.unwrap() {
            texts.push(delivery.text().unwrap().to_owned());
            if texts.len() == 30 {
                rig.vhost.suspend("jobs").await;
                rig.proxy.forget_sent();
            }
            delivery.ack().unwrap();
        }
    };
    let resume = async {
        let looks = || rig.proxy.sent_methods(method::QUEUE_DECLARE).len();
        eventually("the prefetch to run out", async || rig.client.counters().acked >= 30).await;
        eventually("three looks at the depth", async || looks() > 3).await;
        rig.vhost.resume("jobs").await;
    };
    in_time("the end", async { tokio::join!(drain, resume) }).await;
    assert_eq!(texts, numbers(400));
}

#[tokio::test]
async fn a_queue_that_never_answers_fails_the_drain_at_its_deadline() {
    let rig = Rig::with(|it| it.request_timeout(3 * SECOND)).await;
    let queue = rig.client.queue(QueueSpec::quorum("jobs")).await.unwrap();
    let mut consumer = queue.consume_with(ConsumeOptions::new().until_empty()).await.unwrap();
    rig.vhost.suspend("jobs").await;
    let error = in_time("the deadline", consumer.recv()).await.unwrap_err();
    assert!(error.is_timeout() && error.to_string().contains("cannot tell"), "{error}");
    rig.vhost.resume("jobs").await;
    assert!(in_time("the end", consumer.recv()).await.unwrap().is_none());
}

#[tokio::test]
async fn a_flush_and_a_close_fail_when_a_cut_has_lost_an_ack() {
    for closes in [false, true] {
        let rig = Rig::new().await;
        let queue = rig.client.queue("jobs").await.unwrap();
        fill(&queue, 1).await;
        let mut consumer = queue.consume().await.unwrap();
        let delivery = next(&mut consumer).await;
        rig.proxy.freeze_existing();
        delivery.ack().unwrap();
        tokio::task::yield_now().await;
        rig.proxy.cut();
        rig.recovers(1).await;

        let result = if closes { consumer.close().await } else { consumer.flush().await };

        assert_eq!(result.unwrap_err().kind(), ErrorKind::Unknown);
        let left = async || rig.vhost.ready("jobs").await + rig.vhost.unacked("jobs").await;
        eventually_eq("the message", 1, left).await;
    }
}

#[tokio::test]
async fn a_drain_that_is_cut_goes_on_until_the_lost_acks_are_made_good() {
    let rig = Rig::new().await;
    let queue = rig.client.queue("jobs").await.unwrap();
    fill(&queue, 10).await;
    let mut consumer = queue.consume_with(ConsumeOptions::new().until_empty()).await.unwrap();
    let mut taken = 0;
    while let Some(delivery) = in_time("the end", consumer.recv()).await.unwrap() {
        taken += 1;
        if taken == 10 {
            rig.proxy.cut();
            rig.recovers(1).await;
        }
        delivery.ack().unwrap();
    }
    consumer.close().await.unwrap();
    assert!(taken > 10 && rig.client.counters().stale == 1);
    assert_eq!((rig.vhost.ready("jobs").await, rig.vhost.unacked("jobs").await), (0, 0));
}
