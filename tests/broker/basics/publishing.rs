//! Each publish gets its own, true result.

use leveret::{Client, ErrorKind, ExchangeSpec, Message, QueueSpec, ReplyCode, Value};
use tokio::time::timeout;

use super::rig::{Rig, fails, millis, next, numbers, refused};

#[tokio::test]
async fn a_publish_is_confirmed_nacked_or_unroutable() {
    let rig = Rig::new().await;
    let queue = rig.queue(QueueSpec::classic("one").max_length(1)).await;
    queue.publish("0123456789").await.unwrap();
    let nacked = fails(queue.publish("9876543210").await, ErrorKind::Nacked, "");
    let lost = rig.client.default_exchange().publish("missing", "lost").await;
    let lost = fails(lost, ErrorKind::Unroutable, "missing");

    assert!(nacked.is_retryable() && !lost.is_retryable());
    assert_eq!(lost.code(), Some(ReplyCode::NO_ROUTE));
    assert_eq!(rig.drain("one").await, ["0123456789"]);
    queue.publish(nacked.into_message().unwrap()).await.unwrap();
    assert_eq!(rig.drain("one").await, ["9876543210"]);

    let counters = rig.client.counters();
    assert_eq!((counters.published, counters.confirmed, counters.returned), (4, 2, 1));
}

#[tokio::test]
async fn of_a_thousand_pipelined_publishes_exactly_the_unroutable_ones_fail() {
    let rig = Rig::new().await;
    rig.queue("real").await;
    let exchange = rig.client.default_exchange();
    for bodies in [numbers(0..1000), vec!["same".into(); 1000]] {
        let mut confirms = Vec::new();
        for (key, body) in ["unbound", "real"].iter().cycle().zip(&bodies) {
            confirms.push(exchange.submit(key, body).await.unwrap());
        }
        for (index, confirm) in confirms.into_iter().enumerate() {
            let expected = if index % 2 == 0 { Err(ErrorKind::Unroutable) } else { Ok(()) };
            assert_eq!(confirm.await.map_err(|error| error.kind()), expected, "{index}");
        }
        assert!(rig.drain("real").await.iter().eq(bodies.iter().skip(1).step_by(2)));
    }
}

#[tokio::test]
async fn returns_find_their_publish_when_only_the_headers_differ() {
    let rig = Rig::new().await;
    let exchange = rig.client.exchange(ExchangeSpec::headers("by-header")).await.unwrap();
    let wanted = leveret::Table::new().with("wanted", true);
    rig.queue(QueueSpec::quorum("wanted").bind_with("by-header", "", wanted)).await;
    rig.queue("copied").await;

    // Brokers sort the headers of a return, and strip its `BCC`.
    let matching = |index| Message::text("same").header("z", 1).header("wanted", index % 3 == 0);
    let results = exchange.publish_batch((0..300).map(|index| ("", matching(index)))).await;
    assert!(results.iter().map(Result::is_ok).eq((0..300).map(|index| index % 3 == 0)));

    let key = |index| if index % 3 == 0 { "copied" } else { "nowhere" };
    let copied = |index| Message::text("same").header("BCC", vec![Value::from(key(index))]);
    let nameless = rig.client.default_exchange();
    let results = nameless.publish_batch((0..300).map(|index| ("unbound", copied(index)))).await;
    assert!(results.iter().map(Result::is_ok).eq((0..300).map(|index| index % 3 == 0)));
    assert_eq!((rig.vhost.ready("wanted").await, rig.vhost.ready("copied").await), (100, 100));
}

#[tokio::test]
async fn a_bad_message_in_a_batch_fails_alone_and_is_handed_back() {
    let rig = Rig::new().await;
    let queue = rig.queue("q").await;
    let invalid = Message::text("B").correlation_id("x".repeat(300));
    let forged = Message::text("E").user_id("someone-else");
    let batch = ["A".into(), invalid, "C".into(), "D".into(), forged, "F".into()];
    let [a, b, c, d, e, f] = queue.publish_batch(batch).await.to_vec().try_into().unwrap();

    [a, c, d, f].into_iter().for_each(Result::unwrap);
    let (b, e) = (fails(b, ErrorKind::Invalid, "correlation_id"), refused(e, 406, "user_id"));
    assert!(!b.is_retryable() && !e.is_retryable());
    assert_eq!([b, e].map(|error| error.into_message().unwrap().body().clone()), ["B", "E"]);
    assert_eq!(rig.drain("q").await, ["A", "C", "D", "F"]);
    assert!(queue.publish_batch([""; 0]).await.is_empty());
}

#[tokio::test]
async fn bodies_of_every_size_around_a_frame_arrive_whole() {
    let rig = Rig::new().await;
    let queue = rig.queue("q").await;
    let sizes = [0, 1, 131_063, 131_064, 131_065, 262_128, 3 << 20];
    let bodies = sizes.map(|size| (0..size).map(|at| (at % 251) as u8).collect::<Vec<_>>());
    queue.publish_batch(bodies.clone()).await.into_result().unwrap();
    let mut consumer = queue.consume().await.unwrap();
    for body in &bodies {
        assert!(next(&mut consumer).await.body() == body);
    }
    rig.client.close().await.unwrap();
    assert!(rig.raw().await.drain("q").await == bodies);
}

#[tokio::test]
async fn the_failure_of_an_unconfirmed_publish_shows_at_close() {
    let rig = Rig::new().await;
    rig.queue("q").await.publish_unconfirmed("kept").await.unwrap();
    rig.client.default_exchange().publish_unconfirmed("missing", "lost").await.unwrap();
    fails(rig.client.close().await, ErrorKind::Unroutable, "1 ");
    assert_eq!(rig.drain("q").await, ["kept"]);
}

#[tokio::test]
async fn publishers_wait_for_room_by_count_and_by_bytes() {
    let padded = |number: usize| format!("{number:1000}");
    let builder = Client::builder();
    for limited in [builder.clone().max_pending_messages(3), builder.max_pending_bytes(3500)] {
        let (rig, proxy) = Rig::proxied(limited).await;
        let queue = rig.queue("q").await;
        queue.publish(padded(0)).await.unwrap();
        proxy.freeze();
        for number in 1..=3 {
            queue.publish_unconfirmed(padded(number)).await.unwrap();
        }
        timeout(millis(100), queue.submit(padded(99))).await.expect_err("there is no room");
        proxy.thaw();
        queue.publish(padded(4)).await.unwrap();
        assert_eq!(rig.drain("q").await, [0, 1, 2, 3, 4].map(padded));
    }
}

#[tokio::test]
async fn at_its_deadline_a_publish_says_whether_it_was_written() {
    let hasty = Client::builder().publish_timeout(millis(1000)).max_pending_messages(1);
    let (rig, proxy) = Rig::proxied(hasty).await;
    let queue = rig.queue("q").await;
    proxy.freeze();
    let (first, second) = tokio::join!(biased; queue.publish("written"), queue.publish("held"));
    for error in [fails(first, ErrorKind::Unknown, ""), fails(second, ErrorKind::NotSent, "")] {
        assert!(error.is_timeout() && error.is_retryable(), "{error}");
    }
    proxy.thaw();
    rig.expect_counts("q", 1, 0).await;
    rig.client.close().await.unwrap();
    assert_eq!(rig.drain("q").await, ["written"]);
}
