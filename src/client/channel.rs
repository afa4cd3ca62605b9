//! The plain protocol.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use super::channel_handle::ChannelHandle;
use super::declared::binding;
use super::links::Role;
use super::publish::{PublishTarget, Publisher};
use super::queue_spec::queue_name;
use super::replies::{message_count, queue_info};
use super::{
    Client, Confirm, ConsumeOptions, Consumer, Delivery, ExchangeSpec, QueueInfo, QueueSpec,
};
use crate::error::{Error, Result};
use crate::io::now;
use crate::proto::{Blueprint, Command, Content, EntityKind, Mode, Operation, Request, Session};
use crate::wire::method::{TxCommit, TxRollback};
use crate::wire::{Message, Name, ShortStr, Table};

/// One AMQP channel, made by [`Client::channel`](crate::Client::channel). It does as it is told,
/// in the order of the calls, and nothing on it is restored or sent again. Only settlements go
/// ahead of calls that are not yet written.
///
/// The broker refuses a method by closing the channel. That call fails with
/// [`Refused`](crate::ErrorKind::Refused), unconfirmed publishes with
/// [`Unknown`](crate::ErrorKind::Unknown), and later calls with
/// [`Closed`](crate::ErrorKind::Closed); each carries the broker's code and text. A lost
/// connection ends the channel too. The client is unharmed: open another.
///
/// Clones share the channel. It closes, after its pending publishes, when the last clone, consumer
/// and delivery is gone.
///
/// # Cancel safety
///
/// Every call can be dropped. A method that is not yet written never will be, except that a setting
/// (`qos`, `confirm_select`, `tx_select`) is still made. The reply to a method that is written goes
/// to nobody, and a consumer or message that it brings is handed back.
#[derive(Clone)]
pub struct Channel {
    handle: Arc<ChannelHandle>,
    publisher: Arc<Publisher>,
}

impl Client {
    /// Opens a [`Channel`] for the plain protocol, on the connection that publishes.
    ///
    /// # Errors
    ///
    /// [`Limit`](crate::ErrorKind::Limit) if all of the connection's channels are in use.
    ///
    /// # Cancel safety
    ///
    /// If dropped, the channel is closed.
    pub async fn channel(&self) -> Result<Channel> {
        let (links, link) = (self.links(), self.links().for_role(Role::Publishing));
        let (id, opened) = link.with(|session| session.open_channel(now()))?;
        let handle = ChannelHandle::new(links, link, id);
        opened.await?;
        Ok(Channel { publisher: Publisher::new(links, Some(handle.clone())), handle })
    }
}

impl Channel {
    /// `exchange.declare`; passive for a bare name or an [existing](ExchangeSpec::existing) one.
    pub async fn exchange_declare(&self, spec: impl Into<ExchangeSpec>) -> Result<()> {
        let blueprint = spec.into().blueprint()?;
        if blueprint.checks || blueprint.creates {
            self.declare(blueprint).await?;
        }
        Ok(())
    }

    /// `exchange.delete`. With `if_unused`, the broker refuses if the exchange has bindings.
    pub async fn exchange_delete(&self, exchange: &str, if_unused: bool) -> Result<()> {
        self.on_exchange(exchange, Operation::Delete { if_unused, if_empty: false }).await
    }

    /// `exchange.bind`: `source` passes what matches `key` on to `destination`.
    pub async fn exchange_bind(
        &self,
        destination: &str,
        source: &str,
        key: &str,
        arguments: &Table,
    ) -> Result<()> {
        self.on_exchange(destination, Operation::Bind(binding(source, key, arguments)?)).await
    }

    /// `exchange.unbind`.
    pub async fn exchange_unbind(
        &self,
        destination: &str,
        source: &str,
        key: &str,
        arguments: &Table,
    ) -> Result<()> {
        self.on_exchange(destination, Operation::Unbind(binding(source, key, arguments)?)).await
    }

    /// `queue.declare`, and then the spec's bindings. It is passive for an
    /// [existing](QueueSpec::existing) or unchecked queue, and strict for any other, a bare name
    /// included.
    pub async fn queue_declare(&self, spec: impl Into<QueueSpec>) -> Result<QueueInfo> {
        let mut blueprint = spec.into().blueprint()?;
        let bindings = std::mem::take(&mut blueprint.bindings);
        let info = queue_info(&self.declare(blueprint).await?)?;
        for binding in bindings {
            self.on_queue(&info.name, Operation::Bind(binding)).await?;
        }
        Ok(info)
    }

