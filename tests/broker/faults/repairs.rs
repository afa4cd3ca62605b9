//! Consumers and recoveries that meet a second fault on their way back.

use std::time::Instant;

use leveret::{Backoff, Client, ConsumeOptions, ErrorKind, Event, ExchangeSpec, QueueSpec, Status};

use super::rig::{Rig, SECOND, event, fill, next, receive};
use crate::support::{Binding, Content, Fields, Peer, Session, eventually_eq, method};

async fn crash(session: &mut Session, text: &str, (class, number): method::Id) {
    let close = Fields::new().u16(541).short_string(text).u16(class).u16(number);
    session.send(0, method::CONNECTION_CLOSE, close).await;
    session.expect(method::CONNECTION_CLOSE_OK).await;
}

#[tokio::test]
async fn deliveries_behind_the_brokers_close_harm_no_other_channel() {
    let rig = Rig::new().await;
    for (name, spec) in [("a", QueueSpec::classic("a")), ("b", QueueSpec::quorum("b"))] {
        let queue = rig.client.queue(spec).await.unwrap();
        fill(&queue, 2000).await;
        for _ in 0..10 {
            let channel = rig.client.channel().await.unwrap();
            let consume = channel.consume(name, ConsumeOptions::new().prefetch(2000));
            let check = async {
                tokio::task::yield_now().await;
                channel.queue_declare(QueueSpec::named("missing").existing()).await
            };
            let (_consumer, refusal) = tokio::join!(consume, check);
            assert_eq!(refusal.unwrap_err().kind(), ErrorKind::Refused);
            queue.publish("more").await.unwrap();
        }
    }
    assert_eq!(rig.client.counters().reconnects, 0);
}

#[tokio::test]
async fn a_delivery_behind_the_brokers_close_reaches_no_later_consumer() {
    for channel_max in [0, 1] {
        let peer = Peer::listen().await;
        let connect = Client::builder().url(peer.url()).channel_max(channel_max).connect();
        let (client, mut session) = tokio::join!(connect, peer.accept());
        let queue = client.unwrap().queue(QueueSpec::named("jobs").unchecked()).await.unwrap();
        let (consumer, (old, tag)) = tokio::join!(queue.consume(), session.serve_until_consuming());
        let (mut consumer, late) = (consumer.unwrap(), Content::new("taken back"));
        session.close_channel(old, 406, "PRECONDITION_FAILED - timed out", (0, 0)).await;
        session.deliver(old, &tag, 7, &late).await;
        session.expect(method::CHANNEL_CLOSE_OK).await;

        let open = session.expect(method::CHANNEL_OPEN).await;
        session.deliver(old, &tag, 8, &late).await;
        session.grant(&open).await;
        let (new, new_tag) = session.serve_until_consuming().await;
        session.deliver(new, &new_tag, 1, &Content::new("again")).await;

        assert_eq!(next(&mut consumer).await.text().unwrap(), "again");
        assert_eq!(new == old, channel_max == 1);
    }
}

/// As when a quorum queue has no leader.
#[tokio::test]
async fn a_consumer_whose_restart_costs_the_connection_returns_after_a_long_outage() {
    let peer = Peer::listen().await;
    let builder = Client::builder().url(peer.url()).reconnect_backoff(Backoff::fixed(SECOND));
    let (client, mut session) = tokio::join!(builder.connect(), peer.accept());
    let client = client.unwrap();
    let consume = async { client.queue("jobs").await?.consume().await };
    let (consumer, _) = tokio::join!(consume, session.serve_until_consuming());
    let mut consumer = consumer.unwrap();
    drop(session);

    let mut session = peer.accept().await;
    session.serve_until(method::BASIC_CONSUME).await;
    crash(&mut session, "INTERNAL_ERROR - noproc", method::BASIC_CONSUME).await;

    let mut session = peer.accept().await;
    let (channel, tag) = session.serve_until_consuming().await;
    session.deliver(channel, &tag, 1, &Content::new("after")).await;
    assert_eq!(next(&mut consumer).await.text().unwrap(), "after");
}

