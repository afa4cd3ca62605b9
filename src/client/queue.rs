//! Queue mode.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::declared::{Declared, binding};
use super::lane::{Lane, read};
use super::links::Role;
use super::publish::Outlet;
use super::{
    BatchResults, Client, Confirm, ConsumeOptions, Consumer, Delivery, QueueSpec, QueueType,
};
use crate::error::{Error, ErrorKind, Result};
use crate::proto::{EntityKind, Evidence, OnLoss, Purpose, Reply, Request};
use crate::wire::method::{BasicGet, QueuePurge};
use crate::wire::{Message, Method, Name, Table};

/// A queue to publish to and consume from, made by [`Client::queue`].
///
/// Clones are cheap. Every call waits through a lost connection, up to its deadline, and fails
/// with [`Closed`](crate::ErrorKind::Closed) once the client is closed.
#[derive(Clone)]
pub struct Queue(Arc<Shared>);

struct Shared {
    declared: Declared,
    stream: Option<Evidence>,
    detected_type: OnceLock<QueueType>,
    fetching: OnceLock<Arc<Lane>>,
}

/// What the broker says of a queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueInfo {
    /// The queue's name.
    pub name: String,
    /// The messages that wait, not counting those delivered and not yet settled.
    pub messages: u32,
    /// The consumers, of all clients.
    pub consumers: u32,
}

impl Queue {
    pub(super) async fn declare(client: &Client, spec: QueueSpec) -> Result<Self> {
        let declared = Declared::build(client, spec.blueprint()?).await?;
        Ok(Self(Arc::new(Shared {
            declared,
            stream: spec.stream_evidence(),
            detected_type: OnceLock::new(),
            fetching: OnceLock::new(),
        })))
    }

    /// The queue's name. That of a [private](QueueSpec::private) queue changes with each connection.
    pub fn name(&self) -> String {
        self.0.declared.entity.name().as_str().into()
    }

    /// The client that this handle belongs to.
    pub fn client(&self) -> &Client {
        &self.0.declared.client
    }

    /// Publishes a message, and waits until the queue has taken responsibility for it.
    ///
    /// After a lost connection an unconfirmed message is sent again, so it may arrive twice. Calls
    /// that run at once may arrive in any order; [`submit`](Self::submit) and
    /// [`publish_batch`](Self::publish_batch) keep it.
    ///
    /// # Errors
    ///
    /// Each error [hands the message back](Error::into_message).
    ///
    /// | Kind | Meaning |
    /// |---|---|
    /// | [`Invalid`](crate::ErrorKind::Invalid) | A field cannot be sent; nothing was |
    /// | [`Unroutable`](crate::ErrorKind::Unroutable) | The message reached no queue |
    /// | [`Nacked`](crate::ErrorKind::Nacked) | A queue is full or has failed |
    /// | [`Refused`](crate::ErrorKind::Refused) | Too large, no such exchange, or not permitted |
    /// | [`NotSent`](crate::ErrorKind::NotSent) | The deadline or a close came before it was written |
    /// | [`Unknown`](crate::ErrorKind::Unknown) | It was written, and no confirm came |
    ///
    /// # Cancel safety
    ///
    /// If dropped, a message that is not yet written never will be. One that is written goes
    /// whole, and is not sent again.
    pub async fn publish(&self, message: impl Into<Message>) -> Result<()> {
        self.outlet().publish(self.key().short().as_bytes(), message.into()).await
    }

    /// Starts a publish, and waits only for room among the pending messages. Messages reach the
    /// queue in the order of these calls.
    ///
    /// ```no_run
    /// # async fn example(jobs: leveret::Queue) -> leveret::Result<()> {
    /// let first = jobs.submit("first").await?;
    /// let second = jobs.submit("second").await?;
    /// first.await?;
    /// second.await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::ErrorKind::Invalid) or [`NotSent`](crate::ErrorKind::NotSent). The other
    /// errors of [`publish`](Self::publish) come from the [`Confirm`].
    ///
    /// # Cancel safety
    ///
    /// As for [`publish`](Self::publish). It can be written only once it has room.
    pub async fn submit(&self, message: impl Into<Message>) -> Result<Confirm> {
        self.outlet().submit(self.key().short().as_bytes(), message.into()).await
    }