    /// `queue.bind`.
    pub async fn queue_bind(
        &self,
        queue: &str,
        exchange: &str,
        key: &str,
        arguments: &Table,
    ) -> Result<()> {
        self.on_queue(queue, Operation::Bind(binding(exchange, key, arguments)?)).await.map(drop)
    }

    /// `queue.unbind`.
    pub async fn queue_unbind(
        &self,
        queue: &str,
        exchange: &str,
        key: &str,
        arguments: &Table,
    ) -> Result<()> {
        self.on_queue(queue, Operation::Unbind(binding(exchange, key, arguments)?)).await.map(drop)
    }

    /// `queue.purge`. Returns the number of messages discarded.
    pub async fn queue_purge(&self, queue: &str) -> Result<u32> {
        message_count(&self.on_queue(queue, Operation::Purge).await?)
    }

    /// `queue.delete`. Returns the number of messages discarded. For a quorum queue, the broker
    /// answers either condition by closing the connection.
    pub async fn queue_delete(&self, queue: &str, if_unused: bool, if_empty: bool) -> Result<u32> {
        message_count(&self.on_queue(queue, Operation::Delete { if_unused, if_empty }).await?)
    }

    /// `basic.qos`: the prefetch of consumers started from now on, where 0 means no limit. With
    /// `global`, which RabbitMQ has deprecated, it is shared by all of the channel's consumers.
    pub async fn qos(&self, prefetch: u16, global: bool) -> Result<()> {
        self.call(Command::Qos { prefetch, global }).await
    }

    /// `basic.consume`. The prefetch is that of `options`, or else of [`qos`](Self::qos), or else
    /// 100. Dropping the consumer sends `basic.cancel`. Requeueing or dropping a stream's delivery
    /// ends the consumer with an error, since a stream takes nothing back.
    pub async fn consume(&self, queue: &str, options: ConsumeOptions) -> Result<Consumer> {
        if options.ends_when_empty() {
            return Err(Error::invalid("until_empty needs a Queue, not a plain Channel"));
        }
        let (queue, consume) = (queue_name(queue)?, options.consume()?);
        if let Some(refusal) = options.stream_refusal().filter(|_| consume.names_offset()) {
            return Err(refusal);
        }
        let (id, started) =
            self.handle.with(|it, channel| it.subscribe(channel, &queue, consume, now()))?;
        Consumer::start(self.handle.clone(), id, started).await
    }

    /// `basic.get`. The delivery has to be settled.
    pub async fn get(&self, queue: &str) -> Result<Option<Delivery>> {
        let arrival = self.handle.get(&queue_name(queue)?).await?;
        Ok(arrival.map(|arrival| Delivery::new(&self.handle, arrival)))
    }

    /// `basic.recover`: the broker requeues every unsettled delivery, and they become stale.
    pub async fn recover(&self) -> Result<()> {
        self.call(Command::Recover).await
    }

    /// `confirm.select`. [`publish`](Self::publish) and [`submit`](Self::submit) send it themselves.
    pub async fn confirm_select(&self) -> Result<()> {
        self.call(Command::Select(Mode::Confirms)).await
    }

    /// A mandatory, confirmed `basic.publish`, with the results of
    /// [`Queue::publish`](crate::Queue::publish). It is [`Invalid`](crate::ErrorKind::Invalid) on a
    /// channel with transactions.
    pub async fn publish(
        &self,
        exchange: &str,
        routing_key: impl AsRef<[u8]>,
        message: impl Into<Message>,
    ) -> Result<()> {
        self.target(exchange).publish(routing_key.as_ref(), message.into()).await
    }

    /// Like [`publish`](Self::publish), but waits only for room; see
    /// [`Queue::submit`](crate::Queue::submit).
    pub async fn submit(
        &self,
        exchange: &str,
        routing_key: impl AsRef<[u8]>,
        message: impl Into<Message>,
    ) -> Result<Confirm> {
        self.target(exchange).submit(routing_key.as_ref(), message.into()).await
    }

