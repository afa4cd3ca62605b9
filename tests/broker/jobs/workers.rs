//! Attempts, and what a worker makes of their results.

use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use leveret::jobs::{DONE, Failure, Job, Policy};
use leveret::{Backoff, ErrorKind, QueueSpec, Value};
use tokio::sync::Semaphore;

use super::*;

#[tokio::test]
async fn a_worker_whose_jobs_succeed_acks_them_and_declares_nothing() {
    let (vhost, client) = connect().await;
    for queue in both_types(&client).await {
        fill(&queue, 200).await;
        let worker = Running::start(queue.worker(), |_| async { DONE });
        worker.has_started(200).await;
        assert_eq!(worker.stop().await, (200, 0, 0));
        expect_counts(&vhost, &queue.name(), 0, 0).await;
    }
    assert_eq!(vhost.queues().await, ["classic", "quorum"]);
    assert_eq!(vhost.exchanges().await, [""; 0]);
}

#[tokio::test]
async fn concurrency_is_bounded_and_the_prefetch_is_twice_that() {
    let (vhost, client) = connect().await;
    let [classic, quorum] = both_types(&client).await;
    for (worker, queue, running) in
        [(classic.worker(), &classic, 5), (quorum.worker().concurrency(3), &quorum, 3)]
    {
        let worker = Running::start(worker, |_| pending());
        eventually("a consumer", async || vhost.consumers(&queue.name()).await == 1).await;
        fill(queue, 30).await;
        expect_counts(&vhost, &queue.name(), 30 - 2 * running, 2 * running).await;
        worker.has_started(running).await;
    }
}

#[tokio::test]
async fn a_failing_job_gets_exactly_its_attempts_after_growing_pauses() {
    let (vhost, client) = connect().await;
    let backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(60));
    for queue in both_types(&client).await {
        let (name, began) = (queue.name(), SystemTime::now());
        let starts = Arc::<Mutex<Vec<Instant>>>::default();
        let record = starts.clone();
        let worker = Running::start(queue.worker().backoff(backoff), move |job| {
            record.lock().unwrap().push(Instant::now());
            async move { Err(format!("attempt {}", job.attempt()).into()) }
        });
        queue.publish("job").await.unwrap();

        let dead = next_in(&vhost, &client, &format!("{name}.dead")).await;
        assert_eq!(worker.attempts(), [1, 2, 3]);
        assert_eq!(worker.stop().await, (0, 3, 1));
        let starts = starts.lock().unwrap().clone();
        assert!(starts[1] - starts[0] >= backoff.delay(1));
        assert!(starts[2] - starts[1] >= backoff.delay(2));
        assert_eq!(dead.text().unwrap(), "job");
        assert_eq!(header(&dead, "leveret-v1-queue"), name.as_str().into());
        assert_eq!(header(&dead, "leveret-v1-attempts").as_i64(), Some(3));
        assert_eq!(header(&dead, "leveret-v1-error"), "attempt 3".into());
        let began = began.duration_since(UNIX_EPOCH).unwrap().as_secs();
        assert!(
            matches!(header(&dead, "leveret-v1-failed-at"), Value::Timestamp(at) if at >= began)
        );
        expect_counts(&vhost, &name, 0, 0).await;
    }
}

#[tokio::test]
async fn a_panic_is_a_failed_attempt_and_the_other_jobs_are_handled() {
    let (vhost, client) = connect().await;
    for queue in both_types(&client).await {
        fill(&queue, 10).await;
        let worker = queue.worker().prefetch(1).max_attempts(2).backoff(NO_BACKOFF);
        let worker = Running::start(worker, |job| {
            assert!(number(&job) != 3, "the fourth");
            async { DONE }
        });
        let dead = next_in(&vhost, &client, &format!("{}.dead", queue.name())).await;
        assert_eq!(header(&dead, "leveret-v1-error"), "the handler panicked: the fourth".into());
        worker.has_started(11).await;
        assert_eq!(worker.stop().await, (9, 2, 1));
    }
}

#[tokio::test]
async fn a_time_out_is_a_failed_attempt() {
    let (vhost, client) = connect().await;
    let queue = client.queue("jobs").await.unwrap();
    queue.publish("job").await.unwrap();
    let worker = queue.worker().timeout(Duration::from_millis(20)).backoff(NO_BACKOFF);
    let worker = Running::start(worker.dead_letter("failed"), |_| pending());

    let dead = next_in(&vhost, &client, "failed").await;
    assert_eq!(header(&dead, "leveret-v1-error"), "the handler timed out after 20ms".into());
    assert_eq!(worker.stop().await, (0, 3, 1));
}

