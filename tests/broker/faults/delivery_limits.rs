//! A quorum queue discards a message after so many deliveries. Only the user's verdicts may count.

use futures_util::FutureExt;
use futures_util::future::join_all;
use leveret::{Backoff, Builder, Client, ConsumeOptions, Consumer, QueueSpec};

use super::rig::{Rig, SECOND, fill, next, numbers};
use crate::support::{eventually_eq, in_time};

const ROUNDS: usize = 100;
const BACKLOG: usize = 250;

/// The default of RabbitMQ 4 and a low one, and whether there is a single active consumer.
const QUEUES: [(u32, bool); 3] = [(20, false), (5, false), (5, true)];

/// A filled queue whose limit comes from a policy, and a user who may only read it.
async fn filled((limit, is_single): (u32, bool)) -> (Rig, Builder) {
    let rig = Rig::new().await;
    rig.vhost.set_policy("jobs", &format!(r#"{{"delivery-limit": {limit}}}"#)).await;
    let spec = QueueSpec::quorum("jobs").argument("x-single-active-consumer", is_single);
    fill(&rig.client.queue(spec).await.unwrap(), BACKLOG).await;
    let user = rig.vhost.name();
    rig.vhost.add_user(user, "secret").await;
    rig.vhost.set_permissions(user, ["", "", "^jobs$"]).await;
    let reader = Client::builder().url(rig.vhost.url_via(&rig.proxy)).credentials(user, "secret");
    (rig, reader)
}

async fn consume(client: &Client) -> Consumer {
    client.queue("jobs").await.unwrap().consume().await.unwrap()
}

/// Takes and acks one message, which must be the next in order, and is sure that the ack arrived.
async fn take(consumer: &mut Consumer, number: usize) {
    let delivery = next(consumer).await;
    assert_eq!(delivery.text().unwrap(), number.to_string());
    delivery.ack().unwrap();
    consumer.flush().await.unwrap();
}

async fn expect_left(rig: &Rig, taken: usize) {
    eventually_eq("what is left", BACKLOG - taken, async || rig.vhost.ready("jobs").await).await;
    let (mut consumer, mut left) = (consume(&rig.client).await, Vec::new());
    for _ in taken..BACKLOG {
        let delivery = next(&mut consumer).await;
        left.push(delivery.text().unwrap().to_owned());
        delivery.ack().unwrap();
    }
    assert_eq!(left, numbers(BACKLOG)[taken..]);
}

#[tokio::test]
async fn untaken_messages_survive_a_hundred_closes_in_order() {
    join_all(QUEUES.map(async |queue| {
        let (rig, reader) = filled(queue).await;
        for number in 0..ROUNDS {
            let client = reader.clone().connect().await.unwrap();
            take(&mut consume(&client).await, number).await;
            client.close().await.unwrap();
        }
        expect_left(&rig, ROUNDS).await;
    }))
    .await;
}

/// To the broker, a killed program is a connection that ends without a word.
#[tokio::test]
async fn untaken_messages_survive_a_hundred_kills() {
    join_all(QUEUES.map(async |queue| {
        let (rig, _) = filled(queue).await;
        for number in 0..ROUNDS {
            let proxy = rig.vhost.proxy();
            let mortal = Client::builder().url(rig.vhost.url_via(&proxy)).reconnect_tries(0);
            let client = mortal.credentials(rig.vhost.name(), "secret").connect().await.unwrap();
            let mut consumer = consume(&client).await;
            take(&mut consumer, number).await;
            drop(proxy);
            eventually_eq("consumers", 0, async || rig.vhost.consumers("jobs").await).await;
        }
        expect_left(&rig, ROUNDS).await;
    }))
    .await;
}

#[tokio::test]
async fn untaken_messages_survive_a_hundred_cuts() {
    join_all(QUEUES.map(async |queue| {
        let (rig, reader) = filled(queue).await;
        let backoff = Backoff::new(SECOND / 1000, SECOND / 100);
        let client = reader.reconnect_backoff(backoff).connect().await.unwrap();
        let mut consumer = consume(&client).await;
        for number in 0..ROUNDS {
            take(&mut consumer, number).await;
            rig.proxy.cut();
            eventually_eq("cuts", number as u64 + 1, async || client.counters().reconnects).await;
        }
        drop(consumer);
        expect_left(&rig, ROUNDS).await;
    }))
    .await;
}

#[tokio::test]
async fn a_program_that_never_takes_a_message_costs_none() {
    let (rig, reader) = filled((5, false)).await;
    for _ in 0..ROUNDS {
        let client = reader.clone().connect().await.unwrap();
        let _consumer = consume(&client).await;
        client.close().await.unwrap();
    }
    expect_left(&rig, 0).await;
}

#[tokio::test]
async fn a_backlog_that_has_come_since_the_queue_was_opened_is_spared_too() {
    let rig = Rig::new().await;
    let queue = rig.client.queue(QueueSpec::quorum("jobs")).await.unwrap();
    fill(&queue, 10).await;
    let mut consumer = queue.consume().await.unwrap();
    let _first = next(&mut consumer).await;
    assert_eq!(rig.vhost.unacked("jobs").await, 1);
}

#[tokio::test]
async fn a_consumer_is_back_at_its_full_prefetch_once_the_worn_messages_are_through() {
    let (rig, reader) = filled((20, false)).await;
    for number in 0..5 {
        let client = reader.clone().connect().await.unwrap();
        take(&mut consume(&client).await, number).await;
        client.close().await.unwrap();
    }
    let mut consumer = consume(&reader.connect().await.unwrap()).await;
    for number in 5..120 {
        take(&mut consumer, number).await;
    }
    eventually_eq("the prefetch", 100, async || rig.vhost.unacked("jobs").await).await;
}

#[tokio::test]
async fn a_message_that_is_dropped_again_and_again_is_not_discarded() {
    let rig = Rig::new().await;
    let spec = QueueSpec::quorum("jobs").argument("x-delivery-limit", 5);
    let queue = rig.client.queue(spec).await.unwrap();
    fill(&queue, 1).await;
    let mut consumer = queue.consume().await.unwrap();
    for _ in 0..7 {
        drop(next(&mut consumer).await);
    }
    take(&mut consumer, 0).await;
}

#[tokio::test]
async fn a_requeue_counts_as_a_failure() {
    let rig = Rig::new().await;
    let spec = QueueSpec::quorum("jobs").argument("x-delivery-limit", 5);
    let queue = rig.client.queue(spec).await.unwrap();
    fill(&queue, 1).await;
    let mut consumer = queue.consume_with(ConsumeOptions::new().until_empty()).await.unwrap();
    let mut deliveries = 0;
    while let Some(delivery) = in_time("the end", consumer.recv()).await.unwrap() {
        delivery.requeue().unwrap();
        deliveries += 1;
    }
    assert_eq!((deliveries, rig.vhost.ready("jobs").await), (6, 0));
}

#[tokio::test]
async fn a_held_message_is_back_before_a_consumer_that_stands_by_takes_over() {
    for spec in [QueueSpec::quorum("jobs"), QueueSpec::classic("jobs")] {
        let rig = Rig::new().await;
        let spec = spec.argument("x-single-active-consumer", true);
        let queue = rig.client.queue(spec).await.unwrap();
        let one = || queue.consume_with(ConsumeOptions::new().prefetch(1));
        let (mut active, mut standby) = (one().await.unwrap(), one().await.unwrap());
        fill(&queue, 3).await;
        next(&mut active).await.hold();
        drop(active);
        take(&mut standby, 0).await;
    }
}

/// The broker never answers a consume whose cancel it reads first.
#[tokio::test]
async fn a_consumer_that_is_closed_while_it_subscribes_anew_closes() {
    let (rig, reader) = filled((20, false)).await;
    let client = reader.connect().await.unwrap();
    for _ in 0..15 {
        let mut consumer = consume(&client).await;
        let first = next(&mut consumer).await;
        assert!(consumer.recv().now_or_never().is_none());
        tokio::task::yield_now().await;
        first.ack().unwrap();
        consumer.close().await.unwrap();
    }
    client.close().await.unwrap();
    eventually_eq("what is left", BACKLOG - 15, async || rig.vhost.ready("jobs").await).await;
}
