//! amqprs, which reports confirms to a callback and leaves matching them to the application.

use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
    sync::{Arc, Mutex},
};

use amqprs::{
    Ack, BasicProperties, Cancel, CloseChannel, FieldTable, FieldValue, Nack, Return,
    callbacks::ChannelCallback,
    channel::{
        BasicAckArguments, BasicConsumeArguments, BasicPublishArguments, BasicQosArguments,
        Channel, ConfirmSelectArguments, ConsumerMessage, QueueDeclareArguments,
    },
    connection::{Connection, OpenConnectionArguments},
    error::Error,
    tls::TlsAdaptor,
};
use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::sync::{Semaphore, mpsc, oneshot};

use crate::{
    contender::Contender,
    drive,
    run::{QUEUE, Run},
    workload::{Job, Publishing},
};

pub const CONTENDER: Contender = Contender {
    name: "amqprs",
    takes_part: |workload| !workload.is_codec(),
    run: |run| run.block_on(work(run)),
};

async fn work(run: &'static Run) -> Result<()> {
    if run.workload.job == Job::Visit {
        return drive::from_tasks(run, move |_| visit(run)).await;
    }
    let connection = connect(run).await?;
    match run.workload.job {
        Job::Publish(Publishing::FromTasks) => {
            let publisher = &*Box::leak(Box::new(Publisher::open(run, &connection).await?));
            drive::from_tasks(run, move |index| publisher.publish(index)).await?;
        }
        Job::Publish(_) => pipeline(run, &connection).await?,
        _ => drive::consume(run, || subscribe(run, &connection)).await?,
    }
    Ok(connection.close().await?)
}

async fn connect(run: &Run) -> Result<Connection> {
    let (uri, authority) = run.address()?;
    let (host, user) = (uri.authority.host, uri.authority.userinfo);
    let mut arguments =
        OpenConnectionArguments::new(&host, uri.authority.port, &user.username, &user.password);
    arguments.virtual_host(&uri.vhost);
    if let Some(authority) = authority {
        let tls = TlsAdaptor::without_client_auth(Some(Path::new(&authority)), host)?;
        arguments.tls_adaptor(tls);
    }
    Ok(Connection::open(&arguments).await?)
}

async fn visit(run: &'static Run) -> Result<()> {
    let connection = connect(run).await?;
    let publisher = Publisher::open(run, &connection).await?;
    let durable = QueueDeclareArguments::durable_client_named(QUEUE);
    publisher.channel.queue_declare(durable).await?;
    publisher.publish(0).await?;
    Ok(connection.close().await?)
}

/// A semaphore is a cheaper window than a future for each confirm.
async fn pipeline(run: &'static Run, connection: &Connection) -> Result<()> {
    let window = Arc::new(Semaphore::new(run.workload.window.into()));
    let room = window.clone();
    let channel = confirming(run, connection, move |index| {
        run.meter.confirmed(index);
        room.add_permits(1);
    })
    .await?;
    run.meter.start();
    for index in 0..run.count {
        window.acquire().await?.forget();
        run.meter.sent(index);
        submit(run, &channel, index).await?;
    }
    let _all_confirmed = window.acquire_many(run.workload.window.into()).await?;
    run.meter.stop();
    Ok(channel.close().await?)
}

async fn submit(run: &Run, channel: &Channel, index: u64) -> Result<()> {
    let mut properties = BasicProperties::default();
    properties.with_persistence(true);
    if !run.headers.is_empty() {
        let mut table = FieldTable::new();
        for (name, value) in &run.headers {
            table.insert(name.as_str().try_into()?, value.as_str().into());
        }
        properties.with_headers(table);
    }
    let mut arguments = BasicPublishArguments::new("", run.routing_key(index));
    arguments.mandatory = true;
    Ok((channel.basic_publish(properties, run.body.clone(), arguments)).await?)
}

/// Lets many tasks each await their own confirm. One task publishes for them all, since it must
/// number the messages in the order that they are sent, and a lock around that costs more.
struct Publisher {
    channel: &'static Channel,
    requests: mpsc::UnboundedSender<(u64, oneshot::Sender<()>)>,
}

