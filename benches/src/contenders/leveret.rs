//! leveret, through its public API and with its default settings.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use leveret::{Client, ConsumeOptions, Consumer, Delivery, ErrorKind, Message, Queue, jobs};
use tokio::sync::Notify;

use crate::{
    contender::Contender,
    drive,
    run::{QUEUE, Run},
    workload::{Consuming, Job, Publishing},
};

pub const CONTENDER: Contender = Contender {
    name: "leveret",
    takes_part: |_| true,
    run: |run| match run.workload.job {
        Job::Encode => super::leveret_codec::encode(run),
        Job::Decode => super::leveret_codec::decode(run),
        Job::Consume(Consuming::Worker) => run.block_on(run_worker(run)),
        _ => run.block_on(work(run)),
    },
};

/// The plain consumer that a worker is compared with.
pub const WITHOUT_WORKER: Contender = Contender {
    name: "leveret-recv",
    takes_part: |workload| workload.job == Job::Consume(Consuming::Worker),
    run: |run| run.block_on(work(run)),
};

async fn work(run: &'static Run) -> Result<()> {
    if run.workload.job == Job::Visit {
        return drive::from_tasks(run, move |_| visit(run)).await;
    }
    let client = leveret::connect(&run.url).await?;
    let queue: &Queue = Box::leak(Box::new(client.queue(QUEUE).await?));
    let options = ConsumeOptions::new().prefetch(run.workload.prefetch());
    let subscribe = || queue.consume_with(options.clone()).err_into();
    match run.workload.job {
        Job::Publish(style) => publish(run, style, &client, queue).await?,
        Job::Consume(Consuming::RecvMany) => {
            drive::consume(run, || subscribe().map_ok(InBatches::new)).await?;
        }
        Job::Consume(Consuming::Stream) => {
            drive::consume(run, || subscribe().map_ok(AsStream)).await?;
        }
        _ => drive::consume(run, subscribe).await?,
    }
    Ok(client.close().await?)
}

async fn run_worker(run: &'static Run) -> Result<()> {
    let client = leveret::connect(&run.url).await?;
    let (handled, finished): &(AtomicU64, Notify) = Box::leak(Box::default());
    let worker = client.queue(QUEUE).await?.worker().concurrency((run.workload.window / 2).into());
    let handler = move |job: jobs::Job| async move {
        let index = handled.fetch_add(1, Relaxed);
        run.meter.delivered(index);
        if index + 1 == run.count {
            run.meter.stop();
            finished.notify_one();
        }
        run.check(job.body().len())
    };
    run.meter.start();
    let summary = worker.shutdown_on(finished.notified()).run(handler).await?;
    ensure!(summary.succeeded == run.count, "{summary:?}");
    Ok(client.close().await?)
}

#[inline]
fn message(run: &'static Run) -> Message {
    let message = Message::bytes(Bytes::from_static(&run.body));
    (run.headers.iter()).fold(message, |message, (name, value)| message.header(name, value))
}

async fn visit(run: &'static Run) -> Result<()> {
    let client = leveret::connect(&run.url).await?;
    client.queue(QUEUE).await?.publish(message(run)).await?;
    Ok(client.close().await?)
}

async fn publish(
    run: &'static Run,
    style: Publishing,
    client: &Client,
    queue: &'static Queue,
) -> Result<()> {
    match style {
        Publishing::Submit => {
            let submit = |_| queue.submit(message(run)).map_ok(TryFutureExt::err_into).err_into();
            drive::pipeline(run, submit).await
        }
        Publishing::FromTasks => {
            drive::from_tasks(run, move |_| queue.publish(message(run)).err_into()).await
        }
        Publishing::PlainChannel => {
            let channel = client.channel().await?;
            channel.confirm_select().await?;
            let submit = |_| channel.submit("", QUEUE, message(run)).map_ok(TryFutureExt::err_into);
            drive::pipeline(run, |index| submit(index).err_into()).await
        }
        Publishing::HalfUnroutable => {
            let exchange = client.default_exchange();
            let count_returns = move |result: leveret::Result<()>| match result {
                Err(error) if error.kind() == ErrorKind::Unroutable => {
                    run.returned();
                    Ok(())
                }
                other => Ok(other?),
            };
            drive::pipeline(run, |index| {
                let submit = exchange.submit(run.routing_key(index), message(run));
                submit.map_ok(move |confirm| confirm.map(count_returns)).err_into()
            })
            .await
        }
        Publishing::Batch => {
            let window = u64::from(run.workload.window);
            run.meter.start();
            for first in (0..run.count).step_by(run.workload.window.into()) {
                let batch = first..run.count.min(first + window);
                batch.clone().for_each(|index| run.meter.sent(index));
                let results = queue.publish_batch(batch.clone().map(|_| message(run))).await;
                for (index, result) in batch.zip(results) {
                    result?;
                    run.meter.confirmed(index);
                }
            }
            run.meter.stop();
            Ok(())
        }
    }
}

impl drive::Consumer for Consumer {
    type Delivery = Delivery;

    async fn recv(&mut self) -> Result<Delivery> {
        Consumer::recv(self).await?.context("the consumer ended")
    }
}

struct AsStream(Consumer);

impl drive::Consumer for AsStream {
    type Delivery = Delivery;

    async fn recv(&mut self) -> Result<Delivery> {
        Ok(self.0.next().await.context("the consumer ended")??)
    }
}

struct InBatches {
    consumer: Consumer,
    batch: VecDeque<Delivery>,
}

impl InBatches {
    fn new(consumer: Consumer) -> Self {
        Self { consumer, batch: VecDeque::new() }
    }
}

impl drive::Consumer for InBatches {
    type Delivery = Delivery;

    async fn recv(&mut self) -> Result<Delivery> {
        if self.batch.is_empty() {
            let mut batch = std::mem::take(&mut self.batch).into();
            self.consumer.recv_many(&mut batch, usize::MAX).await?;
            self.batch = batch.into();
        }
        self.batch.pop_front().context("the consumer ended")
    }
}

impl drive::Delivery for Delivery {
    fn body_len(&self) -> usize {
        self.body().len()
    }

    fn headers_len(&self) -> usize {
        super::leveret_codec::headers_len(self.properties())
    }

    async fn ack(self) -> Result<()> {
        Ok(Delivery::ack(self)?)
    }
}
