//! Jobs that take their process with them.

use std::collections::BTreeSet;

use leveret::jobs::DONE;

use super::child::{self, Process};
use super::*;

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
        let suspects = client.queue(format!("{name}.suspect")).await.unwrap();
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
