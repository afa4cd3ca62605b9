//! The plain protocol.

use std::fmt;
use std::sync::Arc;

use super::declared::binding;
use super::lane::Lane;
use super::links::{Links, Role};
use super::publish::Outlet;
use super::queue::{get, message_count, purge, queue_info};
use super::queue_spec::queue_name;
use super::{Confirm, ConsumeOptions, Consumer, Delivery, ExchangeSpec, QueueInfo, QueueSpec};
use crate::error::{Error, Result};
use crate::io::now;
use crate::proto::{Blueprint, Content, EntityKind, OnLoss, Request};
use crate::wire::method::{BasicQos, BasicRecover, ConfirmSelect, TxCommit, TxRollback, TxSelect};
use crate::wire::{Encode, Message, Name, ShortStr, Table};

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
    lane: Arc<Lane>,
}

impl Channel {
    pub(super) async fn open(links: &Arc<Links>) -> Result<Self> {
        let link = links.for_role(Role::Publishing);
        let (id, caller) = link.with(|session| session.open_channel(now()))?;
        let lane = Lane::adopt(links, link, id);
        link.reply(id, caller).await?;
        Ok(Self { lane })
    }

    /// `exchange.declare`; passive for a bare name or an [existing](ExchangeSpec::existing) one.
    pub async fn exchange_declare(&self, spec: impl Into<ExchangeSpec>) -> Result<()> {
        if let Some(request) = declaration(&spec.into().blueprint()?) {
            self.lane.call(request).await?;
        }
        Ok(())
    }

    /// `exchange.delete`. With `if_unused`, the broker refuses if the exchange has bindings.
    pub async fn exchange_delete(&self, exchange: &str, if_unused: bool) -> Result<()> {
        let request = EntityKind::Exchange.delete(&exchange_name(exchange)?, if_unused, false);
        self.lane.call(request).await.map(drop)
    }

    /// `exchange.bind`: `source` passes what matches `key` on to `destination`.
    pub async fn exchange_bind(
        &self,
        destination: &str,
        source: &str,
        key: &str,
        arguments: &Table,
    ) -> Result<()> {
        let request = binding(source, key, arguments)?
            .bind(EntityKind::Exchange, &exchange_name(destination)?);
        self.lane.call(request).await.map(drop)
    }

    /// `exchange.unbind`.
    pub async fn exchange_unbind(
        &self,
        destination: &str,
        source: &str,
        key: &str,
        arguments: &Table,
    ) -> Result<()> {
        let request = binding(source, key, arguments)?
            .unbind(EntityKind::Exchange, &exchange_name(destination)?);
        self.lane.call(request).await.map(drop)
    }

