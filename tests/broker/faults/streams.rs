//! A stream's consumer keeps its place, even if the client was not told that it is a stream.

use leveret::{ConsumeOptions, Consumer, Message, Queue, QueueSpec, StreamOffset};

use super::rig::{Rig, fill, next, receive};

#[tokio::test]
async fn a_stream_consumer_resumes_at_its_oldest_unsettled_message() {
    let rig = Rig::new().await;
    let stream = rig.client.queue(QueueSpec::stream("events")).await.unwrap();
    fill(&stream, 10).await;
    let options = ConsumeOptions::new().offset(StreamOffset::First);
    let mut consumer = stream.consume_with(options).await.unwrap();
    receive(&mut consumer, "3").await;
    let _unsettled = next(&mut consumer).await;

    rig.proxy.cut();
    rig.recovers(2).await;

    assert_eq!(next(&mut consumer).await.text().unwrap(), "4");
}

fn every_type() -> [QueueSpec; 3] {
    [QueueSpec::stream("q"), QueueSpec::classic("q"), QueueSpec::quorum("q")]
}

/// A consumer of the bare name, and another client's handle to publish with.
async fn by_bare_name(rig: &Rig, spec: QueueSpec) -> (Consumer, Queue) {
    let typed = leveret::connect(rig.vhost.url()).await.unwrap().queue(spec).await.unwrap();
    (rig.client.queue("q").await.unwrap().consume().await.unwrap(), typed)
}

/// As if the messages had been moved out of a stream.
async fn fill_with_offsets(queue: &Queue) {
    let moved = |number: i32| Message::text(number.to_string()).header("x-stream-offset", number);
    queue.publish_batch((0..3).map(moved)).await.into_result().unwrap();
}

#[tokio::test]
async fn a_bare_name_resumes_whether_or_not_its_offsets_are_real() {
    for spec in every_type() {
        let rig = Rig::new().await;
        let (mut consumer, queue) = by_bare_name(&rig, spec).await;
        fill_with_offsets(&queue).await;
        receive(&mut consumer, "0").await;
        let _unsettled = next(&mut consumer).await;

        rig.proxy.cut();
        rig.recovers(1).await;

        receive(&mut consumer, "1").await;
    }
}

#[tokio::test]
async fn a_bare_name_that_is_cut_before_its_first_message_misses_none() {
    for spec in every_type() {
        let rig = Rig::new().await;
        let (mut consumer, queue) = by_bare_name(&rig, spec).await;

        rig.go_offline().await;
        fill(&queue, 3).await;
        rig.proxy.admit();

        for text in ["0", "1", "2"] {
            assert_eq!(next(&mut consumer).await.text().unwrap(), text);
        }
        assert_eq!((consumer.interruptions(), rig.client.counters().reconnects), (1, 1));
    }
}

#[tokio::test]
async fn a_message_that_a_bare_name_requeues_comes_again() {
    for spec in every_type() {
        let rig = Rig::new().await;
        let (mut consumer, queue) = by_bare_name(&rig, spec).await;
        fill_with_offsets(&queue).await;

        next(&mut consumer).await.requeue().unwrap();

        receive(&mut consumer, "0").await;
        assert_eq!(rig.client.counters().reconnects, 0);
    }
}
