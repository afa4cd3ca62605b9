//! Looking once at each message that waits in a queue.
//!
//! It uses `basic.get`, and closing its channel puts back what was held. A consumer would stall once
//! the held messages filled its prefetch, and would take an auto-delete queue with it.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use super::stop::Boxed;
use crate::{Channel, Delivery, Error, ErrorKind, Message, Queue, ReplyCode, Result, Status};

/// How often it starts again after losing its channel, and the pause before that.
const RESTARTS: u32 = 5;
const RESTART_PAUSE: Duration = Duration::from_millis(250);

type Fetched = Result<Option<Delivery>>;

pub struct Scan {
    queue: Queue,
    channel: Channel,
    /// Taken while making sure of the depth.
    early: Vec<Delivery>,
    unseen: usize,
    to_hand_back: Vec<Delivery>,
    fetching: Option<Boxed<Vec<Fetched>>>,
    failure: Option<Error>,
    restarts: u32,
}

impl Scan {
    pub async fn start(queue: Queue) -> Result<Self> {
        let (channel, mut early) = (queue.client().channel().await?, Vec::new());
        // A quorum queue that is slow or has no leader reports 0, so only a `get` proves it empty.
        let unseen = loop {
            if let depth @ 1.. = queue.depth().await? {
                break depth as usize;
            }
            let Some(delivery) = channel.get(&queue.name()).await? else { break 0 };
            early.push(delivery);
        };
        Ok(Self {
            queue,
            channel,
            early,
            unseen,
            to_hand_back: Vec::new(),
            fetching: None,
            failure: None,
            restarts: 0,
        })
    }

    pub async fn take(&mut self, batch: &mut Vec<Delivery>, limit: usize) {
        batch.extend(self.early.drain(..limit.min(self.early.len())));
        if !batch.is_empty() || self.failure.is_some() {
            return;
        }
        let (channel, name, count) = (&self.channel, self.queue.name(), limit.min(self.unseen));
        let start = || -> Boxed<_> { Box::pin(fetch(channel.clone(), name, count)) };
        let all = self.fetching.get_or_insert_with(start).await;
        self.fetching = None;
        for fetched in all {
            self.unseen = self.unseen.saturating_sub(1);
            match fetched {
                Ok(Some(delivery)) => batch.push(delivery),
                Ok(None) => self.unseen = 0,
                Err(error) => _ = self.failure.get_or_insert(error),
            }
        }
    }

    /// Returns whether it has started again.
    pub async fn resume(&mut self) -> Result<bool> {
        let Some(failure) = self.failure.take().or(self.round_trip().await.err()) else {
            return Ok(false);
        };
        let is_closed = self.queue.client().status() == Status::Closed;
        if self.restarts == RESTARTS || is_closed || !is_outage(&failure) {
            return Err(failure);
        }
        tracing::warn!(error = %failure, "the messages are back in the queue, so it starts again");
        let restarts = self.restarts + 1;
        tokio::time::sleep(RESTART_PAUSE * restarts).await;
        *self = Self { restarts, ..Self::start(self.queue.clone()).await? };
        Ok(true)
    }

    /// Closing the channel would put a quorum queue's messages back in any order.
    pub fn hand_back_later(&mut self, mut delivery: Delivery) {
        // The body may be large, and is not needed again.
        _ = delivery.read_as(&Message::bytes(""), "", "");
        self.to_hand_back.push(delivery);
    }

    /// Returns what was fetched and not yet taken.
    pub async fn cancel(&mut self) -> Vec<Delivery> {
        if let Some(fetching) = self.fetching.take() {
            self.early.extend(fetching.await.into_iter().flatten().flatten());
        }
        std::mem::take(&mut self.early)
    }

    /// Returns whether the broker has read every ack.
    pub async fn finish(&mut self) -> bool {
        // It fails only if the channel is lost, which the round trip tells.
        self.to_hand_back.drain(..).for_each(|delivery| _ = delivery.hand_back());
        self.round_trip().await.is_ok() && self.channel.close().await.is_ok()
    }

    /// Fails if the channel was lost, which closing it does not tell.
    fn round_trip(&self) -> impl Future<Output = Result<()>> {
        self.channel.qos(1, false)
    }
}

/// Makes `count` requests at once, and gives their results in order.
async fn fetch(channel: Channel, queue: String, count: usize) -> Vec<Fetched> {
    let mut requests = Vec::from_iter((0..count).map(|_| (Box::pin(channel.get(&queue)), None)));
    poll_fn(|cx| {
        for (request, result) in requests.iter_mut().filter(|(_, result)| result.is_none()) {
            if let Poll::Ready(fetched) = request.as_mut().poll(cx) {
                *result = Some(fetched);
            }
        }
        if requests.iter().all(|it| it.1.is_some()) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    requests.into_iter().filter_map(|(_, result)| result).collect()
}

fn is_outage(error: &Error) -> bool {
    let is_lost = error.is_retryable() || error.kind() == ErrorKind::Closed;
    let is_final = error.is_missing() || error.code() == Some(ReplyCode::RESOURCE_LOCKED);
    is_lost && !is_final && !error.is_timeout()
}
