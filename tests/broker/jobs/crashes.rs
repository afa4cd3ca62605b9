//! Jobs that take their process with them.

use std::collections::BTreeSet;

use leveret::jobs::DONE;
use leveret::{Message, Status};
use tokio::sync::watch;

use super::child::{self, Process};
use super::*;
use crate::support::Broker;

const JOBS: usize = 12;
const POISON: usize = 2;

#[tokio::test]
async fn a_job_that_crashes_its_process_is_dead_lettered_and_its_neighbours_are_not() {
    const TEST: &str =
        "crashes::a_job_that_crashes_its_process_is_dead_lettered_and_its_neighbours_are_not";
    if let Some(queue) = child::assignment().await {
        return work(queue).await;
    }
    let (vhost, client) = connect().await;
    let limited = QueueSpec::quorum("quorum").argument("x-delivery-limit", 3);
    for spec in [QueueSpec::classic("classic"), limited] {
        let queue = client.queue(spec).await.unwrap();
        let name = queue.name();
        let dead_letters = client.queue(format!("{name}.dead")).await.unwrap();
        fill(&queue, JOBS).await;

        // Twice among its neighbours, and then once for each attempt.
        let (mut done, own) = (BTreeSet::new(), vhost.connections().await);
        for _ in 0..2 + 3 {
            let mut process = Process::start(TEST, &vhost.url(), &name);
            eventually("a crash", async || process.has_ended()).await;
            done.extend(process.kill().await);
            eventually_eq("its connections", own, async || vhost.connections().await).await;
            eventually_eq("its jobs are back", 0, async || vhost.unacked(&name).await).await;
        }
        let process = Process::start(TEST, &vhost.url(), &name);
        expect_counts(&vhost, &dead_letters.name(), 1, 0).await;
        expect_counts(&vhost, &name, 0, 0).await;
        done.extend(process.kill().await);
        eventually_eq("its connections", own, async || vhost.connections().await).await;

        assert_eq!(done, (0..JOBS).filter(|job| *job != POISON).collect());
        let dead = dead_letters.get().await.unwrap().unwrap();
        assert_eq!(number(&dead), POISON);
        assert_eq!(header(&dead, "leveret-v1-attempts").as_i64(), Some(3));
        assert!(header(&dead, "leveret-v1-error").as_str().unwrap().contains("process ended"));
        assert_eq!(dead_letters.depth().await.unwrap(), 0);
    }
}

#[tokio::test]
async fn a_crash_of_the_broker_costs_a_suspect_no_attempt() {
    let broker = Broker::exclusive().await;
    let vhost = broker.vhost().await;
    let client = leveret::connect(vhost.url()).await.unwrap();
    let queue = client.queue("jobs").await.unwrap();
    let suspects =
        (0..4).map(|job| Message::text(job.to_string()).header("leveret-v1-suspect", true));
    let suspects = suspects.map(|job| job.header("leveret-v1-attempts", 0));
    queue.publish_batch(suspects).await.into_result().unwrap();
    let (release, released) = watch::channel(false);
    let worker = Running::start(queue.worker().max_attempts(1), move |_| {
        let mut released = released.clone();
        async move { released.wait_for(|it| *it).await.map(drop).map_err(Into::into) }
    });
    worker.has_started(1).await;

    broker.kill().await;
    broker.start().await;
    eventually_eq("the client", Status::Connected, async || client.status()).await;
    release.send_replace(true);

    expect_counts(&vhost, "jobs", 0, 0).await;
    let started = BTreeSet::from_iter(worker.numbers());
    assert_eq!((started, worker.summary().await.failed), (BTreeSet::from([0, 1, 2, 3]), 0));
}

#[tokio::test]
async fn a_redelivered_backlog_runs_at_full_concurrency_and_is_not_copied() {
    const BACKLOG: usize = 300;
    let (vhost, proxy, client) = connect_via_proxy().await;
    let queue = client.queue("jobs").await.unwrap();
    fill(&queue, BACKLOG).await;
    let peek = queue.consume_with(leveret::ConsumeOptions::new().prefetch(300)).await.unwrap();
    expect_counts(&vhost, "jobs", 0, BACKLOG).await;
    peek.close().await.unwrap();
    let client = leveret::connect(vhost.url_via(&proxy)).await.unwrap();
    let queue = client.queue("jobs").await.unwrap();
    proxy.delay_replies(SLOW_LINK);
    let began = std::time::Instant::now();

    let (release, released) = watch::channel(false);
    let worker = Running::start(queue.worker().max_attempts(1), move |_| {
        let mut released = released.clone();
        async move { released.wait_for(|it| *it).await.map(drop).map_err(Into::into) }
    });
    eventually("a first job", async || !worker.jobs().is_empty()).await;
    println!("the first job started after {:.0?}", began.elapsed());
    worker.has_started(5).await;
    assert_eq!(client.counters().published, 5);
    release.send_replace(true);

    worker.has_counts(0, 0, BACKLOG as u64).await;
    assert!(worker.jobs().iter().all(|job| job.redelivered() && job.attempt() == 1));
    assert!(client.counters().published < BACKLOG as u64 / 2);
    expect_counts(&vhost, "jobs.notes", 0, 0).await;
}

#[tokio::test]
async fn workers_side_by_side_find_the_job_that_crashes_them() {
    const TEST: &str = "crashes::workers_side_by_side_find_the_job_that_crashes_them";
    if let Some(queue) = child::assignment().await {
        return work(queue).await;
    }
    let (vhost, client) = connect().await;
    let dead_letters = client.queue("jobs.dead").await.unwrap();
    fill(&client.queue("jobs").await.unwrap(), 60).await;
    let start = || Process::start(TEST, &vhost.url(), "jobs");
    let (mut workers, mut done) = ([start(), start(), start()], BTreeSet::new());
    eventually("a dead letter", async || {
        for worker in &mut workers {
            if worker.has_ended() {
                done.extend(std::mem::replace(worker, start()).kill().await);
            }
        }
        vhost.ready("jobs.dead").await > 0
    })
    .await;
    expect_counts(&vhost, "jobs", 0, 0).await;
    for worker in workers {
        done.extend(worker.kill().await);
    }

    assert_eq!(done, (0..60).filter(|job| *job != POISON).collect());
    assert_eq!(number(&dead_letters.get().await.unwrap().unwrap()), POISON);
}

async fn work(queue: Queue) {
    let handler = |job: Job| async move {
        if number(&job) == POISON {
            std::process::exit(1);
        }
        // Long enough to be running when a neighbour crashes.
        tokio::time::sleep(Duration::from_millis(30)).await;
        child::report(number(&job));
        DONE
    };
    queue.worker().run(handler).await.unwrap();
}