#[tokio::test]
async fn a_missing_exchange_does_not_keep_a_consumer_from_its_queue() {
    let rig = Rig::new().await;
    let elsewhere = leveret::connect(rig.vhost.url()).await.unwrap();
    elsewhere.exchange(ExchangeSpec::fanout("theirs")).await.unwrap();
    let queue = rig.client.queue(QueueSpec::classic("jobs").bind("theirs", "")).await.unwrap();
    let mut consumer = queue.consume().await.unwrap();
    let mut events = rig.client.events();

    rig.vhost.delete_exchange("theirs").await;
    rig.vhost.delete_queue("jobs").await;

    eventually_eq("the queue", true, async || queue.publish("direct").await.is_ok()).await;
    receive(&mut consumer, "direct").await;
    event(&mut events, |it| matches!(it, Event::RestoreFailed { .. }).then_some(())).await;
    elsewhere.exchange(ExchangeSpec::fanout("theirs")).await.unwrap();
    let bound = vec![Binding::new("theirs", "jobs", "")];
    eventually_eq("the binding", bound, async || rig.vhost.bindings().await).await;
}

#[tokio::test]
async fn a_deleted_queue_comes_back_with_the_exchange_that_went_with_it() {
    let rig = Rig::new().await;
    let news = rig.client.exchange(ExchangeSpec::fanout("news").auto_delete()).await.unwrap();
    let queue = rig.client.queue(QueueSpec::classic("inbox").bind("news", "")).await.unwrap();
    let mut consumer = queue.consume().await.unwrap();

    rig.vhost.delete_queue("inbox").await;

    eventually_eq("the binding", 1, async || rig.vhost.bindings().await.len()).await;
    news.publish("", "after").await.unwrap();
    receive(&mut consumer, "after").await;
}

#[tokio::test]
async fn an_exchange_that_is_unbound_and_dropped_is_not_put_back() {
    let rig = Rig::new().await;
    let inbox = rig.client.queue("inbox").await.unwrap();
    let room = rig.client.exchange(ExchangeSpec::fanout("room").auto_delete()).await.unwrap();
    inbox.bind("room", "").await.unwrap();
    inbox.unbind("room", "").await.unwrap();
    drop(room);

    rig.proxy.cut();
    rig.recovers(1).await;

    assert_eq!(rig.vhost.exchanges().await, [""; 0]);
}

/// As after an upgrade to RabbitMQ 4.3.
#[tokio::test]
async fn a_queue_whose_restore_costs_the_connection_is_given_up() {
    let peer = Peer::listen().await;
    let (client, mut session) = tokio::join!(leveret::connect(peer.url()), peer.accept());
    let client = client.unwrap();
    let declare = async {
        let request = session.serve_until(method::QUEUE_DECLARE).await;
        session.grant(&request).await;
    };
    let (_queue, ()) = tokio::join!(client.queue(QueueSpec::classic("q").durable(false)), declare);
    drop(session);

    let mut session = peer.accept().await;
    session.serve_until(method::QUEUE_DECLARE).await;
    let text = "INTERNAL_ERROR - Feature `transient_nonexcl_queues` is deprecated.";
    crash(&mut session, text, method::QUEUE_DECLARE).await;

    let _session = peer.accept().await;
    eventually_eq("the client's status", Status::Connected, async || client.status()).await;
}

#[tokio::test]
async fn connections_that_die_before_they_have_recovered_come_ever_more_slowly() {
    let peer = Peer::listen().await;
    let backoff = Backoff::new(SECOND / 100, 10 * SECOND);
    let builder = Client::builder().url(peer.url()).reconnect_backoff(backoff);
    let (client, mut session) = tokio::join!(builder.connect(), peer.accept());
    let consume = async { client?.queue("jobs").await?.consume().await };
    let _consumer = tokio::join!(consume, session.serve_until_consuming()).0.unwrap();

    for losses in 1..=6 {
        let lost_at = Instant::now();
        drop(session);
        session = peer.accept().await;
        assert!(lost_at.elapsed() >= backoff.delay(losses) / 2, "after {losses} losses");
        session.serve_until(method::BASIC_CONSUME).await;
    }
}
