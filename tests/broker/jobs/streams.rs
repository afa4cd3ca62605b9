//! Reading stream queues.

use std::time::SystemTime;

use leveret::{ConsumeOptions, Consumer, StreamOffset};

use super::*;

async fn from(stream: &Queue, offset: StreamOffset) -> Consumer {
    stream.consume_with(ConsumeOptions::new().prefetch(5).offset(offset)).await.unwrap()
}

/// Every body is its own offset.
async fn next(consumer: &mut Consumer) -> Delivery {
    let delivery = in_time("a delivery", consumer.recv()).await.unwrap().unwrap();
    assert_eq!(delivery.stream_offset(), Some(number(&delivery) as u64));
    delivery
}

async fn take(consumer: &mut Consumer, count: usize) -> Vec<usize> {
    let mut numbers = Vec::new();
    while numbers.len() < count {
        let delivery = next(consumer).await;
        numbers.push(number(&delivery));
        delivery.ack().unwrap();
    }
    numbers
}

#[tokio::test]
async fn a_stream_is_read_from_its_first_last_or_next_message_an_offset_or_a_time() {
    let (_vhost, client) = connect().await;
    let stream = client.queue(QueueSpec::stream("log")).await.unwrap();
    fill(&stream, 10).await;
    // A time is rounded down to a second.
    tokio::time::sleep(Duration::from_millis(1100)).await;
    let since = SystemTime::now();
    for number in ["10", "11"] {
        stream.publish(number).await.unwrap();
    }

    for (offset, first) in [
        (StreamOffset::First, 0),
        (StreamOffset::At(7), 7),
        (StreamOffset::Since(since), 10),
        (StreamOffset::Last, 11),
    ] {
        let numbers = take(&mut from(&stream, offset).await, 12 - first).await;
        assert_eq!(numbers, Vec::from_iter(first..12), "{offset:?}");
    }
    let consumers = [from(&stream, StreamOffset::Next).await, stream.consume().await.unwrap()];
    stream.publish("12").await.unwrap();
    for mut consumer in consumers {
        assert_eq!(take(&mut consumer, 1).await, [12]);
    }
}

#[tokio::test]
async fn a_stream_resumes_after_a_reconnect_with_the_oldest_message_not_acked() {
    let (vhost, client) = connect().await;
    let stream = client.queue(QueueSpec::stream("log")).await.unwrap();
    fill(&stream, 30).await;
    let mut consumer = from(&stream, StreamOffset::First).await;
    assert_eq!(take(&mut consumer, 10).await, Vec::from_iter(0..10));
    let unfinished = next(&mut consumer).await;

    vhost.force_close().await;
    eventually_eq("an interruption", 1, async || consumer.interruptions()).await;
    assert_eq!(take(&mut consumer, 20).await, Vec::from_iter(number(&unfinished)..30));
}

#[tokio::test]
async fn a_reader_of_the_next_message_misses_none_published_during_an_outage() {
    let (vhost, publisher) = connect().await;
    let stream = publisher.queue(QueueSpec::stream("log")).await.unwrap();
    let proxy = vhost.proxy();
    let reader = leveret::connect(vhost.url_via(&proxy)).await.unwrap();
    let mut consumer = from(&reader.queue("log").await.unwrap(), StreamOffset::Next).await;

    proxy.refuse();
    proxy.cut();
    fill(&stream, 3).await;
    proxy.admit();
    assert_eq!(take(&mut consumer, 3).await, [0, 1, 2]);
}