#[tokio::test]
async fn a_permanent_error_skips_the_retries_and_its_text_is_capped() {
    let (vhost, client) = connect().await;
    for queue in both_types(&client).await {
        queue.publish("job").await.unwrap();
        let worker = Running::start(queue.worker(), |_| async {
            Err(Failure::permanent("€".repeat(350_000)))
        });
        let dead = next_in(&vhost, &client, &format!("{}.dead", queue.name())).await;
        assert_eq!(header(&dead, "leveret-v1-error"), "€".repeat(341).into());
        assert_eq!(worker.stop().await, (0, 1, 1));
    }
    assert_eq!(vhost.exchanges().await, [""; 0]);
}

#[tokio::test]
async fn reconnects_neither_end_a_worker_nor_count_against_its_jobs() {
    let (vhost, client) = connect().await;
    let limited = QueueSpec::quorum("quorum").argument("x-delivery-limit", 2);
    for spec in [QueueSpec::classic("classic"), limited] {
        let queue = client.queue(spec).await.unwrap();
        fill(&queue, 2).await;
        let release = Arc::new(Semaphore::new(0));
        let released = release.clone();
        let worker = Running::start(queue.worker().concurrency(20).max_attempts(1), move |_| {
            let released = released.clone();
            async move { Ok(released.acquire().await.map(drop)?) }
        });
        for round in 1..=4 {
            worker.has_started(2 * round).await;
            vhost.force_close().await;
        }
        worker.has_started(10).await;
        release.add_permits(10);

        assert_eq!(worker.attempts(), [1; 10]);
        assert_eq!(worker.stop().await, (10, 0, 0));
        expect_counts(&vhost, &queue.name(), 0, 0).await;
    }
    assert_eq!(vhost.queues().await, ["classic", "classic.notes", "quorum", "quorum.notes"]);
}

