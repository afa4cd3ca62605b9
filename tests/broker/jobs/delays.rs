//! Publishing for later.

use std::time::Instant;

use leveret::jobs::MAX_DELAY;
use leveret::{ErrorKind, ExchangeSpec, Message, ReplyCode};

use super::*;
use crate::support::{Broker, method};

const TICK: Duration = Duration::from_millis(125);
const SHORT: Duration = Duration::from_millis(100);

async fn next(consumer: &mut Consumer) -> Delivery {
    in_time("a delayed message", consumer.recv()).await.unwrap().unwrap()
}

#[tokio::test]
async fn no_message_is_early_or_waits_behind_a_longer_delay() {
    let (_vhost, client) = connect().await;
    for queue in both_types(&client).await {
        for long in [MAX_DELAY, Duration::from_secs(3600) + 15 * TICK] {
            queue.publish_after(long, "much later").await.unwrap();
        }
        let mut consumer = queue.consume().await.unwrap();
        let publish = async {
            let (mut due, mut confirms) = (Vec::new(), Vec::new());
            for index in 0..40 {
                let delay = Duration::from_millis(1500 - 37 * index);
                due.push(Instant::now() + delay);
                confirms.push(queue.submit_after(delay, index.to_string()).await.unwrap());
            }
            for confirm in confirms {
                confirm.await.unwrap();
            }
            due
        };
        let receive = async {
            let mut arrivals = Vec::new();
            while arrivals.len() < 40 {
                let delivery = next(&mut consumer).await;
                arrivals.push((number(&delivery), Instant::now()));
                delivery.ack().unwrap();
            }
            arrivals
        };
        let (due, arrivals) = tokio::join!(publish, receive);
        assert!(arrivals.iter().all(|(index, at)| *at >= due[*index]), "one was early");
        let late = || arrivals.iter().map(|(index, at)| *at - due[*index]);
        println!("{:.0?} to {:.0?} late", late().min().unwrap(), late().max().unwrap());
    }
}

#[tokio::test]
async fn a_message_keeps_its_route_outlasts_its_expiration_and_can_be_delayed_again() {
    let (vhost, client) = connect().await;
    let events = client.exchange(ExchangeSpec::topic("events")).await.unwrap();
    let queue = client.queue(QueueSpec::quorum("jobs").bind("events", "a.#")).await.unwrap();
    client.queue(QueueSpec::named("copied").bind("events", "copy")).await.unwrap();
    let mut consumer = queue.consume().await.unwrap();
    let (key, delay) = (format!("a.{}", "k".repeat(253)), Duration::from_millis(600));
    let mut message =
        Message::text("hello").expiration("1").header("CC", vec![Value::from("copy")]);
    for trip in 1..=2 {
        let began = Instant::now();
        events.publish_after(delay, &key, message).await.unwrap();
        let delivery = next(&mut consumer).await;
        assert!(began.elapsed() >= delay);
        assert!(delivery.exchange() == "events" && delivery.routing_key() == key.as_str());
        assert_eq!(header(&delivery, "leveret-v1-expiration"), "1".into());
        expect_counts(&vhost, "copied", trip, 0).await;
        message = delivery.to_message();
        delivery.ack().unwrap();
    }
}

