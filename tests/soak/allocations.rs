//! What keeps the client fast, counted rather than timed: allocations and writes per message.

use std::collections::VecDeque;

use bytes::Bytes;
use leveret::{Client, ConsumeOptions, ExchangeSpec, QueueSpec};

use crate::TURN;
use crate::support::Broker;
use crate::usage::allocations;

const MESSAGES: usize = 10_000;
const WINDOW: usize = 1_000;
const BODY: Bytes = Bytes::from_static(&[b'x'; 64]);

/// Does `work` twice, and holds the second time to the limits.
async fn assert_few_allocations_and_writes(client: &Client, mut work: impl AsyncFnMut()) {
    work().await;
    let before = (allocations(), client.counters().writes);
    work().await;
    let (allocations, writes) = (allocations() - before.0, client.counters().writes - before.1);
    println!("\n{MESSAGES} messages took {allocations} allocations and {writes} writes");
    assert!(allocations < MESSAGES / 10, "{allocations} allocations");
    assert!(writes < MESSAGES as u64 / 10, "{writes} writes");
}

#[tokio::test]
async fn small_messages_share_their_allocations_and_writes_both_ways() {
    let _turn = TURN.lock().await;
    let broker = Broker::exclusive().await;
    let client = leveret::connect(broker.vhost().await.url()).await.unwrap();
    let events = client.exchange(ExchangeSpec::topic("events")).await.unwrap();
    let queue = client.queue(QueueSpec::classic("all").bind("events", "#")).await.unwrap();

    let mut confirms = VecDeque::with_capacity(WINDOW);
    assert_few_allocations_and_writes(&client, async || {
        for _ in 0..MESSAGES / WINDOW {
            while confirms.len() < WINDOW {
                confirms.push_back(events.submit("shop.eu.order.paid", BODY).await.unwrap());
            }
            while let Some(confirm) = confirms.pop_front() {
                confirm.await.unwrap();
            }
        }
    })
    .await;

    let options = ConsumeOptions::new().prefetch(WINDOW as u16);
    let mut consumer = queue.consume_with(options).await.unwrap();
    let mut batch = Vec::with_capacity(WINDOW);
    assert_few_allocations_and_writes(&client, async || {
        // Acks share a write only if they are made together, whatever the broker's pace.
        for _ in 0..MESSAGES / 100 {
            while batch.len() < 100 {
                batch.push(consumer.recv().await.unwrap().unwrap());
            }
            batch.drain(..).for_each(|delivery| delivery.ack().unwrap());
        }
    })
    .await;
}
