//! lapin, on tokio.
//!
//! Its publishes and acks complete only once its I/O thread has written them. Awaiting each before
//! starting the next is the plain way to use it, but costs several times as much as overlapping them.

use std::{collections::VecDeque, fs, sync::Mutex};

use anyhow::{Context, Result, bail};
use futures_util::{
    FutureExt, StreamExt,
    future::{self, BoxFuture, Either},
};
use lapin::{
    Channel, Confirmation, Connection, ConnectionProperties, PublisherConfirm,
    options::{BasicPublishOptions, QueueDeclareOptions},
    tcp::OwnedTLSConfig,
};

use crate::{
    contender::Contender,
    drive,
    run::{QUEUE, Run},
    wire,
    workload::{Job, Publishing, Set},
};

pub const CONTENDER: Contender = Contender {
    name: "lapin",
    takes_part: |workload| !workload.is_codec(),
    run: |run| run.block_on(work(run, Calls::Overlapped)),
};

/// Shown beside the headline workloads where the difference is greatest.
pub const SERIAL: Contender = Contender {
    name: "lapin-serial",
    takes_part: |w| w.set == Set::Headline && w.body == 64 && w.window > 1,
    run: |run| run.block_on(work(run, Calls::Serial)),
};

#[derive(Clone, Copy, PartialEq)]
enum Calls {
    Overlapped,
    Serial,
}

async fn work(run: &'static Run, calls: Calls) -> Result<()> {
    if run.workload.job == Job::Visit {
        return drive::from_tasks(run, move |index| visit(run, index)).await;
    }
    let connection = connect(run).await?;
    match run.workload.job {
        Job::Publish(Publishing::FromTasks) => {
            let channel = &*Box::leak(Box::new(confirming(&connection).await?));
            drive::from_tasks(run, move |index| publish(run, channel, index)).await?;
        }
        Job::Publish(_) if calls == Calls::Overlapped => {
            let channel = &confirming(&connection).await?;
            drive::pipeline(run, |index| future::ok(start(publish(run, channel, index)))).await?;
        }
        Job::Publish(_) => {
            let channel = &confirming(&connection).await?;
            drive::pipeline(run, |index| async move {
                Ok(outcome(run, submit(run, channel, index).await?))
            })
            .await?;
        }
        _ => {
            let acks = &*Box::leak(Box::new(Acks {
                calls,
                window: run.workload.window.into(),
                started: Mutex::default(),
            }));
            drive::consume(run, || subscribe(run, &connection, acks)).await?;
            let last = std::mem::take(&mut *acks.started.lock().unwrap());
            future::try_join_all(last).await?;
        }
    }
    Ok(connection.close(200, "".into()).await?)
}

/// Sets a call going, to be awaited later.
fn start<'a, T: Send + 'a>(call: impl Future<Output = T> + Send + 'a) -> Started<'a, T> {
    let mut call = call.boxed();
    match (&mut call).now_or_never() {
        Some(output) => Either::Left(future::ready(output)),
        None => Either::Right(call),
    }
}

type Started<'a, T> = Either<future::Ready<T>, BoxFuture<'a, T>>;

async fn connect(run: &Run) -> Result<Connection> {
    let (uri, authority) = run.address()?;
    let tls = OwnedTLSConfig {
        identity: None,
        cert_chain: authority.map(fs::read_to_string).transpose()?,
    };
    let runtime = lapin::runtime::default_runtime()?;
    let properties = ConnectionProperties::default();
    Ok(Connection::connect_uri_with_config(uri, properties, tls, runtime).await?)
}

async fn confirming(connection: &Connection) -> Result<Channel> {
    let channel = connection.create_channel().await?;
    channel.confirm_select(Default::default()).await?;
    Ok(channel)
}

async fn visit(run: &Run, index: u64) -> Result<()> {
    let connection = connect(run).await?;
    let channel = confirming(&connection).await?;
    let durable = QueueDeclareOptions::durable();
    (channel.queue_declare(QUEUE.into(), durable, Default::default())).await?;
    publish(run, &channel, index).await?;
    Ok(connection.close(200, "".into()).await?)
}

async fn publish(run: &Run, channel: &Channel, index: u64) -> Result<()> {
    outcome(run, submit(run, channel, index).await?).await
}

async fn submit(run: &Run, channel: &Channel, index: u64) -> Result<PublisherConfirm> {
    let options = BasicPublishOptions { mandatory: true, immediate: false };
    let (key, properties) = (run.routing_key(index).into(), wire::properties(run));
    Ok((channel.basic_publish("".into(), key, options, &run.body, properties)).await?)
}

async fn outcome(run: &Run, confirm: PublisherConfirm) -> Result<()> {
    match confirm.await? {
        Confirmation::Ack(None) => {}
        Confirmation::Ack(Some(_)) => run.returned(),
        other => bail!("not confirmed: {other:?}"),
    }
    Ok(())
}

struct Consumer {
    deliveries: lapin::Consumer,
    acks: &'static Acks,
}

struct Delivery {
    inner: lapin::message::Delivery,
    acks: &'static Acks,
}

struct Acks {
    calls: Calls,
    /// An ack this far behind the newest has been written, so awaiting it costs no wait.
    window: usize,
    started: Mutex<VecDeque<Started<'static, lapin::Result<bool>>>>,
}

async fn subscribe(run: &Run, connection: &Connection, acks: &'static Acks) -> Result<Consumer> {
    // Dropping it would close it ahead of the last acks.
    let channel = Box::leak(Box::new(connection.create_channel().await?));
    (channel.basic_qos(run.workload.prefetch(), Default::default())).await?;
    let (options, arguments) = Default::default();
    let deliveries = (channel.basic_consume(QUEUE.into(), "".into(), options, arguments)).await?;
    Ok(Consumer { deliveries, acks })
}

impl drive::Consumer for Consumer {
    type Delivery = Delivery;

    async fn recv(&mut self) -> Result<Delivery> {
        Ok(Delivery {
            inner: self.deliveries.next().await.context("the consumer ended")??,
            acks: self.acks,
        })
    }
}

impl drive::Delivery for Delivery {
    fn body_len(&self) -> usize {
        self.inner.data.len()
    }

    fn headers_len(&self) -> usize {
        wire::headers_len(&self.inner.properties)
    }

    async fn ack(self) -> Result<()> {
        let (acker, acks) = (self.inner.acker, self.acks);
        let ack = async move { acker.ack(Default::default()).await };
        if acks.calls == Calls::Serial {
            ack.await?;
            return Ok(());
        }
        let ack = start(ack);
        let oldest = {
            let mut started = acks.started.lock().unwrap();
            started.push_back(ack);
            let full = started.len() > acks.window;
            started.pop_front_if(|_| full)
        };
        if let Some(oldest) = oldest {
            oldest.await?;
        }
        Ok(())
    }
}
