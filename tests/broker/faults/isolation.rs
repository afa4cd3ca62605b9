//! Trouble with one queue or one request leaves the client's other work alone.
//!
//! With `--nocapture`, these tests and those of a slow link print how long the work took.

use std::time::Instant;

use futures_util::future::{join_all, try_join_all};
use leveret::{ConsumeOptions, ErrorKind, QueueSpec};

use super::rig::{Rig, SECOND, healthy_beside, next, padded};
use crate::support::{eventually, in_time};

#[tokio::test]
async fn a_queue_with_no_leader_holds_up_no_other() {
    let rig = Rig::with(|it| it.publish_timeout(5 * SECOND)).await;
    let sick = rig.client.queue(QueueSpec::quorum("sick")).await.unwrap();
    sick.publish("before").await.unwrap();
    rig.vhost.stop_leader("sick").await;
    let results = healthy_beside(&rig, "no leader", async |_| sick.publish("stuck").await).await;
    assert!(results.iter().all(Result::is_err));
}

/// The broker stops reading a socket whose channel has sent too much to a silent queue.
#[tokio::test]
async fn a_silent_queue_that_is_flooded_keeps_neither_the_room_nor_the_socket() {
    for spec in [QueueSpec::classic("sick"), QueueSpec::quorum("sick")] {
        let rig = Rig::with(|it| it.publish_timeout(10 * SECOND)).await;
        let sick = rig.client.queue(spec).await.unwrap();
        rig.vhost.suspend("sick").await;
        let flood = async |_| {
            try_join_all((0..100).map(|number| sick.publish(padded(number, 100)))).await.map(drop)
        };
        assert!(healthy_beside(&rig, "a flood", flood).await.iter().all(Result::is_err));
        assert_eq!(rig.client.counters().reconnects, 0);
        rig.vhost.resume("sick").await;
    }
}

#[tokio::test]
async fn a_queue_that_goes_silent_in_the_middle_of_a_flood_costs_the_others_nothing() {
    let rig = Rig::with(|it| it.publish_timeout(15 * SECOND)).await;
    let sick = rig.client.queue(QueueSpec::classic("sick")).await.unwrap();
    let flood = tokio::spawn(async move { while sick.submit(padded(0, 100)).await.is_ok() {} });
    eventually("a flood", async || rig.client.counters().confirmed > 5_000).await;
    rig.vhost.suspend("sick").await;
    healthy_beside(&rig, "a flood that was under way", async |_| Ok(())).await;
    flood.abort();
    rig.vhost.resume("sick").await;
}

#[tokio::test]
async fn a_slow_declare_holds_up_no_other_request() {
    let rig = Rig::new().await;
    let slow = rig.client.queue(QueueSpec::classic("slow")).await.unwrap();
    rig.vhost.suspend("slow").await;
    let others = async {
        let opens = (0..300).map(|number| rig.client.queue(format!("other-{number}")));
        try_join_all(opens).await.unwrap()[0].depth().await.unwrap()
    };
    tokio::select! {
        biased;
        info = slow.info() => panic!("the suspended queue answered: {info:?}"),
        depth = others => assert_eq!(depth, 0),
    }
    rig.vhost.resume("slow").await;
}

#[tokio::test]
async fn with_every_channel_in_use_the_handles_still_work() {
    let rig = Rig::with(|it| it.channel_max(8)).await;
    let queues = try_join_all((0..20).map(|it| rig.client.queue(format!("q{it}")))).await.unwrap();
    let (mut consumers, mut channels) = (Vec::new(), Vec::new());
    for queue in &queues {
        consumers.extend(queue.consume_with(ConsumeOptions::new()).await.ok());
        channels.extend(rig.client.channel().await.ok());
    }
    assert_eq!((consumers.len(), channels.len()), (6, 6));
    assert_eq!(queues[19].consume().await.unwrap_err().kind(), ErrorKind::Limit);

    let began = Instant::now();
    let uses =
        queues.iter().map(async |queue| queue.publish("hello").await.and(queue.info().await));
    in_time("the calls", join_all(uses)).await.into_iter().for_each(|info| _ = info.unwrap());
    println!("every channel in use: {:?}", began.elapsed());
    assert_eq!(next(&mut consumers[5]).await.text().unwrap(), "hello");
}
