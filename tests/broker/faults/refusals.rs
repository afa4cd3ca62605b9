//! A message that makes the broker close the channel fails alone.

use leveret::{Error, ErrorKind, ExchangeSpec, Message, QueueSpec, ReplyCode};

use super::rig::{Rig, SIZE_LIMIT, number_of, numbers, padded, strict_vhost};
use crate::support::{Fields, Method, Peer, in_time, method};

/// Pipelines five good messages, `bad` and five more, and returns the error of `bad`.
async fn refusal_among_good_messages(rig: &Rig, exchange: Option<&str>, bad: Message) -> Error {
    let queue = rig.client.queue("jobs").await.unwrap();
    let exchange = match exchange {
        Some(name) => rig.client.exchange(ExchangeSpec::named(name).unchecked()).await.unwrap(),
        None => rig.client.default_exchange(),
    };
    let mut confirms = Vec::new();
    for text in numbers(5) {
        confirms.push(queue.submit(text).await.unwrap());
    }
    let refused = exchange.submit("jobs", bad.clone()).await.unwrap();
    for text in numbers(10).split_off(5) {
        confirms.push(queue.submit(text).await.unwrap());
    }

    futures_util::future::try_join_all(confirms).await.unwrap();
    let error = refused.await.unwrap_err();
    queue.publish("10").await.unwrap();

    assert_eq!(rig.drain("jobs").await, numbers(11));
    assert_eq!(rig.client.counters().reconnects, 0);
    assert_eq!(error.kind(), ErrorKind::Refused, "{error}");
    assert_eq!(error.clone().into_message().unwrap().body(), bad.body());
    error
}

#[tokio::test]
async fn a_missing_exchange_fails_only_its_message() {
    let error = refusal_among_good_messages(&Rig::new().await, Some("missing"), "bad".into()).await;
    assert_eq!(error.code(), Some(ReplyCode::NOT_FOUND));
    assert!(error.to_string().contains("no exchange 'missing'"), "{error}");
}

#[tokio::test]
async fn a_foreign_user_id_fails_only_its_message() {
    let bad = Message::text("bad").user_id("someone else");
    let error = refusal_among_good_messages(&Rig::new().await, None, bad).await;
    assert_eq!(error.code(), Some(ReplyCode::PRECONDITION_FAILED));
    assert!(error.to_string().contains("user_id"), "{error}");
}

#[tokio::test]
async fn a_message_over_the_size_limit_fails_alone() {
    let rig = Rig::on(strict_vhost().await, |defaults| defaults).await;
    let error = refusal_among_good_messages(&rig, None, padded(0, 1 << 20)).await;
    assert_eq!(error.code(), Some(ReplyCode::PRECONDITION_FAILED));
    assert!(error.to_string().contains("larger than"), "{error}");
}

#[tokio::test]
async fn an_unusually_low_size_limit_fails_only_the_messages_over_it() {
    let rig = Rig::on(strict_vhost().await, |defaults| defaults).await;
    let queue = rig.client.queue("jobs").await.unwrap();
    let is_over = |number: usize| number % 10 == 5;
    let messages = (0..100).map(|it| padded(it, SIZE_LIMIT + usize::from(is_over(it))));

    let results = queue.publish_batch(messages).await;

    let stored: Vec<_> = rig.drain("jobs").await.iter().map(number_of).collect();
    for (number, result) in results.into_iter().enumerate() {
        let expected = is_over(number).then_some(ErrorKind::Refused);
        assert_eq!(result.err().map(|error| error.kind()), expected, "message {number}");
        assert_eq!(stored.contains(&number), !is_over(number), "message {number}");
    }
}

#[tokio::test]
async fn an_exchange_deleted_in_mid_stream_fails_only_its_own_messages() {
    let rig = Rig::new().await;
    let doomed = rig.client.exchange(ExchangeSpec::fanout("doomed")).await.unwrap();
    let _sink = rig.client.queue(QueueSpec::classic("sink").bind("doomed", "")).await.unwrap();
    let jobs = rig.client.queue("jobs").await.unwrap();
    doomed.publish("", "before").await.unwrap();
    jobs.publish("0").await.unwrap();
    rig.vhost.delete_exchange("doomed").await;

    let mut confirms = Vec::new();
    for text in numbers(50) {
        confirms.push((jobs.submit(text).await.unwrap(), doomed.submit("", "bad").await.unwrap()));
    }
    for (good, bad) in confirms {
        good.await.unwrap();
        assert_eq!(bad.await.unwrap_err().code(), Some(ReplyCode::NOT_FOUND));
    }

    let mut stored = rig.drain("jobs").await;
    stored.dedup();
    assert_eq!(stored, numbers(50));
    let resent = rig.client.counters().resent;
    assert!(resent <= 200, "{resent} resends for 100 messages");
}

fn name_and_flags(declare: &Method) -> (String, u8) {
    let mut fields = declare.read();
    let _reserved = fields.u16();
    (fields.short_string(), fields.u8())
}

/// The broker's 404 for this name is too long for its own encoder.
#[tokio::test]
async fn a_declaration_that_crashes_the_connection_fails_and_does_not_loop() {
    let (rig, name) = (Rig::new().await, "é".repeat(127));

    let error = rig.client.queue(QueueSpec::named(&name).existing()).await.unwrap_err();

    assert_eq!(error.kind(), ErrorKind::Refused, "{error}");
    rig.client.queue(&name).await.unwrap().publish("made by its bare name").await.unwrap();
    assert!(rig.client.counters().reconnects <= 2);
}

#[tokio::test]
async fn a_transient_queue_that_the_broker_forbids_fails_once_and_is_not_replayed() {
    const DURABLE: u8 = 0b10;
    let peer = Peer::listen().await;
    let (client, mut session) = tokio::join!(leveret::connect(peer.url()), peer.accept());
    let client = client.unwrap();
    let text = "INTERNAL_ERROR - Feature `transient_nonexcl_queues` is deprecated.";

    // As RabbitMQ 4.3 does by default.
    let broker = async {
        let check = session.serve_until(method::QUEUE_DECLARE).await;
        let missing = "NOT_FOUND - no queue 'usual' in vhost '/'";
        session.close_channel(check.channel, 404, missing, method::QUEUE_DECLARE).await;
        session.expect(method::CHANNEL_CLOSE_OK).await;
        let declare = session.serve_until(method::QUEUE_DECLARE).await;
        assert_eq!(name_and_flags(&declare), ("usual".into(), DURABLE));
        session.grant(&declare).await;

        session.serve_until(method::QUEUE_DECLARE).await;
        let close = Fields::new().u16(541).short_string(text).u16(50).u16(10);
        session.send(0, method::CONNECTION_CLOSE, close).await;
        session.expect(method::CONNECTION_CLOSE_OK).await;

        let mut session = peer.accept().await;
        loop {
            let request = session.next_method().await;
            session.grant(&request).await;
            match request.id {
                method::QUEUE_DECLARE => assert_eq!(name_and_flags(&request).0, "usual"),
                method::QUEUE_PURGE => return session,
                _ => {}
            }
        }
    };
    let user = async {
        let usual = client.queue("usual").await.unwrap();
        let error = client.queue(QueueSpec::classic("transient").durable(false)).await.unwrap_err();
        assert_eq!((error.kind(), error.broker_text()), (ErrorKind::Refused, Some(text)));
        assert!(!error.is_retryable());
        usual.purge().await.unwrap();
    };
    in_time("the script", async { tokio::join!(broker, user) }).await;
}