    /// A bare `basic.publish`, as transactions need. It waits only for room, so `Ok` does **not**
    /// mean that the message arrived. If it is `mandatory` and reaches no queue, it shows in
    /// [`take_returned`](Self::take_returned).
    pub async fn publish_unconfirmed(
        &self,
        exchange: &str,
        routing_key: impl AsRef<[u8]>,
        message: impl Into<Message>,
        mandatory: bool,
    ) -> Result<()> {
        let target = PublishTarget { mandatory, confirmed: false, ..self.target(exchange) };
        target.submit(routing_key.as_ref(), message.into()).await.map(drop)
    }

    /// The messages that came back with no publisher waiting for them, oldest first. The channel
    /// keeps the last 4,096, or 32 MiB. Those of a transaction are here when its commit returns.
    pub fn take_returned(&self) -> Vec<Returned> {
        self.handle.with(Session::take_returned).into_iter().map(Returned).collect()
    }

    /// `tx.select`: from now on, publishes and settlements take effect at a commit. It is
    /// [`Invalid`](crate::ErrorKind::Invalid) on a channel with confirms.
    pub async fn tx_select(&self) -> Result<()> {
        self.call(Command::Select(Mode::Transactions)).await
    }

    /// `tx.commit`. If the connection is lost first, it fails as
    /// [`Unknown`](crate::ErrorKind::Unknown).
    pub async fn tx_commit(&self) -> Result<()> {
        self.call(Command::Request(Request::new(&TxCommit {}))).await
    }

    /// `tx.rollback`: discards the transaction's publishes. Deliveries that it settled stay
    /// unacknowledged until [`recover`](Self::recover) or the channel's end.
    pub async fn tx_rollback(&self) -> Result<()> {
        self.call(Command::Request(Request::new(&TxRollback {}))).await
    }

    /// `channel.close`, after the pending publishes and requests. Consumers end, and the broker
    /// takes back every unsettled delivery. It fails if the channel is lost, or the broker refuses
    /// an earlier method, before the close is answered; closing a closed channel does not.
    pub async fn close(&self) -> Result<()> {
        match self.handle.with(|session, channel| session.close_channel(channel, now())) {
            Some(closed) => closed.await,
            None => Ok(()),
        }
    }

    /// Only one request, since checking first would risk the channel.
    async fn declare(
        &self,
        Blueprint { kind, name, creates, settings, .. }: Blueprint,
    ) -> Result<Bytes> {
        let operation =
            if creates { Operation::Create(Box::new(settings)) } else { Operation::Check };
        self.ask(Command::Request(operation.request(kind, &name.unwrap_or_default())?)).await
    }

    async fn on_exchange(&self, exchange: &str, operation: Operation) -> Result<()> {
        let exchange = Name::of_entity("exchange name", exchange)?;
        self.call(Command::Request(operation.request(EntityKind::Exchange, &exchange)?)).await
    }

    async fn on_queue(&self, queue: &str, operation: Operation) -> Result<Bytes> {
        self.ask(Command::Request(operation.request(EntityKind::Queue, &queue_name(queue)?)?)).await
    }

    async fn call(&self, command: Command) -> Result<()> {
        self.ask(command).await.map(drop)
    }

    async fn ask(&self, command: Command) -> Result<Bytes> {
        self.handle.with(|session, channel| session.command(channel, command, now()))?.await
    }

    #[inline]
    fn target<'a>(&'a self, exchange: &'a str) -> PublishTarget<'a> {
        PublishTarget {
            publisher: &self.publisher,
            exchange: exchange.as_bytes(),
            mandatory: true,
            confirmed: true,
        }
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Channel").finish_non_exhaustive()
    }
}

/// A mandatory message that reached no queue; see [`Channel::take_returned`].
#[derive(Clone, Debug)]
pub struct Returned(Content);

impl Returned {
    /// The exchange that it was published to.
    pub fn exchange(&self) -> ShortStr<'_> {
        self.0.route().0
    }

    /// The routing key that it was published with.
    pub fn routing_key(&self) -> ShortStr<'_> {
        self.0.route().1
    }

    /// The message, as the broker sent it back.
    pub fn to_message(&self) -> Message {
        self.0.to_message()
    }
}
