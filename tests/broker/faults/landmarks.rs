//! After an outage, a stream's consumer tells the stream that it knew from one that has replaced it.

use leveret::{ConsumeOptions, Consumer, Event, QueueSpec, StreamOffset};

use super::rig::{Rig, SECOND, event, fill, next, numbers, padded, receive, receive_from};
use crate::support::{Content, Fields, Peer, eventually, eventually_eq, method};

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

/// Acks these messages, and allows no others. One whose ack is stale comes again.
async fn expect(consumer: &mut Consumer, texts: &[String]) {
    for text in texts {
        loop {
            let delivery = next(consumer).await;
            assert_eq!(delivery.text().unwrap(), text);
            if delivery.ack().is_ok() {
                break;
            }
        }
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
    let subscribe = receive_from(&peer, QueueSpec::stream("q"), "after");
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
async fn a_cut_at_any_frame_of_the_lookups_neither_skips_nor_reads_again() {
    let rig = Rig::new().await;
    let other = leveret::connect(rig.vhost.url()).await.unwrap();
    let stream = other.queue(QueueSpec::stream("q")).await.unwrap();
    fill(&stream, 5).await;
    let mut consumer = rig.client.queue("q").await.unwrap().consume().await.unwrap();
    for frames in 6..20 {
        stream.publish(frames.to_string()).await.unwrap();
        expect(&mut consumer, &[frames.to_string()]).await;
        rig.proxy.cut_next_after(frames);
        let reconnects = rig.client.counters().reconnects;
        rig.proxy.cut();
        rig.recovers(reconnects + 1).await;
    }
}
