//! Over 60 ms of round trip, work that took a round trip for each item would miss its deadlines.

use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use leveret::{ErrorKind, ExchangeSpec, Message, QueueSpec, Value};

use super::rig::{Rig, SECOND, SIZE_LIMIT, fill, healthy_beside, next, padded, strict_vhost};
use crate::support::{Vhost, eventually_eq};

const ROUND_TRIP: Duration = Duration::from_millis(60);

async fn slow_on(vhost: Vhost) -> Rig {
    let rig = Rig::on(vhost, |it| it.publish_timeout(15 * SECOND)).await;
    rig.proxy.delay_replies(ROUND_TRIP);
    rig
}

async fn slow() -> Rig {
    slow_on(Vhost::new().await).await
}

async fn timed<T>(what: &str, work: impl Future<Output = T>) -> T {
    let began = Instant::now();
    let output = work.await;
    println!("{what}: {:?}", began.elapsed());
    output
}

fn with_bcc(number: usize) -> Message {
    padded(number, 10).header("BCC", Value::Array(vec!["copies".into()]))
}

#[tokio::test]
async fn a_missing_exchange_holds_up_no_other() {
    let rig = slow().await;
    let missing = rig.client.exchange(ExchangeSpec::named("missing").unchecked()).await.unwrap();
    let publish = async |_| missing.publish("", "lost").await;
    for result in healthy_beside(&rig, "a missing exchange", publish).await {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Refused);
    }
}

#[tokio::test]
async fn messages_that_each_exceed_the_last_hold_up_no_other() {
    let rig = slow().await;
    let large = rig.client.queue("large").await.unwrap();
    let publish = async |number| large.publish(padded(number, 100_000 + 5_000 * number)).await;
    assert!(healthy_beside(&rig, "growing messages", publish).await.iter().all(Result::is_ok));
}

#[tokio::test]
async fn messages_with_blind_copies_hold_up_no_other() {
    let rig = slow().await;
    let other = rig.client.queue("other").await.unwrap();
    let publish = async |number| other.publish(with_bcc(number)).await;
    assert!(healthy_beside(&rig, "BCC", publish).await.iter().all(Result::is_ok));
}

#[tokio::test]
async fn one_refused_message_costs_its_batch_nothing() {
    let rig = slow_on(strict_vhost().await).await;
    let queue = rig.client.queue("jobs").await.unwrap();
    let size = |number| if number == 1_500 { SIZE_LIMIT + 1 } else { 10 };
    let batch = (0..3_000).map(|number| queue.publish(padded(number, size(number))));
    let results = timed("3,000 with one refused", join_all(batch)).await;
    let failed =
        results.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref().err()?.kind())));
    assert_eq!(Vec::from_iter(failed), [(1_500, ErrorKind::Refused)]);
}

#[tokio::test]
async fn only_the_keys_that_a_topic_permission_forbids_fail() {
    let rig = slow().await;
    rig.client.queue(QueueSpec::classic("all").bind("amq.topic", "#")).await.unwrap();
    rig.vhost
        .eval(
            r#"rabbit_auth_backend_internal:set_topic_permissions(
                <<"guest">>, Vhost, <<"amq.topic">>, <<"^open">>, <<".*">>, Actor)"#,
        )
        .await;
    let topic = rig.client.exchange("amq.topic").await.unwrap();
    let is_forbidden = |number: usize| number % 500 == 250;
    let keys: Vec<_> = (0..3_000)
        .map(|number| format!("{}.{number}", if is_forbidden(number) { "secret" } else { "open" }))
        .collect();
    let batch = keys.iter().map(|key| topic.publish(key, "hello"));
    for (number, result) in
        timed("3,000 with six forbidden", join_all(batch)).await.into_iter().enumerate()
    {
        assert_eq!(
            result.err().map(|it| it.kind()),
            is_forbidden(number).then_some(ErrorKind::Refused)
        );
    }
}

#[tokio::test]
async fn seven_hundred_with_blind_copies_are_pipelined() {
    let rig = slow().await;
    let queue = rig.client.queue("jobs").await.unwrap();
    timed("700 with BCC", queue.publish_batch((0..700).map(with_bcc))).await.into_result().unwrap();
}

#[tokio::test]
async fn first_publishes_to_seven_hundred_exchanges_are_pipelined() {
    let rig = slow().await;
    let opens =
        (0..700).map(|number| rig.client.exchange(ExchangeSpec::fanout(format!("x{number}"))));
    let exchanges = timed("700 exchanges opened", try_join_all(opens)).await.unwrap();
    let exchanges: Vec<_> = exchanges.into_iter().map(|it| it.allow_unroutable()).collect();
    let publishes = exchanges.iter().map(|exchange| exchange.publish("", "first"));
    timed("700 first publishes", try_join_all(publishes)).await.unwrap();
}

#[tokio::test]
async fn a_thousand_keys_are_bound_together_at_first_and_after_a_cut() {
    let rig = slow().await;
    let topic = rig.client.exchange(ExchangeSpec::topic("news")).await.unwrap();
    let keys = (0..1_000).map(|number| format!("key.{number}"));
    let mut subscriber = timed("1,000 keys", topic.subscribe(keys)).await.unwrap();
    assert_eq!(rig.vhost.bindings().await.len(), 1_000);

    rig.go_offline().await;
    eventually_eq("queues", 0, async || rig.vhost.queues().await.len()).await;
    rig.proxy.admit();
    timed("1,000 keys after a cut", rig.recovers(1)).await;

    assert_eq!(rig.vhost.bindings().await.len(), 1_000);
    topic.publish("key.999", "last").await.unwrap();
    assert_eq!(next(&mut subscriber).await.text().unwrap(), "last");
}

#[tokio::test]
async fn an_exchange_that_is_opened_over_and_over_holds_up_no_binding() {
    let rig = slow().await;
    let open = async || rig.client.exchange(ExchangeSpec::topic("news")).await.unwrap();
    let topic = open().await;
    let openers = (0..6).map(async |number| {
        tokio::time::sleep(ROUND_TRIP * number / 6).await;
        loop {
            open().await;
        }
    });
    tokio::select! {
        _ = join_all(openers) => {}
        subscriber = topic.subscribe(["key"]) => drop(subscriber.unwrap()),
    }
}

#[tokio::test]
async fn hundreds_of_new_queues_are_opened_together_by_bare_name() {
    let rig = slow().await;
    let opens = (0..640).map(|number| rig.client.queue(format!("q{number}")));
    timed("640 new queues", try_join_all(opens)).await.unwrap();
    assert_eq!(rig.vhost.queues().await.len(), 640);
}

#[tokio::test]
async fn after_a_reconnect_a_publish_waits_only_for_its_own_queue() {
    let rig = slow().await;
    let opens = (0..300).map(|number| rig.client.queue(format!("q{number:03}")));
    let queues = try_join_all(opens).await.unwrap();
    fill(&queues[299], 1).await;
    rig.go_offline().await;
    rig.vhost
        .eval(
            r#"[rabbit_amqqueue:delete(Queue, false, false, Actor) || Queue <- rabbit_amqqueue:list(Vhost),
                element(4, amqqueue:get_name(Queue)) < <<"q299">>], ok"#,
        )
        .await;
    rig.proxy.admit();
    eventually_eq("reconnects", 1, async || rig.client.counters().reconnects).await;

    timed("a publish beside 299 restores", queues[299].publish("after")).await.unwrap();

    assert!(rig.vhost.queues().await.len() < 300, "the publish has waited for the others");
    eventually_eq("queues", 300, async || rig.vhost.queues().await.len()).await;
}
