//! Consumers that lose their connection, their channel or their queue.

use leveret::{
    Client, ConsumeOptions, Delivery, Error, ErrorKind, Event, Events, ExchangeSpec, QueueSpec,
    ReplyCode, Status,
};

use super::rig::{Rig, event, fill, next, numbers, receive, strict_vhost};
use crate::support::{Content, Peer, RawClient, Vhost, eventually, eventually_eq, in_time, method};

async fn interruption(events: &mut Events) -> Error {
    event(events, |event| match event {
        Event::ConsumerInterrupted { error, .. } => Some(error),
        _ => None,
    })
    .await
}

#[tokio::test]
async fn settling_a_delivery_from_a_lost_connection_sends_nothing() {
    let rig = Rig::new().await;
    let queue = rig.client.queue("jobs").await.unwrap();
    fill(&queue, 10).await;
    let mut consumer = queue.consume_with(ConsumeOptions::new().prefetch(10)).await.unwrap();
    let mut take_ten = async || {
        let mut held = Vec::new();
        while held.len() < 10 {
            held.push(next(&mut consumer).await);
        }
        held
    };
    let mut old = take_ten().await;
    rig.vhost.force_close().await;
    let new = take_ten().await;
    assert!(new.iter().all(|delivery| delivery.redelivered()));

    assert!(old.iter().all(Delivery::is_stale) && !new.iter().any(Delivery::is_stale));
    for settle in [Delivery::ack, Delivery::requeue, Delivery::reject, Delivery::hand_back] {
        settle(old.pop().unwrap()).unwrap();
    }
    assert_eq!(rig.client.counters().stale, 4);
    drop(old);

    queue.depth().await.unwrap();
    for settlement in [method::BASIC_ACK, method::BASIC_REJECT, method::BASIC_NACK] {
        assert_eq!(rig.proxy.sent_methods(settlement), []);
    }
    assert_eq!(rig.vhost.unacked("jobs").await, 10);
}

#[tokio::test]
async fn a_subscriber_can_tell_that_it_was_away() {
    let rig = Rig::new().await;
    let news = rig.client.exchange(ExchangeSpec::fanout("news")).await.unwrap();
    let mut subscriber = news.subscribe([""]).await.unwrap();
    let mut events = rig.client.events();
    let elsewhere = leveret::connect(rig.vhost.url()).await.unwrap();
    let publisher = elsewhere.exchange("news").await.unwrap().allow_unroutable();
    publisher.publish("", "not yet taken").await.unwrap();
    eventually_eq("the delivery", 1, async || rig.client.counters().delivered).await;
    assert_eq!(subscriber.interruptions(), 0);

    rig.go_offline().await;
    // A queue that is on its way out may nack.
    eventually_eq("queues", 0, async || rig.vhost.queues().await.len()).await;
    publisher.publish("", "missed").await.unwrap();
    rig.proxy.admit();
    rig.recovers(1).await;
    publisher.publish("", "after").await.unwrap();

    assert_eq!(subscriber.interruptions(), 1);
    assert_eq!(interruption(&mut events).await.kind(), ErrorKind::Connection);
    for expected in ["not yet taken", "after"] {
        assert_eq!(next(&mut subscriber).await.text().unwrap(), expected);
    }
}

#[tokio::test]
async fn a_consumer_puts_back_a_deleted_queue_with_its_bindings() {
    for spec in [QueueSpec::named("jobs"), QueueSpec::classic("jobs"), QueueSpec::quorum("jobs")] {
        let rig = Rig::new().await;
        let work = rig.client.exchange(ExchangeSpec::direct("work")).await.unwrap();
        let queue = rig.client.queue(spec.bind("work", "key")).await.unwrap();
        let mut consumer = queue.consume().await.unwrap();
        let mut events = rig.client.events();

        rig.vhost.delete_queue("jobs").await;

        assert_eq!(interruption(&mut events).await.kind(), ErrorKind::Cancelled);
        eventually_eq("the binding", 1, async || rig.vhost.bindings().await.len()).await;
        work.publish("key", "after").await.unwrap();
        receive(&mut consumer, "after").await;
        assert_eq!(rig.client.counters().reconnects, 0);
    }
}

#[tokio::test]
async fn a_consumer_that_may_not_create_its_deleted_queue_says_so() {
    for while_offline in [false, true] {
        let rig = Rig::new().await;
        RawClient::connect(&rig.vhost).await.declare_queue("theirs").await;
        let queue = rig.client.queue(QueueSpec::named("theirs").existing()).await.unwrap();
        let mut consumer = queue.consume().await.unwrap();

        if while_offline {
            rig.go_offline().await;
        }
        rig.vhost.delete_queue("theirs").await;
        rig.proxy.admit();

        let error = in_time("the end", consumer.recv()).await.unwrap_err();
        assert_eq!((error.kind(), error.code()), (ErrorKind::Refused, Some(ReplyCode::NOT_FOUND)));
        assert_eq!(queue.publish("lost").await.unwrap_err().kind(), ErrorKind::Unroutable);
        assert!(!rig.vhost.has_queue("theirs").await);
    }
}

