//! Running the jobs in `<queue>.suspect`. They are there because their own queue had no room for a
//! copy, or because release 0.1.0 suspected them of a crash.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;

use super::attempt::Handler;
use super::held::HeldJob;
use super::runner::Runner;
use super::shutdown::{Phase, until};
use crate::{Backoff, Delivery, Queue, QueueSpec, ReplyCode};

const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));

/// Looks for such jobs now and whenever the worker sets one aside, until the shutdown.
pub async fn run(runner: Arc<Runner>, handler: Arc<impl Handler>) {
    let spec = QueueSpec::named(&runner.republisher.suspects).unchecked();
    let Ok(queue) = runner.republisher.queue.client().queue(spec).await else { return };
    let stopping = || runner.shutdown.reaches(Phase::Stopping);
    let mut tasks = JoinSet::new();
    while !runner.shutdown.has_begun() {
        let Some(delivery) = until(stopping(), next(&queue)).await.flatten() else {
            until(stopping(), runner.set_aside.notified()).await;
            continue;
        };
        let mut job = HeldJob::new(delivery, until(stopping(), runner.slots.take(1)).await);
        job.is_set_aside = true;
        let (runner, handler) = (runner.clone(), handler.clone());
        while tasks.try_join_next().is_some() {}
        tasks.spawn(async move {
            drop(runner.run(&*handler, job).await);
            runner.slots.released.notify_one();
        });
    }
    tasks.join_all().await;
}

/// `None` if the queue is empty. Usually there is not even a queue, or none that the user may read.
async fn next(queue: &Queue) -> Option<Delivery> {
    let mut failures = 0;
    loop {
        let error = match queue.get().await {
            Ok(next) => return next,
            Err(error) => error,
        };
        if error.is_missing() || error.code() == Some(ReplyCode::ACCESS_REFUSED) {
            return None;
        }
        let will_retry = error.is_retryable();
        tracing::warn!(queue = queue.name(), %error, will_retry, "cannot fetch set-aside jobs");
        if !will_retry {
            return None;
        }
        failures += 1;
        sleep(BACKOFF.delay(failures)).await;
    }
}
