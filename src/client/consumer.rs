//! Receiving deliveries.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_core::{FusedStream, Stream};
use tokio::task::coop;

use super::consume_options::NEVER_EMPTIES;
use super::lane::Lane;
use super::{ConsumeOptions, Delivery, Queue};
use crate::error::{Error, ErrorKind, Result};
use crate::io::now;
use crate::proto::{Arrival, Consume, SubscriptionId};

/// How long an `until_empty` consumer goes without a delivery before it asks for the queue's depth.
const LULL: Duration = Duration::from_millis(50);
/// A queue that has messages and delivers none for this long may be a stream.
const SUSPICIOUS_LULL: Duration = Duration::from_secs(1);

/// Resolves when the queue is empty and nothing is on its way.
type EmptinessProbe = Pin<Box<dyn Future<Output = Result<()>> + Send + Sync>>;

/// Resolves to a first delivery that has an offset, once it is known whether its queue is a stream.
type TypeProbe = Pin<Box<dyn Future<Output = Result<Delivery>> + Send + Sync>>;

/// The deliveries from one queue. It is also a [`Stream`] of `Result<Delivery>`, which ends after
/// an error.
///
/// A consumer from a [`Queue`] or an [`Exchange`](crate::Exchange) subscribes again after a lost
/// connection, a closed channel or the broker's cancel, and puts back a queue that it may create.
/// If it cannot, it yields an error that says why. One from a plain [`Channel`](crate::Channel)
/// ends with an error at the first of these.
///
/// If consumer timeouts keep charging a quorum queue's messages that were never taken, it halves
/// its prefetch, and subscribes again only when it is next asked for a delivery.
///
/// Dropping it cancels it, and hands back the messages that were not taken. Deliveries that were
/// taken can still be settled.
pub struct Consumer {
    lane: Arc<Lane>,
    id: SubscriptionId,
    /// Keeps the queue alive, so that it is rebuilt.
    queue: Option<Queue>,
    until_empty: bool,
    stream_refusal: Option<Error>,
    probe: Option<EmptinessProbe>,
    has_delivered: bool,
    flushed_at: u64,
    type_probe: Option<TypeProbe>,
    stream_has_ended: bool,
}

impl Consumer {
    pub(super) async fn start(
        lane: Arc<Lane>,
        consume: Consume,
        queue: Option<Queue>,
        options: &ConsumeOptions,
    ) -> Result<Self> {
        let (id, caller) = lane.with(|session, lane| session.subscribe(lane, consume, now()))?;
        let consumer = Self {
            lane,
            id,
            queue,
            until_empty: options.ends_when_empty(),
            stream_refusal: options.stream_refusal(),
            probe: None,
            has_delivered: false,
            flushed_at: 0,
            type_probe: None,
            stream_has_ended: false,
        };
        consumer.lane.link.reply(consumer.lane.id, caller).await?;
        Ok(consumer)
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
        self.lane.with(|session, lane| {
            batch.extend(session.arrivals(lane, self.id).take(others).map(|it| self.deliver(it)));
        });
        Ok(batch.len() - before)
    }

    /// How often the consumer has lost its place on the broker. A subscriber whose count has grown
    /// may have missed messages; any other consumer may see some again.
    pub fn interruptions(&self) -> u64 {
        self.lane.with(|session, lane| session.interruptions(lane, self.id))
    }

    /// Tells the broker to send no more. [`recv`](Self::recv) gives what has already been sent,
    /// and then `None`.
    pub fn cancel(&self) {
        self.lane.with(|session, lane| session.cancel(lane, self.id));
    }