#[tokio::test]
async fn a_plain_channel_ends_with_its_connection() {
    let rig = Rig::new().await;
    let channel = rig.client.channel().await.unwrap();
    channel.queue_declare("jobs").await.unwrap();
    let mut consumer = channel.consume("jobs", ConsumeOptions::new()).await.unwrap();

    rig.vhost.force_close().await;

    let error = in_time("the end", consumer.recv()).await.unwrap_err();
    assert_eq!(error.code(), Some(ReplyCode::CONNECTION_FORCED));
    rig.recovers(1).await;
    assert_eq!(channel.get("jobs").await.unwrap_err().code(), Some(ReplyCode::CONNECTION_FORCED));
    assert!(rig.client.channel().await.unwrap().get("jobs").await.unwrap().is_none());
}

#[tokio::test]
async fn a_consumer_timeout_is_reported_and_the_consumer_returns() {
    let rig = Rig::on(strict_vhost().await, |defaults| defaults).await;
    let spec = QueueSpec::quorum("jobs").argument("x-single-active-consumer", true);
    let queue = rig.client.queue(spec).await.unwrap();
    let mut consumer = queue.consume().await.unwrap();
    let mut events = rig.client.events();
    queue.publish("held").await.unwrap();
    let held = next(&mut consumer).await;

    let error = interruption(&mut events).await;

    assert!(error.to_string().contains("timed out"), "{error}");
    assert!(held.is_stale());
    receive(&mut consumer, "held").await;
    queue.publish("next").await.unwrap();
    receive(&mut consumer, "next").await;
    eventually("one consumer", async || rig.vhost.consumers("jobs").await == 1).await;
    assert_eq!(rig.client.counters().reconnects, 0);
}

#[tokio::test]
async fn a_stuck_user_does_not_spend_the_delivery_limit_of_messages_never_taken() {
    let rig = Rig::on(strict_vhost().await, |defaults| defaults).await;
    let spec = QueueSpec::quorum("jobs").argument("x-delivery-limit", 3);
    let queue = rig.client.queue(spec).await.unwrap();
    let mut consumer = queue.consume_with(ConsumeOptions::new().prefetch(10)).await.unwrap();
    fill(&queue, 10).await;

    eventually_eq("two timeouts", 2, async || consumer.interruptions()).await;
    eventually_eq("all messages", 10, async || rig.vhost.ready("jobs").await).await;
    rig.proxy.cut();
    rig.recovers(2).await;
    assert_eq!(rig.vhost.consumers("jobs").await, 0);

    let first = next(&mut consumer).await;
    assert_eq!((first.text().unwrap(), queue.depth().await.unwrap()), ("0", 9));
    first.ack().unwrap();
    for text in &numbers(10)[1..] {
        receive(&mut consumer, text).await;
    }
}

/// The peer does as RabbitMQ 4.3 does, which takes back only the overdue messages.
#[tokio::test]
async fn a_consumer_timeout_that_comes_as_a_cancel_leaves_the_running_work_alone() {
    let peer = Peer::listen().await;
    let (client, mut session) = tokio::join!(leveret::connect(peer.url()), peer.accept());
    let client = client.unwrap();
    let mut events = client.events();
    let queue = client.queue(QueueSpec::quorum("jobs").unchecked()).await.unwrap();
    let (consumer, (channel, tag)) = tokio::join!(queue.consume(), session.serve_until_consuming());
    let mut consumer = consumer.unwrap();
    session.deliver(channel, &tag, 1, &Content::new("running")).await;
    let running = next(&mut consumer).await;

    session.cancel(channel, &tag).await;

    assert_eq!(session.serve(method::BASIC_CANCEL).await.channel, channel);
    let (same, tag) = session.serve_until_consuming().await;
    assert_eq!(same, channel);
    session.deliver(channel, &tag, 2, &Content::new("next")).await;
    let later = next(&mut consumer).await;
    assert_eq!((later.text().unwrap(), running.is_stale()), ("next", false));
    running.ack().unwrap();
    assert_eq!(session.serve_until(method::BASIC_ACK).await.read().u64(), 1);
    assert!(interruption(&mut events).await.to_string().contains("consumer timeout"));
}

/// The broker answers by closing the whole connection.
#[tokio::test]
async fn a_channel_over_the_users_limit_fails_once_and_the_others_carry_on() {
    let vhost = Vhost::new().await;
    let (user, proxy) = (vhost.name(), vhost.proxy());
    vhost.add_user(user, "secret").await;
    let limit = r#"#{<<"max-channels">> => 3}"#;
    vhost
        .eval(&format!("rabbit_auth_backend_internal:set_user_limits(Vhost, {limit}, Actor)"))
        .await;
    let builder = Client::builder().url(vhost.url_via(&proxy)).credentials(user, "secret");
    let client = builder.connect().await.unwrap();
    let queue = client.queue(QueueSpec::classic("jobs")).await.unwrap();
    let mut consumers = [queue.consume().await.unwrap(), queue.consume().await.unwrap()];
    let tracked = "rabbit_channel_tracking:count_tracked_items_in({user, Vhost})";
    eventually_eq("the broker's count", "3", async || vhost.eval(tracked).await).await;

    let error = queue.consume().await.unwrap_err();

    assert_eq!((error.kind(), error.code()), (ErrorKind::Limit, Some(ReplyCode::NOT_ALLOWED)));
    assert_eq!(client.counters().reconnects, 0);
    eventually_eq("the status", Status::Connected, async || client.status()).await;
    let other = leveret::connect(vhost.url()).await.unwrap();
    fill(&other.queue("jobs").await.unwrap(), 2).await;
    for consumer in &mut consumers {
        next(consumer).await.ack().unwrap();
    }
}
