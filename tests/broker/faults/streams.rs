//! A stream's consumer keeps its place, even if the client was not told that it is a stream.

use std::time::Instant;

use leveret::{ConsumeOptions, Consumer, Message, Queue, QueueSpec, StreamOffset};

use super::rig::{Rig, fill, next, receive, receive_from};
use crate::support::{Content, Method, Peer, eventually, method};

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
async fn a_bare_name_is_settled_as_suits_its_real_type() {
    for (spec, rewinds) in every_type().into_iter().zip([1, 0, 0]) {
        let rig = Rig::new().await;
        let (mut consumer, queue) = by_bare_name(&rig, spec).await;
        fill_with_offsets(&queue).await;

        next(&mut consumer).await.reject().unwrap();
        next(&mut consumer).await.requeue().unwrap();

        receive(&mut consumer, "1").await;
        assert_eq!((consumer.interruptions(), rig.client.counters().reconnects), (rewinds, 0));
    }
}

#[tokio::test]
async fn a_name_too_long_for_the_brokers_refusal_resumes_too() {
    let rig = Rig::new().await;
    let queue = rig.client.queue("é".repeat(127)).await.unwrap();
    let mut consumer = queue.consume().await.unwrap();

    rig.proxy.cut();
    rig.recovers(1).await;

    fill(&queue, 1).await;
    receive(&mut consumer, "0").await;
}

#[tokio::test]
async fn a_consumer_keeps_its_place_while_its_stream_starts_after_a_reconnect() {
    // As RabbitMQ 3.10 and 4.2 put it.
    for (spec, replica) in
        [(QueueSpec::stream("q"), "a replica"), ("q".into(), "a running replica")]
    {
        let peer = Peer::listen().await;
        let subscribe = receive_from(&peer, spec, "entry");
        let serve = async {
            let mut session = peer.accept().await;
            session.serve_until_consuming().await;
            drop(session);
            let mut session = peer.accept().await;
            let refused = session.serve_until(method::BASIC_CONSUME).await;
            let text = format!("queue 'q' does not have {replica} on the local node");
            session.close_channel(refused.channel, 406, &text, method::BASIC_CONSUME).await;
            session.expect(method::CHANNEL_CLOSE_OK).await;
            let again = session.serve_until(method::BASIC_CONSUME).await;
            assert_eq!(again.arguments, refused.arguments);
            let tag = session.consume_ok(&again).await;
            session.deliver(again.channel, &tag, 1, &Content::new("entry")).await;
            session
        };
        tokio::join!(subscribe, serve);
    }
}

#[tokio::test]
async fn a_stream_that_is_made_anew_is_read_from_its_beginning() {
    for in_an_outage in [false, true] {
        let rig = Rig::new().await;
        let stream = rig.client.queue(QueueSpec::stream("q")).await.unwrap();
        let another_handle = rig.client.queue(QueueSpec::stream("q")).await.unwrap();
        let mut consumer = another_handle.consume().await.unwrap();
        fill(&stream, 20).await;
        receive(&mut consumer, "19").await;

        if in_an_outage {
            rig.go_offline().await;
        }
        rig.vhost.delete_queue("q").await;
        rig.proxy.admit();

        eventually("the new stream", async || stream.publish("new").await.is_ok()).await;
        let delivery = next(&mut consumer).await;
        assert_eq!((delivery.text().unwrap(), delivery.stream_offset()), ("new", Some(0)));
    }
}

#[tokio::test]
async fn an_idle_consumer_resumes_by_an_age_so_that_no_clocks_need_agree() {
    let peer = Peer::listen().await;
    let began = Instant::now();
    let subscribe = async {
        let client = leveret::connect(peer.url()).await.unwrap();
        let stream = client.queue(QueueSpec::stream("q").unchecked()).await.unwrap();
        stream.consume().await.unwrap()
    };
    let serve = async {
        peer.accept().await.serve_until_consuming().await;
        peer.accept().await.serve_until(method::BASIC_CONSUME).await
    };
    let (_consumer, again) = tokio::join!(subscribe, serve);
    let mut ages = (2..=began.elapsed().as_secs() + 2).map(|age| format!("{age}s"));
    assert!(ages.any(|age| again.arguments.ends_with(age.as_bytes())));
}

#[tokio::test]
async fn a_stream_that_has_only_lost_its_replica_is_not_read_again() {
    let peer = Peer::listen().await;
    let subscribe = receive_from(&peer, QueueSpec::stream("q"), "entry");
    let serve = async {
        let names_beginning = |it: &Method| it.arguments.ends_with(b"first");
        let mut session = peer.accept().await;
        let (channel, tag) = session.serve_until_consuming().await;
        session.cancel(channel, &tag).await;
        let refused = session.serve_until(method::BASIC_CONSUME).await;
        let text = "stream queue 'q' does not have a running replica on the local node";
        session.close_channel(refused.channel, 406, text, method::BASIC_CONSUME).await;
        session.expect(method::CHANNEL_CLOSE_OK).await;
        let again = session.serve_until(method::BASIC_CONSUME).await;
        assert!(names_beginning(&refused) && !names_beginning(&again));
        let tag = session.consume_ok(&again).await;
        session.deliver(again.channel, &tag, 1, &Content::new("entry")).await;
        session
    };
    tokio::join!(subscribe, serve);
}
