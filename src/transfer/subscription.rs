//! Taking messages with a consumer.
//!
//! With a count, the broker must send no more than that. It sends one more for each ack, so the
//! last acks are held until the consumer is cancelled.

use std::time::Duration;

use tokio::time::timeout;

use super::options::{End, Extent};
use super::stream_end::{self, QUIET, StreamEnd};
use crate::{ConsumeOptions, Consumer, Delivery, ErrorKind, Queue, Result, StreamOffset};

/// How long acks are held for a queue that has run dry.
const LONGEST_HOLD: Duration = Duration::from_secs(1);

/// What an ack means to the queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It removes a message that others could have had.
    Shared,
    /// Nothing that matters, since the queue goes with its connection.
    Private,
    /// Room for another message.
    Stream,
}

pub struct Subscription {
    queue: Queue,
    kind: Kind,
    options: ConsumeOptions,
    consumer: Consumer,
    prefetch: u16,
    /// What is left of the count, after the acks that were sent.
    quota: u64,
    /// What is left of the messages that were waiting at the start.
    backlog: u64,
    held: Vec<Delivery>,
    /// Taken while making sure of a stream's end.
    early: Option<Delivery>,
    stream_end: Option<StreamEnd>,
    interruptions: u64,
    has_stale: bool,
    pause: Option<Pause>,
}

#[derive(Clone, Copy)]
enum Pause {
    Quiet,
    Interrupted,
    Ended,
}

impl Subscription {
    pub async fn start(queue: Queue, kind: Kind, extent: Extent) -> Result<Self> {
        let (mut options, mut stream_end, mut backlog) = (ConsumeOptions::new(), None, u64::MAX);
        match (extent.end, kind) {
            (End::Never, _) => {}
            (_, Kind::Stream) => {
                options = options.offset(StreamOffset::First);
                stream_end = Some(StreamEnd::now(&queue).await?);
            }
            (end, _) => {
                options = options.until_empty();
                // A depth of 0 proves nothing, so that is left to the consumer.
                if end == End::Backlog
                    && let depth @ 1.. = queue.depth().await?
                {
                    backlog = depth.into();
                }
            }
        }
        if let Some(offset) = extent.offset {
            options = options.offset(offset);
        }
        let quota = extent.count.filter(|_| kind == Kind::Shared).unwrap_or(u64::MAX);
        // The first ack is never held, since a consumer may fetch its first message apart.
        let after_first = u16::try_from(quota.saturating_sub(1)).unwrap_or(u16::MAX);
        let prefetch = extent.prefetch.min(after_first).max(1);
        let consumer = queue.consume_with(options.clone().prefetch(prefetch)).await?;
        Ok(Self {
            queue,
            kind,
            options,
            consumer,
            prefetch,
            quota,
            backlog,
            held: Vec::new(),
            early: None,
            stream_end,
            interruptions: 0,
            has_stale: false,
            pause: None,
        })
    }

    pub async fn take(&mut self, batch: &mut Vec<Delivery>, limit: usize) -> Result<()> {
        if self.pause.is_some() {
            return Ok(());
        }
        let limit = limit.min(self.backlog.try_into().unwrap_or(usize::MAX));
        let patience = match self.stream_end {
            Some(_) => Some(QUIET),
            None => (!self.held.is_empty()).then_some(LONGEST_HOLD),
        };
        let taken = match (self.early.take(), patience) {
            (Some(early), _) => {
                batch.push(early);
                Some(1)
            }
            (None, Some(patience)) => {
                timeout(patience, self.consumer.recv_many(batch, limit)).await.ok().transpose()?
            }
            (None, None) => Some(self.consumer.recv_many(batch, limit).await?),
        };
        self.backlog -= batch.len() as u64;
        let is_past_end = self.stream_end.as_mut().map_or(Ok(false), |end| end.cut(batch))?;
        self.pause = match taken {
            _ if is_past_end => Some(Pause::Ended),
            _ if self.note_interruption() => Some(Pause::Interrupted),
            None => Some(Pause::Quiet),
            Some(count) => (count == 0 || self.backlog == 0).then_some(Pause::Ended),
        };
        Ok(())
    }