    /// Publishes messages in order, pipelined, and returns for each what
    /// [`publish`](Self::publish) would have. A failure stops no other message, except that once
    /// one has timed out waiting for room, or in an outage or alarm, those not yet submitted fail
    /// at once as not sent.
    ///
    /// # Cancel safety
    ///
    /// If dropped, the messages that are not yet written never will be.
    // Stating `Send` spares a spawned task from proving it of a borrowing closure, which rustc cannot.
    pub fn publish_batch(
        &self,
        messages: impl IntoIterator<IntoIter: Send, Item: Into<Message>>,
    ) -> impl Future<Output = BatchResults> + Send {
        let messages = messages.into_iter();
        async move {
            let key = self.key();
            let messages = messages.map(|message| (key.short(), message.into()));
            self.outlet().publish_batch(messages).await
        }
    }

    /// Publishes without waiting for the result, so `Ok` does **not** mean that the message
    /// arrived. Only [`Client::close`] tells of failures. Otherwise it is [`submit`](Self::submit).
    pub async fn publish_unconfirmed(&self, message: impl Into<Message>) -> Result<()> {
        self.submit(message).await.map(drop)
    }

    /// Starts a [`Consumer`] with a prefetch of 100, on a channel of its own.
    ///
    /// # Errors
    ///
    /// [`Refused`](crate::ErrorKind::Refused) if the queue is missing and may not be created, or is
    /// not this user's to read; [`Limit`](crate::ErrorKind::Limit) if no channel is free.
    ///
    /// # Cancel safety
    ///
    /// If dropped, the consumer is cancelled and its messages go back to the queue.
    pub async fn consume(&self) -> Result<Consumer> {
        self.consume_with(ConsumeOptions::new()).await
    }

    /// Like [`consume`](Self::consume), with options. It is [`Invalid`](crate::ErrorKind::Invalid)
    /// with a prefetch of 0, with `no_ack`, or with `until_empty` on a stream.
    pub async fn consume_with(&self, options: ConsumeOptions) -> Result<Consumer> {
        let consume = options.for_queue(self.0.stream)?;
        if consume.no_ack {
            return Err(Error::invalid(
                "no_ack can lose messages, so only a plain Channel offers it",
            ));
        }
        let purpose = Purpose::Consuming(self.0.declared.entity.clone());
        let lane = Lane::new(self.client().links(), Role::Consuming, purpose);
        Consumer::start(lane, consume, Some(self.clone()), &options).await
    }

    /// Takes one message if there is one, to be settled like any delivery. A consumer is far
    /// faster for many.
    ///
    /// # Errors
    ///
    /// [`Refused`](crate::ErrorKind::Refused) if the queue is missing, or is not this user's to
    /// read; [`Invalid`](crate::ErrorKind::Invalid) if its spec is that of a stream.
    ///
    /// # Cancel safety
    ///
    /// If dropped, the message goes back to the queue.
    pub async fn get(&self) -> Result<Option<Delivery>> {
        if self.0.stream == Some(Evidence::Declared) {
            return Err(Error::invalid("a stream can only be consumed, not fetched from"));
        }
        let open = || Lane::new(self.client().links(), Role::Consuming, Purpose::Fetching);
        let lane = self.0.fetching.get_or_init(open);
        Ok(Delivery::fetched(lane, self.0.declared.call_on(&lane.link, lane.id, get).await?))
    }

    /// The number of waiting messages; see [`info`](Self::info).
    pub async fn depth(&self) -> Result<u32> {
        Ok(self.info().await?.messages)
    }

    /// The queue's depth and consumers now. Fails with [`Refused`](crate::ErrorKind::Refused) (404)
    /// if it is gone. This is cancel-safe.
    pub async fn info(&self) -> Result<QueueInfo> {
        queue_info(self.0.declared.call(|name| EntityKind::Queue.check(name)).await?)
    }

