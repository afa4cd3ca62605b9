//! Where a job waits for its retry.

use leveret::jobs::DONE;
use tokio::time::Instant;

use super::*;

/// Fails the first attempt at each job below `failing`.
fn fail_below(failing: usize, worker: Worker) -> Running {
    Running::start(worker, move |job| async move {
        if number(&job) < failing && job.attempt() == 1 { Err("no luck".into()) } else { DONE }
    })
}

#[tokio::test]
async fn dozens_of_waiting_jobs_hold_up_no_new_one_and_nothing_is_declared() {
    let (vhost, client) = connect().await;
    let single = client.queue(QueueSpec::quorum("single").single_active_consumer()).await.unwrap();
    let mut workers = Vec::new();
    for queue in both_types(&client).await.into_iter().chain([single]) {
        fill(&queue, 50).await;
        let worker = fail_below(40, queue.worker().concurrency(1).backoff(LONG_BACKOFF));
        worker.has_counts(40, 0, 10).await;
        assert!(worker.numbers().into_iter().eq(0..50));
        expect_counts(&vhost, &queue.name(), 0, 40).await;
        workers.push(worker);
    }
    assert_eq!(vhost.queues().await, ["classic", "quorum", "single"]);
}

#[tokio::test]
async fn a_long_pause_is_waited_out_on_the_broker() {
    let (vhost, client) = connect().await;
    let queue = client.queue("jobs").await.unwrap();
    queue.publish("job").await.unwrap();
    let ask = |_| async { Err(Failure::retry_after(Duration::from_secs(64))) };
    let worker = Running::start(queue.worker(), ask);

    let copy = next_in(&vhost, &client, "leveret.v1.delay.09").await;
    assert_eq!(header(&copy, "leveret-v1-attempts").as_i64(), Some(1));
    expect_counts(&vhost, "jobs", 0, 0).await;
    assert_eq!(worker.stop().await, (0, 1, 0));
}

#[tokio::test]
async fn past_a_thousand_waiting_jobs_or_64_mib_a_retry_waits_on_the_broker() {
    let (vhost, client) = connect().await;
    for (name, size, kept) in [("many", 1, 1000), ("large", 8 << 20, 8)] {
        let queue = client.queue(name).await.unwrap();
        let job = leveret::Message::bytes(vec![0; size]).transient();
        queue.publish_batch(vec![job; kept + 2]).await.into_result().unwrap();
        let worker = Running::failing(queue.worker().concurrency(50).backoff(LONG_BACKOFF));
        expect_counts(&vhost, name, 0, kept).await;
        worker.has_counts(kept as u64, 0, 0).await;
        worker.task.abort();
    }
    expect_counts(&vhost, "leveret.v1.delay.08", 4, 0).await;
}

#[tokio::test]
async fn a_job_that_has_been_held_for_minutes_waits_as_a_copy() {
    let (_vhost, client) = connect_without_heartbeat().await;
    let queue = client.queue("jobs").await.unwrap();
    queue.publish("job").await.unwrap();
    let worker = Running::start(queue.worker().backoff(SHORT_BACKOFF), |job| async move {
        if job.attempt() == 1 {
            tokio::time::sleep(Duration::from_secs(6 * 60)).await;
            Err("no luck")?;
        }
        DONE
    });
    worker.has_started(1).await;
    skip(Duration::from_secs(6 * 60)).await;

    worker.has_counts(0, 0, 1).await;
    assert_eq!((worker.attempts(), client.counters().published), (vec![1, 2], 2));
}

#[tokio::test]
async fn a_shutdown_keeps_the_attempts_and_the_rest_of_the_pause() {
    let (_vhost, client) = connect().await;
    let pause = Duration::from_secs(1);
    for (name, in_order) in [("any order", false), ("in order", true)] {
        let queue = client.queue(name).await.unwrap();
        fill(&queue, 1).await;
        let start = || {
            let worker = queue.worker().backoff(Backoff::fixed(pause));
            fail_below(1, if in_order { worker.in_order() } else { worker })
        };
        let (began, first) = (Instant::now(), start());
        first.has_started(1).await;
        let mut attempts = first.attempts();
        first.stop().await;

        let second = start();
        second.has_counts(0, 0, 1).await;
        attempts.extend(second.attempts());
        assert!(attempts == [1, 2] && began.elapsed() >= pause, "{name}: {attempts:?}");
    }
}

#[tokio::test]
async fn cuts_and_restarts_cost_a_waiting_job_neither_its_attempts_nor_its_delivery_limit() {
    let (vhost, client) = connect().await;
    let spec = QueueSpec::quorum("jobs").argument("x-delivery-limit", 5);
    let queue = client.queue(spec).await.unwrap();
    fill(&queue, 1).await;
    let start = || Running::failing(queue.worker().backoff(LONG_BACKOFF));
    let mut worker = start();
    worker.has_started(1).await;
    for cut in 0..8 {
        worker.has_counts(1, 0, 0).await;
        // Every second redelivery is swapped for a copy. A cut in the midst of that makes two jobs.
        let deliveries = client.counters().delivered + 1 + cut % 2;
        vhost.force_close().await;
        eventually_eq("deliveries", deliveries, async || client.counters().delivered).await;
        expect_counts(&vhost, "jobs", 0, 1).await;
    }
    assert_eq!(worker.attempts(), [1]);
    for _ in 0..8 {
        worker.has_counts(1, 0, 0).await;
        worker.stop().await;
        worker = start();
    }
    worker.has_counts(1, 0, 0).await;
    assert_eq!(worker.stop().await, (0, 0, 0));
    let job = next_in(&vhost, &client, "jobs").await;
    assert_eq!(header(&job, "leveret-v1-attempts").as_i64(), Some(1));
}
