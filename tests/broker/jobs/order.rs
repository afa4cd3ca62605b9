//! The order in which jobs run.

use leveret::jobs::DONE;
use tokio::sync::Semaphore;

use super::child::{self, Process};
use super::*;

/// Runs as many jobs as `gate` has permits, and starts one more.
fn gated(worker: Worker, gate: &Arc<Semaphore>) -> Running {
    let gate = gate.clone();
    Running::start(worker, move |_| {
        let gate = gate.clone();
        async move { Ok(gate.acquire().await.map(|permit| permit.forget())?) }
    })
}

#[tokio::test]
async fn one_at_a_time_jobs_keep_their_order_across_clean_restarts() {
    let (_vhost, client) = connect().await;
    let limited = QueueSpec::quorum("quorum").argument("x-delivery-limit", 5);
    for spec in [QueueSpec::classic("classic"), limited] {
        let queue = client.queue(spec).await.unwrap();
        fill(&queue, 16).await;
        let mut seen = Vec::new();
        for _ in 0..8 {
            let gate = Arc::new(Semaphore::new(1));
            let worker = gated(queue.worker().concurrency(1), &gate);
            worker.has_started(2).await;
            seen.extend(worker.numbers());
            let monitor = worker.monitor.clone();
            let (counts, ()) = tokio::join!(worker.stop(), async {
                eventually("the shutdown", async || monitor.ready().is_err()).await;
                gate.add_permits(1);
            });
            assert_eq!(counts, (2, 0, 0));
        }
        assert_eq!(seen, Vec::from_iter(0..16), "{queue:?}");
    }
}

#[tokio::test]
async fn in_order_a_retry_is_made_in_place_and_a_cut_changes_nothing() {
    let (vhost, client) = connect().await;
    for queue in both_types(&client).await {
        fill(&queue, 6).await;
        let worker = queue.worker().concurrency(9).in_order().backoff(SHORT_BACKOFF);
        let worker = Running::start(worker, |job| async move {
            if number(&job) % 2 == 1 && job.attempt() < 3 { Err("no luck".into()) } else { DONE }
        });
        for retries in [1, 3] {
            eventually("a retry", async || worker.monitor.counts().retried >= retries).await;
            vhost.force_close().await;
        }
        expect_counts(&vhost, &queue.name(), 0, 0).await;

        let mut seen = worker.numbers();
        seen.dedup();
        assert_eq!(seen, Vec::from_iter(0..6));
        assert_eq!(worker.summary().await.dead_lettered, 0);
    }
}

#[tokio::test]
async fn in_order_a_standby_takes_over_with_the_job_that_was_waiting() {
    let (vhost, client) = connect().await;
    for spec in [QueueSpec::classic("classic"), QueueSpec::quorum("quorum")] {
        let queue = client.queue(spec.single_active_consumer()).await.unwrap();
        fill(&queue, 3).await;
        let worker = || queue.worker().in_order().max_attempts(1000).backoff(SHORT_BACKOFF);
        let active = Running::failing(worker());
        active.has_counts(1, 0, 0).await;
        let standby = Running::start(worker(), |_| async { DONE });
        eventually_eq("consumers", 2, async || vhost.consumers(&queue.name()).await).await;
        active.stop().await;

        standby.has_started(3).await;
        assert_eq!(standby.numbers(), [0, 1, 2], "{queue:?}");
    }
}

#[tokio::test]
async fn in_order_nothing_overtakes_a_job_that_crashes_the_process() {
    const TEST: &str = "order::in_order_nothing_overtakes_a_job_that_crashes_the_process";
    if let Some(queue) = child::assignment().await {
        let handler = |job: Job| async move {
            child::report(number(&job));
            // Time for the last job's ack to leave.
            tokio::time::sleep(Duration::from_millis(30)).await;
            if number(&job) == 1 {
                std::process::exit(1);
            }
            DONE
        };
        queue.worker().in_order().run(handler).await.unwrap();
        return;
    }
    let (vhost, client) = connect().await;
    let spec = QueueSpec::quorum("jobs").argument("x-delivery-limit", 5);
    fill(&client.queue(spec).await.unwrap(), 4).await;
    let (mut started, own) = (Vec::new(), vhost.connections().await);
    for _ in 0..5 {
        let mut process = Process::start(TEST, &vhost.url(), "jobs");
        eventually("a crash", async || process.has_ended()).await;
        started.extend(process.kill().await);
        eventually_eq("its connections", own, async || vhost.connections().await).await;
        eventually_eq("its job is back", 0, async || vhost.unacked("jobs").await).await;
    }
    let process = Process::start(TEST, &vhost.url(), "jobs");
    expect_counts(&vhost, "jobs", 0, 0).await;
    started.extend(process.kill().await);

    assert_eq!(started, [0, 1, 1, 1, 1, 1, 2, 3]);
    assert_eq!(number(&next_in(&vhost, &client, "jobs.dead").await), 1);
}