    /// Asks the broker for the queue's type, once for each handle. The only way to ask is to have
    /// a consumer refused, which the broker logs as an error. This has the errors of
    /// [`consume`](Self::consume), and is cancel-safe.
    pub async fn detect_type(&self) -> Result<QueueType> {
        if let Some(known) = self.0.detected_type.get() {
            return Ok(*known);
        }
        let detected = QueueType::of(&self.0.declared).await?;
        Ok(*self.0.detected_type.get_or_init(|| detected))
    }

    /// Whether the queue is a stream, if that can be told. This asks the broker only if the spec
    /// leaves it open, and waits through any outage.
    pub(super) async fn is_stream(&self) -> Option<bool> {
        if self.0.stream != Some(Evidence::Assumed) {
            return Some(self.0.stream.is_some());
        }
        loop {
            match self.detect_type().await {
                Err(error) if error.kind() == ErrorKind::Timeout => {}
                Ok(QueueType::Unknown) | Err(_) => return None,
                Ok(known) => return Some(known == QueueType::Stream),
            }
        }
    }

    /// Binds the queue to an exchange, and again after each lost connection. Fails with
    /// [`Refused`](crate::ErrorKind::Refused) (404) if there is no such exchange. If dropped, the
    /// binding may or may not be made, and is not restored.
    pub async fn bind(&self, exchange: &str, key: &str) -> Result<()> {
        self.bind_with(exchange, key, &Table::new()).await
    }

    /// Like [`bind`](Self::bind), with arguments, as a headers exchange needs.
    pub async fn bind_with(&self, exchange: &str, key: &str, arguments: &Table) -> Result<()> {
        self.0.declared.bind(binding(exchange, key, arguments)?).await
    }

    /// Removes a binding; one that does not exist is no error. If dropped, the binding may remain,
    /// but is not restored. Fails with [`Refused`](crate::ErrorKind::Refused) (403) if the user may
    /// not make the change.
    pub async fn unbind(&self, exchange: &str, key: &str) -> Result<()> {
        self.unbind_with(exchange, key, &Table::new()).await
    }

    /// Like [`unbind`](Self::unbind), for a binding with arguments.
    pub async fn unbind_with(&self, exchange: &str, key: &str, arguments: &Table) -> Result<()> {
        self.0.declared.unbind(binding(exchange, key, arguments)?).await
    }

    /// Discards the waiting messages, and returns their number. It is never repeated: if the
    /// connection is lost it fails as [`Unknown`](crate::ErrorKind::Unknown), and if dropped it may
    /// or may not happen.
    pub async fn purge(&self) -> Result<u32> {
        message_count(self.0.declared.call(purge).await?)
    }

    /// Deletes the queue with its messages, and returns their number. No handle of this client puts
    /// it back, and its consumers end with an error. Like [`purge`](Self::purge), it is never
    /// repeated.
    pub async fn delete(&self) -> Result<u32> {
        message_count(self.0.declared.delete().await?)
    }

    #[inline]
    fn key(&self) -> std::borrow::Cow<'_, Name> {
        self.0.declared.entity.name()
    }

    #[inline]
    fn outlet(&self) -> Outlet<'_> {
        Outlet { lane: self.client().publishing(), exchange: b"", mandatory: true, confirmed: true }
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Queue").field(&self.name()).finish()
    }
}

/// A message that was fetched on a lost channel is back in its queue, so this can be repeated.
pub fn get(queue: &Name) -> Request {
    Request::new(&BasicGet { queue: queue.short(), ..Default::default() }, OnLoss::Repeat)
}

pub fn purge(queue: &Name) -> Request {
    Request::new(&QueuePurge { queue: queue.short(), ..Default::default() }, OnLoss::Fail)
}

pub fn queue_info(reply: Reply) -> Result<QueueInfo> {
    read(reply, |method| {
        let Method::QueueDeclareOk(ok) = method else { return None };
        let (messages, consumers) = (ok.message_count, ok.consumer_count);
        Some(QueueInfo { name: ok.queue.to_string(), messages, consumers })
    })
}

pub fn message_count(reply: Reply) -> Result<u32> {
    read(reply, |method| match method {
        Method::QueuePurgeOk(ok) => Some(ok.message_count),
        Method::QueueDeleteOk(ok) => Some(ok.message_count),
        _ => None,
    })
}
