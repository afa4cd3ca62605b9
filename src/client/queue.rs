//! Queue mode.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::channel_handle::ChannelHandle;
use super::declared::{Declared, binding};
use super::links::Role;
use super::publish::PublishTarget;
use super::replies::message_count;
use super::{
    BatchResults, Client, Confirm, ConsumeOptions, Consumer, Delivery, QueueInfo, QueueSpec,
};
use crate::error::{Error, Result};
use crate::proto::{Operation, QueueType};
use crate::wire::{Message, Name, Table};

/// A queue to publish to and consume from, made by [`Client::queue`].
///
/// Clones are cheap. Every call waits through a lost connection, up to its deadline, and fails
/// with [`Closed`](crate::ErrorKind::Closed) once the client is closed.
#[derive(Clone)]
pub struct Queue(Arc<Shared>);

struct Shared {
    declared: Arc<Declared>,
    getter: OnceLock<Arc<ChannelHandle>>,
}

impl Client {
    /// Makes sure of a queue, and returns its handle.
    ///
    /// A bare name uses the queue if it exists, whatever its settings, and otherwise creates it
    /// durable; see [`QueueSpec`] for the rest. While a handle lives, the queue and its bindings
    /// are put back after a lost connection. A handle takes no channel.
    ///
    /// # Errors
    ///
    /// [`Refused`](crate::ErrorKind::Refused), with the broker's text, if the queue exists with
    /// other settings (406), is missing and may only be checked (404), or is not the user's to create (403)
    /// or to use (405). The client is unharmed. A check that the user may not make is skipped.
    ///
    /// # Cancel safety
    ///
    /// If dropped, a named queue may or may not have been declared; a private one is deleted.
    pub async fn queue(&self, spec: impl Into<QueueSpec>) -> Result<Queue> {
        let declared = Arc::new(Declared::build(self, spec.into().blueprint()?).await?);
        Ok(Queue(Arc::new(Shared { declared, getter: OnceLock::new() })))
    }
}

impl Queue {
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
        self.target().publish(self.key().short().as_bytes(), message.into()).await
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
        self.target().submit(self.key().short().as_bytes(), message.into()).await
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
            self.target().publish_batch(messages).await
        }
    }

    /// Publishes without waiting for the result, so `Ok` does **not** mean that the message
    /// arrived. Only [`Client::close`] tells of failures. Otherwise it is [`submit`](Self::submit).
    pub async fn publish_unconfirmed(&self, message: impl Into<Message>) -> Result<()> {
        self.submit(message).await.map(drop)
    }

    /// Starts a [`Consumer`] with a prefetch of 100, on a channel of its own.
    ///
    /// On a quorum queue in which messages wait, the consumer joins at its first
    /// [`recv`](Consumer::recv), and a refusal then comes from there.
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
        Consumer::of_queue(self.0.declared.clone(), &options).await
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
        let (entity, links) = (&self.0.declared.entity, self.client().links());
        if entity.declared_type() == Some(QueueType::Stream) {
            return Err(Error::invalid("a stream can only be consumed, not fetched from"));
        }
        let getter = self.0.getter.get_or_init(|| {
            let link = links.for_role(Role::Consuming);
            ChannelHandle::new(links, link, link.with(|session| session.add_getter(entity.clone())))
        });
        Ok(getter.get(&entity.name()).await?.map(|arrival| Delivery::new(getter, arrival)))
    }

    /// The number of waiting messages; see [`info`](Self::info).
    ///
    /// Zero is no proof that the queue is empty. It leaves out the messages that consumers hold, and
    /// a quorum queue also says zero when it has no leader or takes over 250 ms to answer. To empty
    /// a queue, use [`until_empty`](ConsumeOptions::until_empty).
    pub async fn depth(&self) -> Result<u32> {
        Ok(self.info().await?.messages)
    }

    /// The queue's depth and consumers now. Fails with [`Refused`](crate::ErrorKind::Refused) (404)
    /// if it is gone, or (403) if the user may not look at it. This is cancel-safe.
    pub async fn info(&self) -> Result<QueueInfo> {
        self.0.declared.info().await
    }

    /// Asks the broker for the queue's type, once for each handle. The only way to ask is to have
    /// a consumer refused, which the broker logs as an error. This has the errors of
    /// [`consume`](Self::consume), and is cancel-safe.
    pub async fn detect_type(&self) -> Result<QueueType> {
        self.0.declared.detect_type().await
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
        message_count(&self.0.declared.call(Operation::Purge).await?)
    }

    /// Deletes the queue with its messages, and returns their number. No handle of this client puts
    /// it back, and its consumers end with an error. Like [`purge`](Self::purge), it is never
    /// repeated.
    pub async fn delete(&self) -> Result<u32> {
        message_count(&self.0.declared.delete().await?)
    }

    #[inline]
    fn key(&self) -> std::borrow::Cow<'_, Name> {
        self.0.declared.entity.name()
    }

    #[inline]
    fn target(&self) -> PublishTarget<'_> {
        PublishTarget {
            publisher: self.client().publisher(),
            exchange: b"",
            mandatory: true,
            confirmed: true,
        }
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Queue").field(&self.name()).finish()
    }
}
