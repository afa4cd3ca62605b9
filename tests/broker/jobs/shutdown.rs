//! How a worker ends.

use std::future::pending;

use leveret::jobs::DONE;
use tokio::sync::Semaphore;

use super::*;
use crate::support::{Content, Fields, Peer, method};

#[tokio::test]
async fn a_shutdown_finishes_the_running_jobs_and_hands_back_the_rest() {
    let (vhost, client) = connect().await;
    for queue in both_types(&client).await {
        let name = queue.name();
        fill(&queue, 10).await;
        let release = Arc::new(Semaphore::new(0));
        let released = release.clone();
        let worker = Running::start(queue.worker().concurrency(2), move |_| {
            let released = released.clone();
            async move { Ok(released.acquire().await.map(drop)?) }
        });
        worker.has_started(2).await;

        let (counts, ()) = tokio::join!(worker.stop(), async {
            expect_counts(&vhost, &name, 8, 2).await;
            release.add_permits(2);
        });
        assert_eq!(counts, (2, 0, 0));
        expect_counts(&vhost, &name, 8, 0).await;
    }
}

#[tokio::test]
async fn shutdowns_that_abort_a_job_never_count_against_it() {
    let (vhost, client) = connect().await;
    let limited = QueueSpec::quorum("quorum").argument("x-delivery-limit", 2);
    for spec in [QueueSpec::classic("classic"), limited] {
        let queue = client.queue(spec).await.unwrap();
        queue.publish("slow").await.unwrap();
        let worker = || queue.worker().max_attempts(1).shutdown_timeout(Duration::from_millis(10));
        for _ in 0..6 {
            let worker = Running::start(worker(), |_| pending());
            worker.has_started(1).await;
            assert_eq!(worker.attempts(), [1]);
            let summary = worker.summary().await;
            assert_eq!((summary.aborted, summary.failed), (1, 0));
            expect_counts(&vhost, &queue.name(), 1, 0).await;
        }
        let worker = Running::start(worker(), |_| async { DONE });
        worker.has_started(1).await;
        assert_eq!(worker.stop().await, (1, 0, 0));
    }
}

#[tokio::test]
async fn dropping_a_run_aborts_its_handlers_and_hands_their_jobs_back() {
    let (vhost, client) = connect().await;
    for queue in both_types(&client).await {
        fill(&queue, 7).await;
        let alive = Arc::new(());
        let handlers = Arc::downgrade(&alive);
        let worker = Running::start(queue.worker(), move |_| {
            let alive = alive.clone();
            async move {
                let _alive = alive;
                pending().await
            }
        });
        worker.has_started(5).await;
        worker.task.abort();

        eventually_eq("no handler is left", 0, async || handlers.strong_count()).await;
        expect_counts(&vhost, &queue.name(), 7, 0).await;
    }
}

#[tokio::test]
async fn closing_the_client_ends_its_workers() {
    let (vhost, client) = connect().await;
    let queue = client.queue("jobs").await.unwrap();
    queue.publish("job").await.unwrap();
    let worker = Running::start(queue.worker(), |_| async { DONE });
    expect_counts(&vhost, "jobs", 0, 0).await;
    client.close().await.unwrap();

    assert_eq!(in_time("the end", worker.task).await.unwrap().unwrap().succeeded, 1);
}

/// RabbitMQ 4.3 counts a reject toward the delivery limit, and not a nack.
#[tokio::test]
async fn a_failure_goes_back_by_reject_and_unfinished_work_by_nack() {
    let peer = Peer::listen().await;
    let (client, mut consuming) = tokio::join!(leveret::connect(peer.url()), peer.accept());
    let queue = client.unwrap().queue(QueueSpec::named("jobs").unchecked()).await.unwrap();
    let worker = queue.worker().concurrency(1).prefetch(3).max_attempts(1);
    let worker = Running::start(worker.shutdown_timeout(Duration::ZERO), |job| async move {
        if number(&job) == 1 { Err("no luck".into()) } else { pending().await }
    });
    let (channel, consumer) = consuming.serve_until_consuming().await;
    for tag in 1..=3 {
        consuming.deliver(channel, &consumer, tag, &Content::new(tag.to_string())).await;
    }
    let look = consuming.serve_until(method::QUEUE_DECLARE).await;
    consuming.grant(&look).await;
    let mut publishing = peer.accept().await;
    let copy = publishing.next_publish().await;
    publishing.nack(copy.channel, 1, false).await;
    worker.has_started(2).await;
    drop(worker.stop);

    let mut settled = Vec::new();
    while settled.len() < 3 {
        let sent = consuming.next_method().await;
        match sent.id {
            method::BASIC_REJECT | method::BASIC_NACK => settled.push((sent.read().u64(), sent.id)),
            method::CHANNEL_FLOW => {
                consuming.send(sent.channel, method::CHANNEL_FLOW_OK, Fields::new().u8(1)).await;
            }
            _ => consuming.grant(&sent).await,
        }
    }
    settled.sort();
    assert_eq!(
        settled,
        [(1, method::BASIC_REJECT), (2, method::BASIC_NACK), (3, method::BASIC_NACK)]
    );
}