    /// Waits until the broker has read the acks of this consumer's deliveries so far.
    ///
    /// # Errors
    ///
    /// [`Unknown`](ErrorKind::Unknown) if an ack since the last call may have been lost with its
    /// channel. Such a message is delivered again. This is cancel-safe.
    pub async fn flush(&mut self) -> Result<()> {
        self.lane.sync().await?;
        let interruptions = self.interruptions();
        if std::mem::replace(&mut self.flushed_at, interruptions) == interruptions {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Unknown, "acks may have been lost with their channel"))
    }

    /// Like dropping the consumer, but waits until the broker has read the acks so far and has
    /// taken back the messages that were held or not taken. It fails only at the request deadline.
    ///
    /// # Cancel safety
    ///
    /// If dropped, the same happens in the background.
    pub async fn close(self) -> Result<()> {
        let lane = self.lane.clone();
        drop(self);
        lane.sync().await
    }

    #[inline]
    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Delivery>>> {
        if self.has_delivered { self.poll_delivery(cx) } else { self.poll_first(cx) }
    }

    /// An offset may be left over from a stream that the message was moved out of, and a stream's
    /// messages are settled differently.
    #[cold]
    fn poll_first(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Delivery>>> {
        let probe = match &mut self.type_probe {
            Some(probe) => probe,
            None => {
                let Some(first) = ready!(self.poll_delivery(cx))? else {
                    return Poll::Ready(Ok(None));
                };
                let queue = self.queue.clone().filter(|_| first.stream_offset().is_some());
                let (lane, id, refusal) = (self.lane.clone(), self.id, self.stream_refusal.clone());
                self.type_probe.insert(Box::pin(async move {
                    if let Some(queue) = queue
                        && let Some(is_stream) = queue.is_stream().await
                    {
                        lane.with(|session, lane| session.learn_type(lane, id, is_stream));
                        if let Some(refusal) = refusal.filter(|_| is_stream) {
                            return Err(refusal);
                        }
                    }
                    Ok(first)
                }))
            }
        };
        let first = ready!(probe.as_mut().poll(cx));
        (self.type_probe, self.has_delivered) = (None, first.is_ok());
        Poll::Ready(first.map(Some))
    }

    #[inline]
    fn poll_delivery(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Delivery>>> {
        // A full inbox never has to wait, and would otherwise starve the driver that sends acks.
        let budget = ready!(coop::poll_proceed(cx));
        let poll = self.lane.with(|session, lane| session.poll_arrival(lane, self.id, cx.waker()));
        let Poll::Ready(arrival) = poll else {
            return self.poll_emptiness(cx).map(Err);
        };
        budget.made_progress();
        self.probe = None;
        Poll::Ready(arrival.map(|arrival| arrival.map(|arrival| self.deliver(arrival))))
    }

    /// Cancels an `until_empty` consumer once its queue is empty. Ready only with an error.
    fn poll_emptiness(&mut self, cx: &mut Context<'_>) -> Poll<Error> {
        let Some(queue) = self.queue.as_ref().filter(|_| self.until_empty) else {
            return Poll::Pending;
        };
        let start = || -> EmptinessProbe { Box::pin(emptied(queue.clone(), self.lane.clone())) };
        let result = ready!(self.probe.get_or_insert_with(start).as_mut().poll(cx));
        self.probe = None;
        match result {
            // An outage ends no consumer.
            Err(error) if error.is_retryable() => cx.waker().wake_by_ref(),
            Err(error) if error.kind() != ErrorKind::Closed => return Poll::Ready(error),
            _ => {
                self.until_empty = false;
                self.cancel();
            }
        }
        Poll::Pending
    }

    #[inline]
    fn deliver(&self, arrival: Arrival) -> Delivery {
        Delivery::new(&self.lane, arrival, Some(self.id))
    }
}

async fn emptied(queue: Queue, lane: Arc<Lane>) -> Result<()> {
    let began = now();
    loop {
        tokio::time::sleep(LULL).await;
        if queue.depth().await? == 0 {
            return lane.sync().await;
        }
        if now() - began > SUSPICIOUS_LULL && queue.is_stream().await == Some(true) {
            return Err(Error::invalid(NEVER_EMPTIES));
        }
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
        self.lane.with(|session, lane| session.unsubscribe(lane, self.id));
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("queue", &self.queue).finish_non_exhaustive()
    }
}