#[tokio::test]
async fn a_delay_that_cannot_work_is_refused_and_declares_nothing() {
    let (vhost, client) = connect().await;
    let queue = client.queue("jobs").await.unwrap();
    let exchange = client.exchange(ExchangeSpec::named("missing").unchecked()).await.unwrap();
    let blind = Message::text("hello").header("BCC", vec![Value::from("other")]);
    let too_long = MAX_DELAY + Duration::from_millis(1);
    let mut refusals = vec![
        (queue.publish_after(too_long, "hello").await, ErrorKind::Invalid),
        (queue.publish_after(Duration::MAX, "hello").await, ErrorKind::Invalid),
        (queue.publish_after(SHORT, blind).await, ErrorKind::Invalid),
        (exchange.publish_after(SHORT, "key", "hello").await, ErrorKind::Refused),
    ];
    queue.publish_after(Duration::ZERO, "now").await.unwrap();
    assert_eq!(queue.delete().await.unwrap(), 1);
    refusals.push((queue.publish_after(SHORT, "hello").await, ErrorKind::Unroutable));
    refusals.push((queue.submit_after(SHORT, "hello").await.map(drop), ErrorKind::Unroutable));

    for (result, kind) in refusals {
        let error = result.unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert!(kind == ErrorKind::Invalid || error.code() == Some(ReplyCode::NOT_FOUND));
        assert_eq!(error.into_message().unwrap().body(), "hello");
    }
    assert_eq!(vhost.queues().await, [""; 0]);
    assert_eq!(vhost.exchanges().await, [""; 0]);
}

#[tokio::test]
async fn messages_for_a_missing_destination_are_kept_and_hold_up_no_other() {
    let (vhost, client) = connect().await;
    let events = client.exchange(ExchangeSpec::direct("events")).await.unwrap();
    let [gone, other] = both_types(&client).await;
    gone.publish_after(MAX_DELAY, "much later").await.unwrap();
    let delay = Duration::from_secs(2);
    let mut confirms = Vec::new();
    // More than the 32 that stall a queue's dead-lettering.
    for _ in 0..40 {
        confirms.push(events.submit_after(delay, "unbound", "event").await.unwrap());
    }
    gone.publish_after(delay, "job").await.unwrap();
    gone.delete().await.unwrap();
    let error = gone.publish_after(delay, "refused").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unroutable);
    for confirm in confirms {
        confirm.await.unwrap();
    }
    other.publish_after(delay, "other").await.unwrap();
    expect_counts(&vhost, "quorum", 1, 0).await;

    client.queue(QueueSpec::classic("classic").bind("events", "unbound")).await.unwrap();
    expect_counts(&vhost, "classic", 41, 0).await;
}

#[tokio::test]
async fn a_key_that_matches_nothing_holds_up_no_other_gate_of_its_exchange() {
    let (vhost, client) = connect().await;
    let events = client.exchange(ExchangeSpec::topic("events")).await.unwrap();
    client.queue(QueueSpec::classic("heard").bind("events", "trial.ended")).await.unwrap();
    let many_keys = (0..100).map(|user| format!("user.{user}"));
    for key in vec!["trial.edned".into(); 40].into_iter().chain(many_keys) {
        events.publish_after(SHORT, key, "unheard").await.unwrap();
    }
    events.publish_after(3 * SHORT, "trial.ended", "heard").await.unwrap();
    expect_counts(&vhost, "heard", 1, 0).await;

    let gates = vhost.queues().await.into_iter().filter(|name| name.ends_with(".events"));
    assert!(gates.count() <= 61);
    assert!(vhost.has_queue("leveret.v1.due.exchange.03.events").await);

    // The cure for a gate that is held up is a queue for its messages. A purge is none.
    if vhost.broker().version().await < (4, 3, 0) {
        for gate in vhost.queues().await.into_iter().filter(|name| name.ends_with(".events")) {
            client.queue(gate).await.unwrap().purge().await.unwrap();
        }
    }
    client.queue(QueueSpec::classic("rest").bind("events", "#")).await.unwrap();
    expect_counts(&vhost, "rest", 140, 0).await;
}

#[tokio::test]
async fn a_deleted_first_rung_is_put_back_at_once_and_the_rest_within_a_minute() {
    let (vhost, client) = connect_without_heartbeat().await;
    let queue = client.queue("jobs").await.unwrap();
    for round in 1..=4 {
        queue.publish_after(3 * TICK, "job").await.unwrap();
        expect_counts(&vhost, "jobs", round, 0).await;
        match round {
            1 => vhost.delete_queue("leveret.v1.delay.01").await,
            2 => vhost.delete_exchange("leveret.v1.delay.01").await,
            _ => {
                vhost.delete_queue("leveret.v1.delay.00").await;
                vhost.delete_queue("leveret.v2.due.queue.jobs").await;
                skip(Duration::from_secs(60)).await;
            }
        }
    }
}

