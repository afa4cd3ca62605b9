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
        let suspects = client.queue(QueueSpec::quorum(format!("{name}.suspect"))).await.unwrap();
        fill(&queue, JOBS).await;

        // Twice among its neighbours, and then once for each attempt.
        let mut done = BTreeSet::new();
        for _ in 0..2 + 3 {
            let mut process = Process::start(TEST, &vhost.url(), &name);
            eventually("a crash", async || process.has_ended()).await;
            done.extend(process.kill().await);
            eventually_eq("its jobs are back", (0, 0), async || {
                (vhost.unacked(&name).await, vhost.unacked(&suspects.name()).await)
            })
            .await;
        }
        let process = Process::start(TEST, &vhost.url(), &name);
        expect_counts(&vhost, &dead_letters.name(), 1, 0).await;
        for queue in [&name, &suspects.name(), &name] {
            expect_counts(&vhost, queue, 0, 0).await;
        }
        done.extend(process.kill().await);

        assert_eq!(done, (0..JOBS).filter(|job| *job != POISON).collect());
        let dead = dead_letters.get().await.unwrap().unwrap();
        assert_eq!(number(&dead), POISON);
        assert_eq!(header(&dead, "leveret-v1-attempts").as_i64(), Some(3));
        assert!(header(&dead, "leveret-v1-error").as_str().unwrap().contains("process ended"));
        assert_eq!(dead_letters.depth().await.unwrap(), 0);
    }
}

#[tokio::test]
async fn a_crash_of_the_broker_costs_a_waiting_suspect_no_attempt() {
    let broker = Broker::exclusive().await;
    let vhost = broker.vhost().await;
    let client = leveret::connect(vhost.url()).await.unwrap();
    let queue = client.queue("jobs").await.unwrap();
    queue.publish(Message::text("0").header("leveret-v1-interrupted", true)).await.unwrap();
    queue.get().await.unwrap().unwrap().requeue().unwrap();
    let (release, released) = watch::channel(false);
    let worker = Running::start(queue.worker().max_attempts(1), move |_| {
        let mut released = released.clone();
        async move { released.wait_for(|it| *it).await.map(drop).map_err(Into::into) }
    });
    worker.has_started(1).await;
    let suspects = client.queue("jobs.suspect").await.unwrap();
    suspects.publish_batch(["1", "2", "3"]).await.into_result().unwrap();

    broker.kill().await;
    broker.start().await;
    eventually_eq("the client", Status::Connected, async || client.status()).await;
    release.send_replace(true);

    expect_counts(&vhost, "jobs.suspect", 0, 0).await;
    let started = BTreeSet::from_iter(worker.jobs().iter().map(|job| number(job)));
    assert_eq!((started, worker.summary().await.failed), (BTreeSet::from([0, 1, 2, 3]), 0));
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