    fn note_interruption(&mut self) -> bool {
        let before = std::mem::replace(&mut self.interruptions, self.consumer.interruptions());
        let is_new = before != self.interruptions;
        match self.kind {
            _ if !is_new => {}
            Kind::Private => tracing::warn!("messages published during the outage are missed"),
            _ => tracing::warn!("messages from just before the outage may come twice"),
        }
        is_new
    }

    pub fn ack(&mut self, delivery: Delivery) {
        if self.quota > self.prefetch.into() {
            self.send_ack(delivery);
        } else {
            self.held.push(delivery);
        }
    }

    fn send_ack(&mut self, delivery: Delivery) {
        self.quota = self.quota.saturating_sub(1);
        self.has_stale |= delivery.is_stale();
        self.has_stale |= delivery.ack().is_err();
    }

    pub async fn resume(&mut self) -> Result<bool> {
        match (self.pause.take(), self.kind) {
            (Some(Pause::Interrupted), _) => {
                let stale = Vec::from_iter(self.held.extract_if(.., |it| it.is_stale()));
                stale.into_iter().for_each(|delivery| self.send_ack(delivery));
                // What was lost comes again to this consumer, so it is no fault at the end.
                self.lost_acks().await?;
                self.backlog = self.backlog.saturating_add(2 * u64::from(self.prefetch));
            }
            (Some(Pause::Quiet), Kind::Stream) => {
                self.early = stream_end::next_if_any(&mut self.consumer).await?;
                return Ok(self.early.is_some());
            }
            // With a prefetch of 1, only the very last ack has to be held.
            (Some(Pause::Quiet), _) => self.subscribe_again(1).await?,
            (Some(Pause::Ended), Kind::Shared) => {
                self.cancel().await?.into_iter().for_each(Delivery::hold);
                if !self.lost_acks().await? {
                    return Ok(false);
                }
                self.backlog = self.backlog.saturating_add(self.prefetch.into());
                self.subscribe_again(self.prefetch).await?;
            }
            (Some(Pause::Ended), _) => return Ok(false),
            (None, _) => {}
        }
        Ok(true)
    }

    /// The new consumer starts first, or an auto-delete queue would go.
    async fn subscribe_again(&mut self, prefetch: u16) -> Result<()> {
        let next = self.queue.consume_with(self.options.clone().prefetch(prefetch)).await?;
        self.cancel().await?.into_iter().for_each(Delivery::hold);
        self.lost_acks().await?;
        (self.consumer, self.prefetch, self.interruptions) = (next, prefetch, 0);
        Ok(())
    }

    /// Has the broker send no more, so that no ack fetches another message. Only taking what it has
    /// already sent shows that it has stopped, so that is returned.
    pub async fn cancel(&mut self) -> Result<Vec<Delivery>> {
        self.consumer.cancel();
        let mut surplus = Vec::from_iter(self.early.take());
        while self.consumer.recv_many(&mut surplus, usize::MAX).await? > 0 {}
        std::mem::take(&mut self.held).into_iter().for_each(|delivery| self.send_ack(delivery));
        Ok(surplus)
    }

    /// Whether a message that was acked since the last call may be back in the queue.
    async fn lost_acks(&mut self) -> Result<bool> {
        let had_stale = std::mem::take(&mut self.has_stale);
        match self.consumer.flush().await {
            Err(error) if error.kind() == ErrorKind::Unknown && !error.is_timeout() => Ok(true),
            flushed => flushed.map(|()| had_stale),
        }
    }

    pub async fn finish(&mut self) -> Result<bool> {
        Ok(self.kind != Kind::Shared || !self.lost_acks().await?)
    }
}