impl Publisher {
    async fn open(run: &'static Run, connection: &Connection) -> Result<Self> {
        let waiting = Arc::new(Mutex::new(HashMap::<u64, oneshot::Sender<()>>::new()));
        let waiters = waiting.clone();
        let wake = move |number| {
            if let Some(waiter) = waiters.lock().unwrap().remove(&number) {
                let _ = waiter.send(());
            }
        };
        let channel = &*Box::leak(Box::new(confirming(run, connection, wake).await?));
        let (requests, mut requested) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut number = 0;
            while let Some((index, waiter)) = requested.recv().await {
                waiting.lock().unwrap().insert(number, waiter);
                number += 1;
                submit(run, channel, index).await.expect("an open channel");
            }
        });
        Ok(Self { channel, requests })
    }

    async fn publish(&self, index: u64) -> Result<()> {
        let (waiter, confirm) = oneshot::channel();
        self.requests.send((index, waiter))?;
        Ok(confirm.await?)
    }
}

/// Opens a channel that calls `on_confirm` once for each message, numbered from zero.
async fn confirming(
    run: &'static Run,
    connection: &Connection,
    on_confirm: impl FnMut(u64) + Send + 'static,
) -> Result<Channel> {
    let channel = connection.open_channel(None).await?;
    let confirms = Confirms { run, on_confirm, oldest: 0, early: BTreeSet::new() };
    channel.register_callback(confirms).await?;
    (channel.confirm_select(ConfirmSelectArguments::default())).await?;
    Ok(channel)
}

struct Confirms<F> {
    run: &'static Run,
    on_confirm: F,
    /// The first message not yet confirmed.
    oldest: u64,
    /// Later ones that are.
    early: BTreeSet<u64>,
}

#[async_trait]
impl<F: FnMut(u64) + Send> ChannelCallback for Confirms<F> {
    async fn publish_ack(&mut self, _: &Channel, ack: Ack) {
        let number = ack.delivery_tag() - 1;
        if !ack.mutiple() && number > self.oldest {
            self.early.insert(number);
            return (self.on_confirm)(number);
        }
        while self.oldest <= number || self.early.contains(&self.oldest) {
            if !self.early.remove(&self.oldest) {
                (self.on_confirm)(self.oldest);
            }
            self.oldest += 1;
        }
    }

    async fn publish_return(&mut self, _: &Channel, _: Return, _: BasicProperties, _: Vec<u8>) {
        self.run.returned();
    }

    async fn publish_nack(&mut self, _: &Channel, nack: Nack) {
        panic!("the broker refused a message: {nack:?}");
    }

    async fn close(&mut self, _: &Channel, close: CloseChannel) -> Result<(), Error> {
        panic!("the broker closed the channel: {close}");
    }

    async fn cancel(&mut self, _: &Channel, _: Cancel) -> Result<(), Error> {
        Ok(())
    }

    async fn flow(&mut self, _: &Channel, active: bool) -> Result<bool, Error> {
        Ok(active)
    }
}

struct Consumer {
    channel: &'static Channel,
    messages: mpsc::UnboundedReceiver<ConsumerMessage>,
}

struct Delivery {
    channel: &'static Channel,
    message: ConsumerMessage,
}

async fn subscribe(run: &Run, connection: &Connection) -> Result<Consumer> {
    let channel = Box::leak(Box::new(connection.open_channel(None).await?));
    let prefetch = BasicQosArguments::new(0, run.workload.prefetch(), false);
    channel.basic_qos(prefetch).await?;
    let arguments = BasicConsumeArguments::new(QUEUE, "");
    let (_, messages) = channel.basic_consume_rx(arguments).await?;
    Ok(Consumer { channel, messages })
}

impl drive::Consumer for Consumer {
    type Delivery = Delivery;

    async fn recv(&mut self) -> Result<Delivery> {
        Ok(Delivery {
            channel: self.channel,
            message: self.messages.recv().await.context("the consumer ended")?,
        })
    }
}

impl drive::Delivery for Delivery {
    fn body_len(&self) -> usize {
        self.message.content.as_ref().map_or(0, Vec::len)
    }

    fn headers_len(&self) -> usize {
        let properties = self.message.basic_properties.iter();
        let tables = properties.filter_map(BasicProperties::headers);
        let values = tables.flat_map(|table| table.as_ref().values());
        let len = |value: &FieldValue| match value {
            FieldValue::S(text) => text.as_ref().len(),
            _ => 0,
        };
        values.map(len).sum()
    }

    async fn ack(self) -> Result<()> {
        let tag = self.message.deliver.context("no method")?.delivery_tag();
        Ok((self.channel.basic_ack(BasicAckArguments::new(tag, false))).await?)
    }
}