#[tokio::test]
async fn a_delay_declares_only_the_queues_that_it_waits_in() {
    let (vhost, client) = connect().await;
    let queue = client.queue("jobs").await.unwrap();
    queue.publish_after(Duration::from_secs(1), "job").await.unwrap();
    assert_eq!(vhost.queues().await, ["jobs", "leveret.v1.delay.03", "leveret.v2.due.queue.jobs"]);

    let other = client.queue("other").await.unwrap();
    let copied = Message::text("job").header("CC", vec![Value::from("other")]);
    queue.publish_after(Duration::from_secs(1), copied).await.unwrap();
    expect_counts(&vhost, "jobs", 2, 0).await;
    expect_counts(&vhost, &other.name(), 1, 0).await;
}

#[tokio::test]
async fn a_prefix_that_cannot_work_is_refused() {
    let vhost = Vhost::new().await;
    for prefix in ["amq.".into(), "p".repeat(101)] {
        let client = Client::builder().url(vhost.url()).delay_prefix(prefix).connect().await;
        let error = client.unwrap().default_exchange().publish_after(SHORT, "q", "").await;
        assert!(error.unwrap_err().to_string().contains("the delay prefix"));
    }
}

#[tokio::test]
async fn a_delay_that_waits_for_the_broker_holds_up_none_whose_way_is_known() {
    let (vhost, proxy, client) = connect_via_proxy().await;
    let [known, new] = both_types(&client).await;
    known.publish_after(SHORT, "first").await.unwrap();
    known.submit_after(SHORT, "second").await.unwrap().await.unwrap();
    proxy.delay_replies(Duration::from_secs(3600));

    tokio::select! {
        biased;
        result = new.submit_after(SHORT, "waits") => panic!("{:?}", result.map(drop)),
        sent = known.submit_after(SHORT, "third") => {
            let _confirm = sent.unwrap();
            expect_counts(&vhost, "classic", 3, 0).await;
        }
    }
}

/// A measurement: `cargo test --test broker -- --ignored --nocapture delays_to_many_queues`.
#[tokio::test]
#[ignore = "it only measures"]
async fn delays_to_many_queues_over_a_slow_link() {
    let (_vhost, proxy, client) = connect_via_proxy().await;
    let mut queues = Vec::new();
    for name in 0..120 {
        queues.push(client.queue(name.to_string()).await.unwrap());
    }
    proxy.delay_replies(SLOW_LINK);
    let delays = queues.iter().cycle().zip(0..240).map(async |(queue, index)| {
        tokio::time::sleep(Duration::from_millis(40) * index).await;
        let began = Instant::now();
        queue.publish_after(Duration::from_secs(1), "job").await.unwrap();
        began.elapsed()
    });
    let mut times = futures_util::future::join_all(delays).await;
    times.sort();
    println!("median {:.2?}, p95 {:.2?}", times[120], times[228]);
}

#[tokio::test]
async fn a_delay_needs_no_client_and_survives_a_broker_kill() {
    let broker = Broker::exclusive().await;
    let vhost = broker.vhost().await;
    let client = leveret::connect(vhost.url()).await.unwrap();
    let queues = both_types(&client).await;
    for delay in [MAX_DELAY, Duration::from_secs(4)] {
        for queue in &queues {
            queue.publish_after(delay, "later").await.unwrap();
        }
    }
    client.close().await.unwrap();
    broker.kill().await;
    broker.start().await;

    let client = leveret::connect(vhost.url()).await.unwrap();
    for queue in both_types(&client).await {
        let delivery = next_after_restart(&mut queue.consume().await.unwrap()).await;
        assert_eq!(delivery.text().unwrap(), "later");
    }
}

