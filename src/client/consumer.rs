//! Receiving deliveries.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use futures_core::{FusedStream, Stream};
use tokio::task::coop;

use super::channel_handle::ChannelHandle;
use super::declared::Declared;
use super::drain::cancel_when_empty;
use super::links::Role;
use super::{ConsumeOptions, Delivery};
use crate::error::{Error, ErrorKind, Result};
use crate::io::now;
use crate::proto::{ConsumerId, Flush, Reply, Session, Start};

type Drain = Pin<Box<dyn Future<Output = Result<()>> + Send + Sync>>;

/// The deliveries from one queue. It is also a [`Stream`] of `Result<Delivery>`, which ends after
/// an error.
///
/// A consumer from a [`Queue`](crate::Queue) or an [`Exchange`](crate::Exchange) subscribes again after a lost
/// connection, a closed channel or the broker's cancel, and puts back a queue that it may create.
/// If it cannot, it yields an error that says why. One from a plain [`Channel`](crate::Channel)
/// ends with an error at the first of these.
///
/// A quorum queue counts every prefetched message as delivered when a consumer ends. So where its
/// messages have been counted before, the consumer fetches one only when it is asked for one. A
/// message that you never take therefore never reaches the queue's delivery limit.
///
/// Dropping it cancels it, and hands back the messages that were not taken. Deliveries that were
/// taken can still be settled.
pub struct Consumer {
    channel: Arc<ChannelHandle>,
    id: ConsumerId,
    /// Keeps the queue alive, so that it is restored.
    queue: Option<Arc<Declared>>,
    until_empty: bool,
    drain: Option<Drain>,
    stream_has_ended: bool,
}

impl Consumer {
    pub(super) async fn of_queue(queue: Arc<Declared>, options: &ConsumeOptions) -> Result<Self> {
        let consume = options.consume()?;
        if consume.no_ack {
            return Err(Error::invalid(
                "no_ack can lose messages, so only a plain Channel offers it",
            ));
        }
        let links = queue.client.links();
        let link = links.for_role(Role::Consuming);
        let start = Start {
            queue: queue.entity.clone(),
            has_backlog: !consume.names_offset() && queue.has_quorum_backlog().await?,
            consume,
            stream_refusal: options.stream_refusal(),
            clock: SystemTime::now,
        };
        let (id, started) = link.with(|session| session.consume(start, now()))?;
        let channel = ChannelHandle::new(links, link, id);
        let mut consumer = Self::start(channel, ConsumerId::default(), started).await?;
        (consumer.queue, consumer.until_empty) = (Some(queue), options.ends_when_empty());
        Ok(consumer)
    }

    pub(super) async fn start(
        channel: Arc<ChannelHandle>,
        id: ConsumerId,
        started: Reply<()>,
    ) -> Result<Self> {
        let (queue, until_empty, drain, stream_has_ended) = Default::default();
        let consumer = Self { channel, id, queue, until_empty, drain, stream_has_ended };
        started.await.map(|()| consumer)
    }

