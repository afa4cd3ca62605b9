//! The timed loops, written once so that every client does the same work.

use std::{
    collections::VecDeque,
    hint::black_box,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use tokio::{
    sync::mpsc,
    task::{self, JoinSet},
    time,
};

use crate::{
    run::Run,
    workload::{Broker, Consuming, Job},
};

/// A quorum queue can requeue messages whose acks come just before a close, and nothing says when
/// it has taken them in. The harness would count those as never acknowledged.
const QUORUM_LINGER: Duration = Duration::from_millis(100);

/// Keeps the window full from one task. `submit` sends a message and yields its confirm.
pub async fn pipeline<S, C>(run: &Run, mut submit: impl FnMut(u64) -> S) -> Result<()>
where
    S: Future<Output = Result<C>>,
    C: Future<Output = Result<()>>,
{
    let window = usize::from(run.workload.window);
    let mut confirms = VecDeque::with_capacity(window);
    let mut unsent = 0..run.count;
    run.meter.start();
    for oldest in 0..run.count {
        for index in unsent.by_ref().take(window - confirms.len()) {
            run.meter.sent(index);
            confirms.push_back(submit(index).await?);
        }
        confirms.pop_front().context("an empty window")?.await?;
        run.meter.confirmed(oldest);
    }
    run.meter.stop();
    Ok(())
}

/// Runs a task for each place in the window. `publish` ends when its message is confirmed.
pub async fn from_tasks<P, F>(run: &'static Run, publish: P) -> Result<()>
where
    P: Fn(u64) -> F + Send + Sync + 'static,
    F: Future<Output = Result<()>> + Send,
{
    let publish = Arc::new(publish);
    let mut tasks = JoinSet::new();
    run.meter.start();
    for first in 0..run.workload.window {
        let publish = publish.clone();
        tasks.spawn(async move {
            for index in (first.into()..run.count).step_by(run.workload.window.into()) {
                run.meter.sent(index);
                publish(index).await?;
                run.meter.confirmed(index);
            }
            Ok(())
        });
    }
    join(tasks).await?;
    run.meter.stop();
    Ok(())
}

/// Times work that is too quick for a latency to be read from a clock.
pub fn repeat<T>(run: &Run, mut work: impl FnMut() -> Result<T>) -> Result<()> {
    run.meter.start();
    for _ in 0..run.count {
        black_box(work()?);
    }
    run.meter.stop();
    Ok(())
}

pub trait Consumer: Send + 'static {
    type Delivery: Delivery;

    fn recv(&mut self) -> impl Future<Output = Result<Self::Delivery>> + Send;
}

pub trait Delivery: Send + 'static {
    fn body_len(&self) -> usize;

    /// Reads every header, and sums the lengths of the values.
    fn headers_len(&self) -> usize;

    fn ack(self) -> impl Future<Output = Result<()>> + Send;
}

/// Empties the queue in the workload's style. `subscribe` starts a consumer, which is timed too:
/// deliveries begin to arrive at once.
pub async fn consume<C, S>(run: &'static Run, subscribe: impl Fn() -> S) -> Result<()>
where
    C: Consumer,
    S: Future<Output = Result<C>>,
{
    run.meter.start();
    let mut consumers = try_join_all((0..run.workload.consumers()).map(|_| subscribe())).await?;
    match run.workload.job {
        Job::Consume(Consuming::Consumers(_)) => return share(run, consumers).await,
        Job::Consume(Consuming::AckFromTasks(tasks)) => deal(run, &mut consumers[0], tasks).await?,
        Job::Consume(Consuming::BehindHeld) => {
            let held = consumers[0].recv().await?;
            in_order(run, &mut consumers[0], 1).await?;
            held.ack().await?;
        }
        _ => in_order(run, &mut consumers[0], 0).await?,
    }
    run.meter.stop();
    if run.workload.broker == Broker::Quorum {
        time::sleep(QUORUM_LINGER).await;
    }
    Ok(())
}

#[inline]
fn read(run: &Run, index: u64, delivery: &impl Delivery) -> Result<()> {
    let headers_len = match run.workload.headers {
        0 => 0,
        _ => delivery.headers_len(),
    };
    run.meter.delivered(index);
    run.check(delivery.body_len() + headers_len)
}

async fn in_order(run: &Run, consumer: &mut impl Consumer, first: u64) -> Result<()> {
    for index in first..run.count {
        let delivery = consumer.recv().await?;
        read(run, index, &delivery)?;
        delivery.ack().await?;
    }
    Ok(())
}

async fn deal<C: Consumer>(run: &Run, consumer: &mut C, hands: usize) -> Result<()> {
    let mut tasks = JoinSet::new();
    let mut senders = Vec::new();
    for hand in 0..hands {
        let (sender, mut deliveries) = mpsc::unbounded_channel::<C::Delivery>();
        senders.push(sender);
        tasks.spawn(async move {
            while let Some(delivery) = deliveries.recv().await {
                // Half the tasks let the others overtake them.
                if hand % 2 == 0 {
                    task::yield_now().await;
                }
                delivery.ack().await?;
            }
            Ok(())
        });
    }
    for (index, sender) in (0..run.count).zip(senders.iter().cycle()) {
        let delivery = consumer.recv().await?;
        read(run, index, &delivery)?;
        if sender.send(delivery).is_err() {
            break; // Its task has failed, and says why below.
        }
    }
    drop(senders);
    join(tasks).await
}

async fn share(run: &'static Run, consumers: Vec<impl Consumer>) -> Result<()> {
    let acked = Arc::new(AtomicU64::new(0));
    let mut tasks = JoinSet::<Result<()>>::new();
    for mut consumer in consumers {
        let acked = acked.clone();
        tasks.spawn(async move {
            loop {
                let delivery = consumer.recv().await?;
                run.check(delivery.body_len())?;
                delivery.ack().await?;
                let index = acked.fetch_add(1, Relaxed);
                run.meter.delivered(index);
                if index + 1 == run.count {
                    run.meter.stop();
                    return Ok(());
                }
            }
        });
    }
    // Only the task that makes the last ack ends by itself.
    let outcome = tasks.join_next().await.context("no consumers")?;
    tasks.shutdown().await;
    outcome?
}

async fn join(mut tasks: JoinSet<Result<()>>) -> Result<()> {
    while let Some(outcome) = tasks.join_next().await {
        outcome??;
    }
    Ok(())
}