/// From RabbitMQ 4.0, a quorum queue lets a priority above 4 go first, even to expire.
#[tokio::test]
async fn a_message_does_not_wait_for_a_later_one_of_higher_priority() {
    let (_vhost, client) = connect().await;
    let queue = client.queue("jobs").await.unwrap();
    queue.publish_after(MAX_DELAY, "much later").await.unwrap();
    let mut consumer = queue.consume().await.unwrap();
    for priority in [4, 5] {
        let message = Message::text("hello").priority(priority);
        queue.publish_after(Duration::from_secs(2), message).await.unwrap();
        tokio::time::sleep(Duration::from_millis(700)).await;
    }
    for priority in [4, 5] {
        let delivery = next(&mut consumer).await;
        assert_eq!(delivery.properties().priority(), Some(priority));
        delivery.ack().unwrap();
    }
}

#[tokio::test]
async fn a_delay_that_may_be_unroutable_needs_no_queue_and_holds_up_nothing() {
    let (vhost, client) = connect().await;
    let events = client.exchange(ExchangeSpec::direct("events")).await.unwrap();
    for exchange in [events, client.default_exchange()] {
        client.queue(QueueSpec::named("heard").bind("events", "heard")).await.unwrap();
        let exchange = exchange.allow_unroutable();
        for key in ["unheard"; 40].into_iter().chain(["heard"]) {
            exchange.publish_after(SHORT, key, "event").await.unwrap();
        }
        next_in(&vhost, &client, "heard").await.ack().unwrap();
    }
}

#[tokio::test]
async fn the_ladder_is_not_declared_again_every_few_seconds() {
    let vhost = Vhost::new().await;
    let proxy = vhost.proxy();
    let client = leveret::connect(format!("{}?heartbeat=0", vhost.url_via(&proxy))).await.unwrap();
    let queue = client.queue("jobs").await.unwrap();
    queue.publish_after(MAX_DELAY, "first").await.unwrap();
    proxy.forget_sent();

    for _ in 0..10 {
        skip(Duration::from_secs(3)).await;
        queue.publish_after(MAX_DELAY, "later").await.unwrap();
    }
    assert_eq!(proxy.sent_methods(method::EXCHANGE_DECLARE), []);
}

#[tokio::test]
async fn delays_in_an_outage_fail_together_as_not_sent() {
    let vhost = Vhost::new().await;
    let proxy = vhost.proxy();
    let builder = Client::builder().url(vhost.url_via(&proxy)).timeout(Duration::from_secs(2));
    let queue = builder.connect().await.unwrap().queue("jobs").await.unwrap();
    proxy.refuse();
    proxy.cut();

    // One after another, they would outlast the test's patience.
    let submits = (0..100).map(|_| queue.submit_after(SHORT, "hello"));
    for result in in_time("the deadlines", futures_util::future::join_all(submits)).await {
        let error = result.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotSent);
        assert!(error.to_string().contains("without a connection"), "{error}");
    }
}

#[tokio::test]
async fn a_cut_during_the_trial_fails_no_delay() {
    let (vhost, proxy, client) = connect_via_proxy().await;
    let events = client.exchange(ExchangeSpec::fanout("events")).await.unwrap();
    client.queue(QueueSpec::named("heard").bind("events", "")).await.unwrap();
    proxy.delay_replies(SLOW_LINK);
    let (delayed, ()) = tokio::join!(events.publish_after(SHORT, "", "event"), async {
        eventually("the trial", async || !proxy.sent_methods(method::BASIC_CONSUME).is_empty())
            .await;
        proxy.cut();
        proxy.delay_replies(Duration::ZERO);
    });
    delayed.unwrap();
    assert_eq!(next_in(&vhost, &client, "heard").await.text().unwrap(), "event");
}