#[tokio::test]
async fn a_worker_ends_with_an_error_when_its_queue_is_gone_for_good() {
    let (vhost, client) = connect().await;
    client.queue("jobs").await.unwrap();
    let queue = client.queue(QueueSpec::named("jobs").existing()).await.unwrap();
    let worker = Running::failing(queue.worker());
    eventually_eq("a consumer", 1, async || vhost.consumers("jobs").await).await;
    vhost.delete_queue("jobs").await;

    let error = in_time("the end", worker.task).await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused, "{error}");
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused() {
    let (_vhost, client) = connect().await;
    let queue = client.queue("jobs").await.unwrap();
    for (worker, cause) in [
        (queue.worker().concurrency(0), "concurrency"),
        (queue.worker().prefetch(0), "prefetch"),
        (queue.worker().max_attempts(0), "max_attempts"),
        (queue.worker().dead_letter("jobs"), "its own dead-letter queue"),
        (queue.worker().dead_letter(""), "empty"),
        (queue.worker().dead_letter("a".repeat(256)), "256 bytes"),
        (queue.worker().dead_letter("amq.dead"), "amq."),
    ] {
        let error = in_time(cause, worker.run(|_| async { DONE })).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn revived_dead_letters_go_to_their_own_queues_and_start_again() {
    let (vhost, client) = connect().await;
    let queues = both_types(&client).await;
    let gone = client.queue("gone").await.unwrap();
    for (queue, jobs) in [(&gone, 1), (&queues[0], 70), (&queues[1], 3)] {
        fill(queue, jobs).await;
        let worker = queue.worker().max_attempts(2).backoff(NO_BACKOFF).dead_letter("dead");
        let worker = Running::failing(worker);
        worker.has_started(2 * jobs).await;
        worker.stop().await;
    }
    gone.delete().await.unwrap();

    let error = client.revive("dead").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unroutable);
    assert!(
        error.to_string().starts_with("73 dead letters were sent back, and 1 could"),
        "{error}"
    );
    expect_counts(&vhost, "dead", 1, 0).await;
    client.queue("gone").await.unwrap();
    assert_eq!(client.revive("dead").await.unwrap(), 1);
    expect_counts(&vhost, "dead", 0, 0).await;
    for (queue, jobs) in queues.iter().zip([70, 3]) {
        let worker = Running::start(queue.worker(), |_| async { DONE });
        worker.has_started(jobs).await;
        assert_eq!(worker.attempts(), vec![1; jobs]);
    }
}

#[tokio::test]
async fn a_handler_can_be_tested_without_a_broker() {
    async fn handle(job: Job) -> Result<(), Failure> {
        let limit: u32 = job.text()?.parse().map_err(Failure::permanent)?;
        if job.attempt() < limit { Err(std::io::Error::other("too soon"))? } else { Ok(()) }
    }

    assert!(handle(Job::new("many").unwrap()).await.unwrap_err().is_permanent());
    assert_eq!(handle(Job::new("2").unwrap()).await, Err("too soon".into()));
    assert_eq!(handle(Job::new("2").unwrap().with_attempt(2)).await, Ok(()));
}

#[tokio::test]
async fn jobs_that_wait_for_a_busy_worker_outlast_a_delivery_limit() {
    let (vhost, client) = connect().await;
    let spec = QueueSpec::quorum("jobs").argument("x-delivery-limit", 2);
    let queue = client.queue(spec).await.unwrap();
    fill(&queue, 2).await;
    let worker = Running::start(queue.worker().concurrency(1), |_| pending());
    worker.has_started(1).await;

    for _ in 0..4 {
        let reconnects = client.counters().reconnects;
        vhost.force_close().await;
        eventually("a reconnect", async || client.counters().reconnects > reconnects).await;
        eventually("the recovery", async || worker.monitor.ready().is_ok()).await;
    }
    assert_eq!(worker.attempts(), [1]);
    worker.task.abort();
    expect_counts(&vhost, "jobs", 2, 0).await;
}

#[tokio::test]
async fn a_handler_that_hangs_fails_before_the_brokers_consumer_timeout() {
    let (vhost, client) = connect_without_heartbeat().await;
    let queue = client.queue("jobs").await.unwrap();
    queue.publish("job").await.unwrap();
    let worker = Running::start(queue.worker().max_attempts(1), |_| pending());
    worker.has_started(1).await;
    skip(Duration::from_secs(29 * 60)).await;

    let dead = next_in(&vhost, &client, "jobs.dead").await;
    assert_eq!(header(&dead, "leveret-v1-error"), "the handler timed out after 840s".into());
}

#[tokio::test]
async fn no_job_waits_in_a_worker_whose_attempts_may_be_long() {
    let (vhost, client) = connect().await;
    for (name, minutes, held) in [("short", 14, 10), ("long", 15, 5)] {
        let queue = client.queue(name).await.unwrap();
        fill(&queue, 20).await;
        let worker = queue.worker().timeout(Duration::from_secs(minutes * 60));
        let worker = Running::start(worker, |_| std::future::pending());
        worker.has_started(5).await;
        expect_counts(&vhost, name, 20 - held, held).await;
    }
}

#[tokio::test]
async fn a_rejected_job_goes_the_queues_own_way_and_nothing_is_declared() {
    let (vhost, client) = connect().await;
    client.queue("site").await.unwrap();
    let policy = r#"{"dead-letter-exchange": "", "dead-letter-routing-key": "site"}"#;
    vhost.set_policy("^(classic|quorum)$", policy).await;
    for queue in both_types(&client).await {
        queue.publish("job").await.unwrap();
        let worker = Running::failing(queue.worker().backoff(NO_BACKOFF).reject());
        let dead = next_in(&vhost, &client, "site").await;
        assert_eq!(header(&dead, "x-first-death-reason"), "rejected".into());
        dead.ack().unwrap();
        assert_eq!(worker.stop().await, (0, 3, 1));
    }
    assert_eq!(vhost.queues().await, ["classic", "quorum", "site"]);
}

#[tokio::test]
async fn a_policy_keeps_the_settings_before_it_and_a_job_knows_its_limits() {
    let (_vhost, client) = connect().await;
    let queue = client.queue("jobs").await.unwrap();
    queue.publish("job").await.unwrap();
    let (limit, began) = (Duration::from_secs(100), tokio::time::Instant::now());
    let policy = Policy { backoff: Some(NO_BACKOFF), timeout: Some(limit), ..Policy::default() };
    let worker = Running::failing(queue.worker().max_attempts(2).policy(policy));
    worker.has_started(2).await;

    let jobs = worker.jobs();
    assert_eq!([jobs[0].is_last_attempt(), jobs[1].is_last_attempt()], [false, true]);
    assert!((began + limit..tokio::time::Instant::now() + limit).contains(&jobs[1].deadline()));
    assert_eq!(worker.stop().await, (0, 2, 1));
}
