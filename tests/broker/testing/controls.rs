//! What only the stand-in can do, and what it cannot.

use std::time::Duration;

use leveret::jobs::Failure;
use leveret::testing::Broker;
use leveret::{Backoff, ConsumeOptions, ExchangeSpec, QueueSpec, Result, Status};
use tokio::time::{Instant, advance, sleep};

const DAY: Duration = Duration::from_hours(24);

#[tokio::test(start_paused = true)]
async fn a_worker_gets_a_job_after_a_day_and_its_retry_after_another() -> Result<()> {
    let client = Broker::new().connect().await?;
    let events = client.exchange(ExchangeSpec::topic("events")).await?;
    let trials = client.queue(QueueSpec::quorum("trials").bind("events", "trial.*")).await?;
    let (start, (tell, mut told)) = (Instant::now(), tokio::sync::mpsc::unbounded_channel());
    events.publish_after(DAY, "trial.ended", "user 7").await?;
    tokio::spawn(trials.worker().backoff(Backoff::new(DAY, DAY)).run(move |job| {
        tell.send(start.elapsed()).unwrap();
        async move { if job.attempt() == 1 { Err(Failure::from("later")) } else { Ok(()) } }
    }));
    let (first, second) = (told.recv().await.unwrap(), told.recv().await.unwrap());
    assert!((DAY..DAY + Duration::from_secs(1)).contains(&first), "{first:?}");
    assert!((first + DAY / 2..first + DAY * 2).contains(&second), "{second:?}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_leap_in_time_with_no_client_ends_as_small_steps_would() -> Result<()> {
    let broker = Broker::new();
    let client = broker.connect().await?;
    client.queue("later").await?.publish_after(DAY, "due").await?;
    client.close().await?;
    advance(DAY - Duration::from_secs(1)).await;
    assert!(broker.messages("later")?.is_empty());
    advance(Duration::from_secs(2)).await;
    assert_eq!(broker.messages("later")?[0].text()?, "due");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_cut_brings_unacked_messages_again_and_heartbeats_prevent_one() -> Result<()> {
    let broker = Broker::new();
    let client = broker.builder().heartbeat(Duration::from_secs(10)).connect().await?;
    let queue = client.queue("work").await?;
    let mut consumer = queue.consume().await?;
    queue.publish("1").await?;
    let first = consumer.recv().await?.unwrap();
    sleep(Duration::from_mins(5)).await;
    assert_eq!((broker.unacked("work")?.len(), client.counters().reconnects), (1, 0));

    broker.cut_connections();
    assert!(broker.messages("work")?[0].redelivered());
    let second = consumer.recv().await?.unwrap();
    assert!(first.is_stale() && second.redelivered());
    second.ack()?;
    consumer.flush().await?;
    assert!(broker.unacked("work")?.is_empty());
    assert_eq!(broker.queues(), ["work"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_delivery_that_is_held_too_long_comes_again() -> Result<()> {
    let queue = Broker::new().connect().await?.queue("work").await?;
    queue.publish("1").await?;
    let (start, mut consumer) = (Instant::now(), queue.consume().await?);
    let _held = consumer.recv().await?;
    assert!(consumer.recv().await?.unwrap().redelivered());
    assert_eq!(start.elapsed().as_secs() / 60, 30);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_blocked_publish_arrives_when_the_alarm_ends() -> Result<()> {
    let broker = Broker::new();
    let client = broker.connect().await?;
    let queue = client.queue("work").await?;
    broker.block_publishers();
    let confirm = queue.submit(vec![7; 300_000]).await?;
    sleep(Duration::from_secs(5)).await;
    assert_eq!((client.status(), broker.messages("work")?.len()), (Status::Blocked, 0));
    broker.unblock_publishers();
    confirm.await?;
    assert_eq!(queue.get().await?.unwrap().body(), vec![7; 300_000]);
    Ok(())
}

#[tokio::test]
async fn what_it_lacks_is_refused_by_name() -> Result<()> {
    let broker = Broker::new();
    let client = broker.connect().await?;
    let timed = ConsumeOptions::new().argument("x-consumer-timeout", 5);
    for (result, name) in [
        (client.queue(QueueSpec::stream("log")).await.map(drop), "stream"),
        (
            client.queue(QueueSpec::named("q").argument("x-queue-mode", "lazy")).await.map(drop),
            "x-queue-mode",
        ),
        (client.exchange(ExchangeSpec::of_type("x", "x-random")).await.map(drop), "x-random"),
        (client.queue("q").await?.consume_with(timed).await.map(drop), "x-consumer-timeout"),
        (client.channel().await?.tx_select().await, "transactions"),
        (client.channel().await?.qos(1, true).await, "global prefetch"),
    ] {
        let error = result.unwrap_err().to_string();
        assert!(error.contains("testing::Broker lacks") && error.contains(name), "{error}");
    }
    assert!(broker.messages("log").is_err());
    Ok(())
}
