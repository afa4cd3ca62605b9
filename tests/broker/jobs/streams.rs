//! Reading stream queues.

use std::time::SystemTime;

use leveret::jobs::DONE;
use leveret::{ConsumeOptions, Consumer, ErrorKind, Message, QueueType, ReplyCode, StreamOffset};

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

#[tokio::test]
async fn a_bare_name_has_its_type_detected() {
    let (_vhost, client) = connect().await;
    both_types(&client).await;
    client.queue(QueueSpec::stream("stream")).await.unwrap();
    client.queue(QueueSpec::stream("s".repeat(200))).await.unwrap();
    for (name, expected) in [
        ("classic", QueueType::Classic),
        ("quorum", QueueType::Quorum),
        ("stream", QueueType::Stream),
        (&"s".repeat(200), QueueType::Unknown),
    ] {
        assert_eq!(client.queue(name).await.unwrap().detect_type().await.unwrap(), expected);
    }
    let unspeakable = client.queue("é".repeat(127)).await.unwrap();
    assert_eq!(unspeakable.detect_type().await.unwrap(), QueueType::Unknown);
    let missing = client.queue(QueueSpec::named("missing").unchecked()).await.unwrap();
    assert_eq!(missing.detect_type().await.unwrap_err().code(), Some(ReplyCode::NOT_FOUND));
    assert_eq!(client.counters().reconnects, 0);
}

#[tokio::test]
async fn a_stream_is_neither_drained_nor_worked_on() {
    let (_vhost, client) = connect().await;
    let stream = client.queue(QueueSpec::stream("log")).await.unwrap();
    fill(&stream, 3).await;
    eventually("the stream's depth", async || stream.depth().await.unwrap() > 0).await;
    let bare = client.queue("log").await.unwrap();
    let drain = async || bare.consume_with(ConsumeOptions::new().until_empty()).await?.recv().await;
    assert_eq!(in_time("a refusal", drain()).await.unwrap_err().kind(), ErrorKind::Invalid);
    stream.publish("3").await.unwrap();
    assert_eq!(in_time("a refusal", drain()).await.unwrap_err().kind(), ErrorKind::Invalid);

    for queue in [stream, bare] {
        let worker = Running::failing(queue.worker());
        eventually("the worker to end", async || {
            queue.publish("job").await.unwrap();
            worker.task.is_finished()
        })
        .await;
        assert_eq!(worker.attempts(), [0; 0]);
        assert_eq!(worker.task.await.unwrap().unwrap_err().kind(), ErrorKind::Invalid);
    }
}

#[tokio::test]
async fn a_job_that_was_moved_out_of_a_stream_is_worked_on() {
    let (_vhost, client) = connect().await;
    let queue = client.queue("jobs").await.unwrap();
    queue.publish(Message::text("job").header("x-stream-offset", 7)).await.unwrap();
    let worker = Running::start(queue.worker(), |_| async { DONE });
    worker.has_started(1).await;
    assert_eq!(worker.stop().await, (1, 0, 0));
}