    /// The next delivery, however long that takes. `None` means that the consumer was ended on
    /// purpose: by [`cancel`](Self::cancel), by closing the client, or by
    /// [`until_empty`](crate::ConsumeOptions::until_empty).
    ///
    /// # Errors
    ///
    /// Why the consumer cannot go on, such as [`Refused`](crate::ErrorKind::Refused) (404) for a
    /// deleted queue that it may not create. Later calls give the same error.
    ///
    /// # Cancel safety
    ///
    /// If dropped, no delivery is lost.
    pub async fn recv(&mut self) -> Result<Option<Delivery>> {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    /// Waits for one delivery, and then adds it and those that are waiting to `batch`, `limit` at
    /// most. Returns how many were added; 0 means what `None` does for [`recv`](Self::recv), whose
    /// errors and cancel safety this shares.
    pub async fn recv_many(&mut self, batch: &mut Vec<Delivery>, limit: usize) -> Result<usize> {
        let others =
            limit.checked_sub(1).ok_or_else(|| Error::invalid("the limit must be at least 1"))?;
        let Some(first) = self.recv().await? else { return Ok(0) };
        let before = batch.len();
        batch.push(first);
        self.channel.with(|session, channel| {
            let arrivals =
                std::iter::from_fn(|| session.take_arrival(channel, self.id)).take(others);
            batch.extend(arrivals.map(|arrival| Delivery::new(&self.channel, arrival)));
        });
        Ok(batch.len() - before)
    }

    /// How often the consumer has lost its place on the broker. A subscriber whose count has grown
    /// may have missed messages; any other consumer may see some again.
    pub fn interruptions(&self) -> u64 {
        self.channel.with(Session::interruptions)
    }

    /// Tells the broker to send no more. [`recv`](Self::recv) gives what has already been sent,
    /// and then `None`.
    pub fn cancel(&self) {
        self.channel.with(|session, channel| session.cancel(channel, self.id));
    }

    /// Subscribes again on the same channel, so that the deliveries that are out no longer count
    /// toward the prefetch. A single active consumer may lose its place to one that stands by. On a
    /// stream or a plain channel this does nothing.
    pub fn renew_prefetch(&self) {
        self.channel.with(Session::renew_prefetch);
    }

    /// Waits until the broker has read the acks of this consumer's deliveries so far.
    ///
    /// # Errors
    ///
    /// [`Unknown`](ErrorKind::Unknown) if an ack since the last call may have been lost with its
    /// channel. Such a message is delivered again. This is cancel-safe.
    pub async fn flush(&self) -> Result<()> {
        self.channel.flush(Flush::Acks).await
    }

    /// Like dropping the consumer, but waits until the broker has read the acks so far and has
    /// taken back the messages that were held or not taken.
    ///
    /// # Errors
    ///
    /// [`Unknown`](ErrorKind::Unknown) if acks may have been lost with a connection, and their
    /// messages have not come to this consumer again.
    ///
    /// # Cancel safety
    ///
    /// If dropped, the same happens in the background.
    pub async fn close(self) -> Result<()> {
        let channel = self.channel.clone();
        drop(self);
        match channel.flush(Flush::Close).await {
            // `Client::close` has done it, and has told of any loss.
            Err(error) if error.kind() == ErrorKind::Closed && error.cause().is_none() => Ok(()),
            result => result,
        }
    }

    #[inline]
    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Delivery>>> {
        // A full inbox never has to wait, and would otherwise starve the driver that sends acks.
        let budget = ready!(coop::poll_proceed(cx));
        let poll = self.channel.with(|it, channel| it.poll_arrival(channel, self.id, cx.waker()));
        let Poll::Ready(arrival) = poll else { return self.poll_drain(cx).map(Err) };
        budget.made_progress();
        self.drain = None;
        Poll::Ready(arrival.map(|it| it.map(|arrival| Delivery::new(&self.channel, arrival))))
    }

    /// Cancels an `until_empty` consumer once its queue is empty. Ready only with an error.
    fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<Error> {
        let Some(queue) = self.queue.as_ref().filter(|_| self.until_empty) else {
            return Poll::Pending;
        };
        let start =
            || -> Drain { Box::pin(cancel_when_empty(queue.clone(), self.channel.clone())) };
        let result = ready!(self.drain.get_or_insert_with(start).as_mut().poll(cx));
        (self.drain, self.until_empty) = (None, result.is_err());
        result.err().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Stream for Consumer {
    type Item = Result<Delivery>;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.stream_has_ended {
            return Poll::Ready(None);
        }
        let next = ready!(self.poll_recv(cx)).transpose();
        self.stream_has_ended = !matches!(next, Some(Ok(_)));
        Poll::Ready(next)
    }
}

impl FusedStream for Consumer {
    fn is_terminated(&self) -> bool {
        self.stream_has_ended
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.channel.with(|session, channel| session.unsubscribe(channel, self.id));
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let queue = self.queue.as_ref().map(|queue| queue.entity.name().as_str().to_owned());
        f.debug_struct("Consumer").field("queue", &queue).finish_non_exhaustive()
    }
}
