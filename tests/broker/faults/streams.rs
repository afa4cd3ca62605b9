//! A stream's consumer keeps its place, even if the client was not told that it is a stream.

use std::time::Instant;

use leveret::{ConsumeOptions, Consumer, Event, Message, Queue, QueueSpec, StreamOffset};

use super::rig::{Rig, SECOND, event, fill, next, numbers, padded, receive};
use crate::support::{Content, Fields, Method, Peer, eventually, eventually_eq, method};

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
        let subscribe = async {
            let client = leveret::connect(peer.url()).await.unwrap();
            let stream = client.queue(spec.unchecked()).await.unwrap();
            receive(&mut stream.consume().await.unwrap(), "entry").await;
        };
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

/// Reads a stream to its end, and has another client replace it during an outage.
async fn replace_unseen(rig: &Rig, spec: QueueSpec, skipped: usize, new: &[String]) -> Consumer {
    let other = leveret::connect(rig.vhost.url()).await.unwrap();
    let old = other.queue(QueueSpec::stream("q")).await.unwrap();
    fill(&old, skipped).await;
    let mut consumer = rig.client.queue(spec).await.unwrap().consume().await.unwrap();
    old.publish_batch(&numbers(20)[skipped..]).await.into_result().unwrap();
    receive(&mut consumer, "19").await;
    replace_in_an_outage(rig, new).await;
    consumer
}

async fn replace_in_an_outage(rig: &Rig, new: &[String]) {
    lookups_end(rig).await;
    rig.go_offline().await;
    rig.vhost.delete_queue("q").await;
    let other = leveret::connect(rig.vhost.url()).await.unwrap();
    let stream = other.queue(QueueSpec::stream("q")).await.unwrap();
    stream.publish_batch(new).await.into_result().unwrap();
    rig.proxy.admit();
}

async fn expect(consumer: &mut Consumer, texts: &[String]) {
    for text in texts {
        let delivery = next(consumer).await;
        assert_eq!(delivery.text().unwrap(), text);
        delivery.ack().unwrap();
    }
}

async fn lookups_end(rig: &Rig) {
    eventually_eq("one consumer", "[{1,0}]", async || rig.vhost.consuming_channels().await).await;
}

fn renumbered(count: usize) -> Vec<String> {
    numbers(count).into_iter().map(|number| format!("new {number}")).collect()
}

#[tokio::test]
async fn a_stream_that_is_replaced_unseen_is_read_from_its_beginning() {
    let same_beginning = [numbers(1), renumbered(49)].concat();
    for (spec, skipped) in [(QueueSpec::stream("q"), 0), ("q".into(), 5)] {
        for new in [renumbered(3), renumbered(50), same_beginning.clone()] {
            let rig = Rig::new().await;
            let mut consumer = replace_unseen(&rig, spec.clone(), skipped, &new).await;
            expect(&mut consumer, &new).await;
        }
    }
}

#[tokio::test]
async fn a_shorter_stream_with_the_same_beginning_is_found_out_by_its_end() {
    let rig = Rig::with(|client| client.request_timeout(5 * SECOND)).await;
    let new = [numbers(1), renumbered(2)].concat();
    expect(&mut replace_unseen(&rig, "q".into(), 5, &new).await, &new).await;
}

#[tokio::test]
async fn a_saved_offset_is_not_carried_into_a_new_stream() {
    let rig = Rig::new().await;
    let stream = rig.client.queue(QueueSpec::stream("q")).await.unwrap();
    fill(&stream, 20).await;
    let options = ConsumeOptions::new().offset(StreamOffset::At(20));
    let mut consumer = stream.consume_with(options).await.unwrap();
    eventually("the lookup", async || !rig.proxy.sent_methods(method::BASIC_CANCEL).is_empty())
        .await;

    replace_in_an_outage(&rig, &renumbered(3)).await;

    expect(&mut consumer, &renumbered(3)).await;
}

#[tokio::test]
async fn a_stream_that_is_replaced_unseen_by_an_empty_one_misses_nothing() {
    let rig = Rig::new().await;
    let mut events = rig.client.events();
    let mut consumer = replace_unseen(&rig, "q".into(), 5, &[]).await;
    rig.recovers(1).await;

    rig.client.queue("q").await.unwrap().publish("new").await.unwrap();

    assert_eq!(next(&mut consumer).await.text().unwrap(), "new");
    let names_cause = |event| match event {
        Event::ConsumerInterrupted { error, .. } => error.to_string().find("was replaced"),
        _ => None,
    };
    event(&mut events, names_cause).await;
}

#[tokio::test]
async fn a_stream_whose_landmarks_have_aged_out_is_not_read_again() {
    let rig = Rig::new().await;
    let other = leveret::connect(rig.vhost.url()).await.unwrap();
    let short = QueueSpec::stream("q").argument("x-max-length-bytes", 50_000);
    let stream =
        other.queue(short.argument("x-stream-max-segment-size-bytes", 1000)).await.unwrap();
    let mut consumer = rig.client.queue("q").await.unwrap().consume().await.unwrap();
    for number in 0..255 {
        stream.publish(padded(number, 1000)).await.unwrap();
        next(&mut consumer).await.ack().unwrap();
    }
    eventually("the landmarks to go", async || {
        let options = ConsumeOptions::new().offset(StreamOffset::First);
        let oldest = next(&mut stream.consume_with(options).await.unwrap()).await;
        oldest.stream_offset() > Some(128)
    })
    .await;

    rig.go_offline().await;
    stream.publish("255").await.unwrap();
    rig.proxy.admit();

    expect(&mut consumer, &["255".into()]).await;
    lookups_end(&rig).await;
}

#[tokio::test]
async fn a_broker_that_allows_no_lookup_costs_one_reconnect() {
    let peer = Peer::listen().await;
    let subscribe = async {
        let client = leveret::connect(peer.url()).await.unwrap();
        let stream = client.queue(QueueSpec::stream("q").unchecked()).await.unwrap();
        receive(&mut stream.consume().await.unwrap(), "after").await;
    };
    let serve = async {
        let offset = Fields::new().entry("x-stream-offset", b'l').u64(7);
        let entry = |text| Content::with_headers(offset.clone(), text);
        let mut session = peer.accept().await;
        let (channel, tag) = session.serve_until_consuming().await;
        session.deliver(channel, &tag, 1, &entry("before")).await;
        session.serve_until(method::BASIC_CONSUME).await;
        let text = "reached maximum (1) of consumers per channel";
        session.close_connection_over(530, text, method::BASIC_CONSUME).await;
        let mut next_session = peer.accept().await;
        let (channel, tag) = next_session.serve_until_consuming().await;
        next_session.deliver(channel, &tag, 1, &entry("after")).await;
        next_session
    };
    tokio::join!(subscribe, serve);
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
    let subscribe = async {
        let client = leveret::connect(peer.url()).await.unwrap();
        let stream = client.queue(QueueSpec::stream("q").unchecked()).await.unwrap();
        receive(&mut stream.consume().await.unwrap(), "entry").await;
    };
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
