//! Every job is accounted for, while its worker and its broker are killed at random.

use std::collections::BTreeSet;
use std::env;
use std::time::Instant;

use leveret::jobs::DONE;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::child::{self, Process};
use super::*;
use crate::support::Broker;

const TEST: &str = "ledger::every_job_ends_done_or_dead_lettered_through_kills";
const JOBS: usize = 300;
const JOBS_PER_WORKER_KILL: usize = 250;
const WORKER_KILLS_PER_BROKER_KILL: usize = 8;

/// A third of the jobs fail: half of those once, and the others always.
fn failures(job: usize) -> u32 {
    match job % 6 {
        0 => u32::MAX,
        3 => 1,
        _ => 0,
    }
}

#[tokio::test]
async fn every_job_ends_done_or_dead_lettered_through_kills() {
    if let Some(queue) = child::assignment().await {
        return work(queue).await;
    }
    let jobs = env::var("LEDGER_JOBS").map_or(JOBS, |jobs| jobs.parse().unwrap());
    let broker = Broker::exclusive().await;
    let vhost = broker.vhost().await;
    let client = leveret::connect(vhost.url()).await.unwrap();
    let queues = both_types(&client).await;
    for (parity, queue) in queues.iter().enumerate() {
        let own = (0..jobs).filter(|job| job / 6 % 2 == parity).map(|job| job.to_string());
        queue.publish_batch(own).await.into_result().unwrap();
    }
    let dead_letters = client.queue(QueueSpec::quorum("dead")).await.unwrap();
    // One worker has rights on its own names alone, unless `LEDGER_RIGHTS` gives both the same.
    let names = r"^(classic|quorum|dead)";
    let few = url_with_rights(&vhost, "worker", [names, r"^amq\.default$", names]).await;
    let urls = match env::var("LEDGER_RIGHTS").as_deref() {
        Ok("all") => [vhost.url(), vhost.url()],
        Ok("few") => [few.clone(), few],
        _ => [few, vhost.url()],
    };
    let start = |which: usize| Process::start(TEST, &urls[which], &queues[which].name());
    let (began, mut workers, mut done) = (Instant::now(), [start(0), start(1)], Vec::new());

    // Kills come at random depths of the queues, so that a slow machine gets no fewer.
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let kills = (jobs / JOBS_PER_WORKER_KILL).max(4);
    let mut depths: Vec<_> = (0..kills).map(|_| random.random_range(0..jobs / 2)).collect();
    depths.sort_by(|a, b| b.cmp(a));
    let mut broker_kills = 0;
    for (kill, depth) in depths.into_iter().enumerate() {
        let which = kill % 2;
        let is_due = async || queues[which].depth().await.is_ok_and(|now| now as usize <= depth);
        eventually("progress", is_due).await;
        if kill % WORKER_KILLS_PER_BROKER_KILL == 2 {
            broker.kill().await;
            broker.start().await;
            broker_kills += 1;
        }
        done.extend(std::mem::replace(&mut workers[which], start(which)).kill().await);
    }

    // The ledger itself says when the run is over.
    let mut consumer = dead_letters.consume().await.unwrap();
    let (mut dead, doomed) = (BTreeSet::new(), jobs.div_ceil(6));
    let mut dead_letter_count = 0;
    while dead.len() < doomed {
        let letter = next_after_restart(&mut consumer).await;
        assert_eq!(failures(number(&letter)), u32::MAX, "{letter:?} should have succeeded");
        dead.insert(number(&letter));
        dead_letter_count += 1;
        letter.ack().unwrap();
    }
    let deadline = Instant::now() + REDELIVERY_PATIENCE;
    let mut workers = Vec::from(workers);
    let unaccounted = loop {
        for queue in &queues {
            expect_counts(&vhost, &queue.name(), 0, 0).await;
        }
        for worker in workers.drain(..) {
            done.extend(worker.kill().await);
        }
        let seen: BTreeSet<_> = done.iter().chain(&dead).collect();
        let unaccounted: Vec<_> = (0..jobs).filter(|job| !seen.contains(job)).collect();
        if unaccounted.is_empty() || Instant::now() > deadline {
            break unaccounted;
        }
        workers.extend([start(0), start(1)]);
        tokio::time::sleep(Duration::from_secs(2)).await;
    };

    let distinct = done.iter().collect::<BTreeSet<_>>().len();
    // A classic queue writes acks to disk lazily, so a kill of the broker brings back many jobs.
    let quorum = Vec::from_iter(done.iter().filter(|job| *job / 6 % 2 == 1));
    let quorum_repeats = quorum.len() - BTreeSet::from_iter(&quorum).len();
    println!(
        "{jobs} jobs, {kills} worker kills, {broker_kills} broker kills, {:.0?}: {distinct} done \
         ({} repeats, {quorum_repeats} on the quorum queue), {} dead-lettered ({} repeats), {} lost",
        began.elapsed(),
        done.len() - distinct,
        dead.len(),
        dead_letter_count - dead.len(),
        unaccounted.len(),
    );
    assert!(unaccounted.is_empty(), "lost jobs: {unaccounted:?}");
}

async fn work(queue: Queue) {
    let handler = |job: Job| async move {
        tokio::time::sleep(Duration::from_millis(10)).await;
        if job.attempt() <= failures(number(&job)) {
            return Err("no luck".into());
        }
        child::report(number(&job));
        DONE
    };
    let worker = queue.worker().backoff(SHORT_BACKOFF).dead_letter("dead");
    worker.run(handler).await.unwrap();
}