/// Runs a worker until it has started a job, and aborts that.
async fn interrupt(queue: &Queue) {
    let worker = queue.worker().concurrency(1).prefetch(1).shutdown_timeout(Duration::ZERO);
    let worker = Running::start(worker, |_| pending());
    worker.has_started(1).await;
    assert_eq!(worker.summary().await.aborted, 1);
}

#[tokio::test]
async fn suspects_that_a_shutdown_leaves_run_at_the_next_start() {
    let (vhost, client) = connect().await;
    let queue = client.queue("jobs").await.unwrap();
    fill(&client.queue("jobs.suspect").await.unwrap(), 3).await;
    interrupt(&queue).await;

    let worker = Running::start(queue.worker(), |_| async { DONE });
    worker.has_counts(0, 0, 3).await;
    expect_counts(&vhost, "jobs.suspect", 0, 0).await;
}

#[tokio::test]
async fn a_private_queues_jobs_are_never_put_where_another_queues_worker_looks() {
    let (vhost, client) = connect().await;
    let queue = client.queue(QueueSpec::private()).await.unwrap();
    queue.publish("job").await.unwrap();
    for _ in 0..3 {
        interrupt(&queue).await;
        expect_counts(&vhost, &queue.name(), 1, 0).await;
    }
    assert_eq!(vhost.queues().await, [queue.name()]);
}

#[tokio::test]
async fn an_interrupted_job_that_its_queue_takes_no_copy_of_outlasts_a_delivery_limit() {
    let (vhost, client) = connect().await;
    let limited = |name| QueueSpec::quorum(name).argument("x-delivery-limit", 5);
    let full = client.queue(limited("full").max_length(1)).await.unwrap();
    let roomy = client.queue(limited("roomy")).await.unwrap();
    let filler = "x".repeat(client.broker().frame_max as usize - 60);
    roomy.publish(leveret::Message::bytes("job").header("filler", filler)).await.unwrap();

    for (queue, mut jobs) in [(full, 0), (roomy, 1)] {
        for _ in 0..12 {
            let worker = queue.worker().concurrency(1).max_attempts(1);
            let worker = Running::start(worker.shutdown_timeout(Duration::ZERO), |_| pending());
            while queue.name() == "full" && queue.publish("job").await.is_ok() {
                jobs += 1;
            }
            worker.has_started(1).await;
            assert_eq!(worker.stop().await, (0, 0, 0));
        }
        let worker = Running::start(queue.worker(), |_| async { DONE });
        worker.has_counts(0, 0, jobs).await;
        expect_counts(&vhost, &queue.name(), 0, 0).await;
    }
    assert!(vhost.has_queue("full.suspect").await);
}

#[tokio::test]
async fn an_abort_cuts_a_shutdown_short() {
    let (vhost, client) = connect().await;
    let queue = client.queue("jobs").await.unwrap();
    fill(&queue, 1).await;
    let (abort, aborted) = oneshot::channel::<()>();
    let patient = queue.worker().shutdown_timeout(Duration::MAX).abort_on(aborted);
    let worker = Running::start(patient, |_| pending());
    worker.has_started(1).await;

    let (summary, ()) = tokio::join!(worker.summary(), async {
        eventually_eq("consumers", 0, async || vhost.consumers("jobs").await).await;
        drop(abort);
    });

    assert_eq!((summary.aborted, summary.failed), (1, 0));
    expect_counts(&vhost, "jobs", 1, 0).await;
}

#[tokio::test]
async fn restarts_between_two_jobs_spend_no_worn_jobs_delivery_limit() {
    const JOBS: usize = 40;
    let (vhost, proxy, client) = connect_via_proxy().await;
    let queue =
        client.queue(QueueSpec::quorum("jobs").argument("x-delivery-limit", 5)).await.unwrap();
    fill(&queue, JOBS).await;
    for _ in 0..5 {
        let peek = client.channel().await.unwrap();
        let _consumer = peek.consume("jobs", Default::default()).await.unwrap();
        expect_counts(&vhost, "jobs", 0, JOBS).await;
        peek.close().await.unwrap();
        expect_counts(&vhost, "jobs", JOBS, 0).await;
    }

    proxy.delay_replies(Duration::from_millis(20));
    let mut done = 0;
    for _ in 0..6 {
        let queue = client.queue("jobs").await.unwrap();
        let started = Arc::new(tokio::sync::Notify::new());
        let signal = started.clone();
        let worker = queue.worker().concurrency(1).shutdown_on(async move {
            signal.notified().await;
            // The next job is on its way by then.
            tokio::time::sleep(Duration::from_millis(5)).await;
        });
        let run = worker.run(move |_| {
            started.notify_one();
            async { DONE }
        });
        done += run.await.unwrap().succeeded as usize;
        expect_counts(&vhost, "jobs", JOBS - done, 0).await;
    }
}
