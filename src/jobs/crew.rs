//! The tasks of a worker: the handlers that are running, and the failed jobs on their way.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::task::{self, JoinSet};
use tokio::time::timeout;

use super::courier::{Claim, Courier, Fate, Retry};
use super::{Failure, Job};

/// What a worker did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Attempts that succeeded.
    pub succeeded: u64,
    /// Attempts that failed, whether or not they were a job's last.
    pub failed: u64,
    /// Jobs that were moved to the dead-letter queue.
    pub dead_lettered: u64,
    /// Attempts that were aborted at the shutdown's deadline.
    pub aborted: u64,
}

type Handlers = JoinSet<Result<(), Failure>>;
type Spawn = Box<dyn Fn(&mut Handlers, Job) -> task::Id + Send + Sync>;

/// Dropping it aborts the tasks and hands their jobs back.
pub struct Crew {
    pub courier: Arc<Courier>,
    pub summary: Summary,
    spawn: Spawn,
    handlers: Handlers,
    running: HashMap<task::Id, Claim>,
    moving: JoinSet<Fate>,
}

impl Crew {
    pub fn new<F, E>(
        handler: impl Fn(Job) -> F + Send + Sync + 'static,
        limit: Duration,
        courier: Courier,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<Failure>,
    {
        let handler = Arc::new(handler);
        let spawn = move |handlers: &mut Handlers, job| {
            let handler = handler.clone();
            let attempt = async move { handler(job).await.map_err(Into::into) };
            handlers.spawn(within(limit, attempt)).id()
        };
        Self {
            courier: Arc::new(courier),
            summary: Summary::default(),
            spawn: Box::new(spawn),
            handlers: JoinSet::new(),
            running: HashMap::new(),
            moving: JoinSet::new(),
        }
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn start(&mut self, claim: Claim) {
        match Job::of(&claim) {
            Ok(job) => _ = self.running.insert((self.spawn)(&mut self.handlers, job), claim),
            Err(error) => self.fail(claim, Failure::permanent(error), Retry::AfterBackoff),
        }
    }

    pub fn fail(&mut self, claim: Claim, failure: Failure, retry: Retry) {
        self.summary.failed += 1;
        let courier = self.courier.clone();
        self.moving.spawn(async move { courier.fail(claim, &failure, retry).await });
    }

    /// The broker has taken back every job, so a copy of one would make it two.
    pub fn lose_claims(&mut self) {
        self.running.values_mut().for_each(|claim| claim.is_lost = true);
        self.moving.abort_all();
    }

    /// Settles the jobs whose tasks have ended, and wakes `cx` when another does.
    pub fn reap(&mut self, cx: &mut Context<'_>) {
        while let Poll::Ready(Some(ended)) = self.handlers.poll_join_next_with_id(cx) {
            let (id, result) =
                ended.unwrap_or_else(|error| (error.id(), Err(Failure::of_task(error))));
            let Some(claim) = self.running.remove(&id) else { continue };
            match result {
                Ok(()) => {
                    self.summary.succeeded += 1;
                    claim.ack();
                }
                Err(_) if claim.is_lost => self.summary.failed += 1,
                Err(failure) => self.fail(claim, failure, Retry::AfterBackoff),
            }
        }
        while let Poll::Ready(Some(fate)) = self.moving.poll_join_next(cx) {
            self.summary.dead_lettered += u64::from(matches!(fate, Ok(Fate::DeadLettered)));
        }
    }

    /// Awaits `future`, and settles jobs meanwhile.
    pub async fn during<F: Future>(&mut self, future: F) -> F::Output {
        let mut future = pin!(future);
        poll_fn(|cx| {
            self.reap(cx);
            future.as_mut().poll(cx)
        })
        .await
    }

    /// Waits until no handler is running.
    pub async fn idle(&mut self) {
        self.until(|crew| crew.running.is_empty()).await;
    }

    /// Waits until every job is settled.
    pub async fn finish(&mut self) {
        self.until(|crew| crew.running.is_empty() && crew.moving.is_empty()).await;
    }

    /// Aborts every task, and gives up the jobs that were running.
    pub fn abort(&mut self) -> Vec<Claim> {
        self.handlers.abort_all();
        self.moving.abort_all();
        self.summary.aborted += self.running.len() as u64;
        self.running.drain().map(|(_, claim)| claim).collect()
    }

    async fn until(&mut self, condition: impl Fn(&Self) -> bool) {
        poll_fn(|cx| {
            self.reap(cx);
            if condition(self) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

async fn within(
    limit: Duration,
    attempt: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    let timed_out = |_| Err(format!("the handler timed out after {limit:?}").into());
    timeout(limit, attempt).await.unwrap_or_else(timed_out)
}