    /// `queue.declare`, and then the spec's bindings. It is passive for an
    /// [existing](QueueSpec::existing) or unchecked queue, and strict for any other, a bare name
    /// included.
    pub async fn queue_declare(&self, spec: impl Into<QueueSpec>) -> Result<QueueInfo> {
        let blueprint = Blueprint { check: true, ..spec.into().blueprint()? };
        let request =
            declaration(&blueprint).ok_or_else(|| Error::invalid("the queue has no name"))?;
        let info = queue_info(self.lane.call(request).await?)?;
        for binding in blueprint.bindings {
            self.lane.call(binding.bind(EntityKind::Queue, &queue_name(&info.name)?)).await?;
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
        let request =
            binding(exchange, key, arguments)?.bind(EntityKind::Queue, &queue_name(queue)?);
        self.lane.call(request).await.map(drop)
    }

    /// `queue.unbind`.
    pub async fn queue_unbind(
        &self,
        queue: &str,
        exchange: &str,
        key: &str,
        arguments: &Table,
    ) -> Result<()> {
        let request =
            binding(exchange, key, arguments)?.unbind(EntityKind::Queue, &queue_name(queue)?);
        self.lane.call(request).await.map(drop)
    }

    /// `queue.purge`. Returns the number of messages discarded.
    pub async fn queue_purge(&self, queue: &str) -> Result<u32> {
        message_count(self.lane.call(purge(&queue_name(queue)?)).await?)
    }

    /// `queue.delete`. Returns the number of messages discarded. For a quorum queue, the broker
    /// answers either condition by closing the connection.
    pub async fn queue_delete(&self, queue: &str, if_unused: bool, if_empty: bool) -> Result<u32> {
        let request = EntityKind::Queue.delete(&queue_name(queue)?, if_unused, if_empty);
        message_count(self.lane.call(request).await?)
    }

    /// `basic.qos`: the prefetch of consumers started from now on, where 0 means no limit. With
    /// `global`, which RabbitMQ has deprecated, it is shared by all of the channel's consumers.
    pub async fn qos(&self, prefetch: u16, global: bool) -> Result<()> {
        self.call(BasicQos { prefetch_size: 0, prefetch_count: prefetch, global }).await
    }

    /// `basic.consume`. The prefetch is that of `options`, or else of [`qos`](Self::qos), or else
    /// 100. Dropping the consumer sends `basic.cancel`.
    pub async fn consume(&self, queue: &str, options: ConsumeOptions) -> Result<Consumer> {
        if options.ends_when_empty() {
            return Err(Error::invalid("until_empty needs a Queue, not a plain Channel"));
        }
        let mut consume = options.for_queue(None)?;
        consume.queue = queue_name(queue)?;
        Consumer::start(self.lane.clone(), consume, None, &options).await
    }

    /// `basic.get`. The delivery has to be settled.
    pub async fn get(&self, queue: &str) -> Result<Option<Delivery>> {
        Ok(Delivery::fetched(&self.lane, self.lane.call(get(&queue_name(queue)?)).await?))
    }

    /// `basic.recover`: the broker requeues every unsettled delivery, and they become stale.
    pub async fn recover(&self) -> Result<()> {
        self.call(BasicRecover { requeue: true }).await
    }

    /// `confirm.select`. [`publish`](Self::publish) and [`submit`](Self::submit) send it themselves.
    pub async fn confirm_select(&self) -> Result<()> {
        self.call(ConfirmSelect::default()).await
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
        self.outlet(exchange).publish(routing_key.as_ref(), message.into()).await
    }

    /// Like [`publish`](Self::publish), but waits only for room; see
    /// [`Queue::submit`](crate::Queue::submit).
    pub async fn submit(
        &self,
        exchange: &str,
        routing_key: impl AsRef<[u8]>,
        message: impl Into<Message>,
    ) -> Result<Confirm> {
        self.outlet(exchange).submit(routing_key.as_ref(), message.into()).await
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
        let outlet = Outlet { mandatory, confirmed: false, ..self.outlet(exchange) };
        outlet.submit(routing_key.as_ref(), message.into()).await.map(drop)
    }

    /// The messages that came back with no publisher waiting for them, oldest first. The channel
    /// keeps the last 4,096, or 32 MiB. Those of a transaction are here when its commit returns.
    pub fn take_returned(&self) -> Vec<Returned> {
        self.lane
            .with(|session, lane| session.take_returned(lane))
            .into_iter()
            .map(Returned)
            .collect()
    }

    /// `tx.select`: from now on, publishes and settlements take effect at a commit. It is
    /// [`Invalid`](crate::ErrorKind::Invalid) on a channel with confirms.
    pub async fn tx_select(&self) -> Result<()> {
        self.call(TxSelect {}).await
    }

    /// `tx.commit`. If the connection is lost first, it fails as
    /// [`Unknown`](crate::ErrorKind::Unknown).
    pub async fn tx_commit(&self) -> Result<()> {
        self.call(TxCommit {}).await
    }

    /// `tx.rollback`: discards the transaction's publishes. Deliveries that it settled stay
    /// unacknowledged until [`recover`](Self::recover) or the channel's end.
    pub async fn tx_rollback(&self) -> Result<()> {
        self.call(TxRollback {}).await
    }

    /// `channel.close`, after the pending publishes and requests. Consumers end, and the broker
    /// takes back every unsettled delivery. It fails if the channel is lost, or the broker refuses
    /// an earlier method, before the close is answered; closing a closed channel does not.
    pub async fn close(&self) -> Result<()> {
        match self.lane.with(|session, lane| session.close_channel(lane, now())) {
            Some(caller) => self.lane.link.reply(self.lane.id, caller).await.map(drop),
            None => Ok(()),
        }
    }

    async fn call(&self, method: impl Encode) -> Result<()> {
        self.lane.call(Request::new(&method, OnLoss::Fail)).await.map(drop)
    }

    #[inline]
    fn outlet<'a>(&'a self, exchange: &'a str) -> Outlet<'a> {
        Outlet { lane: &self.lane, exchange: exchange.as_bytes(), mandatory: true, confirmed: true }
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Channel").finish_non_exhaustive()
    }
}

/// The one request that stands for a blueprint. Checking first would risk the channel.
fn declaration(blueprint: &Blueprint) -> Option<Request> {
    let name = blueprint.name.as_ref().filter(|_| blueprint.check);
    blueprint.create.clone().or_else(|| name.map(|name| blueprint.kind.check(name)))
}

fn exchange_name(name: &str) -> Result<Name> {
    Name::of_entity("exchange name", name)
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
