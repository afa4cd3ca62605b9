//! Taking messages off a queue: all that come, exactly so many, or until it is empty.
//!
//! A message that is fetched and put back counts toward a quorum queue's delivery limit, so with a
//! count the broker must send no more than that. It sends one more for each ack, so the last acks
//! are held until the consumer is cancelled.

mod doubts;
mod leftovers;

use std::future::pending;
use std::time::Duration;

use leveret::{Client, Consumer, Delivery, Endpoint, Queue, Status};
use tokio::time::timeout;

use crate::console;
use crate::failure::Result;
use crate::session::GRACE;
use doubts::Doubts;
use leftovers::Leftovers;

/// How long acks are held for a queue that has run dry.
const LULL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, clap::Args)]
pub struct Extent {
    /// End after exactly this many messages
    #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    /// End when the queue is empty
    #[arg(long)]
    pub drain: bool,
}

pub struct Intake {
    source: Source,
    round: Round,
    /// The round to go on with, once this one has ended.
    successor: Option<Round>,
    removed: u64,
    /// Deliveries that the caller has yet to ack.
    lent: u64,
    held: Vec<Delivery>,
    leftovers: Leftovers,
    doubts: Doubts,
}

pub struct Source {
    pub queue: Queue,
    endpoint: Endpoint,
    extent: Extent,
}

/// The life of one consumer.
struct Round {
    consumer: Consumer,
    prefetch: u16,
    reconnects_before: u64,
    interruptions: u64,
    has_ended: bool,
}

impl Extent {
    /// A signal is the normal end of a command that has no other.
    pub fn interrupted(self, done: u64) -> Result<()> {
        if self.count.is_none() && !self.drain || self.count.is_some_and(|count| done >= count) {
            return Ok(());
        }
        Err(format!("interrupted after {done} messages").into())
    }
}

impl Source {
    pub async fn open(client: &Client, endpoint: &Endpoint, extent: Extent) -> Result<Self> {
        let mut endpoint = endpoint.clone();
        // A mistyped name must not pass for an empty queue.
        endpoint.no_declare_queue |= extent.drain;
        Ok(Self { queue: endpoint.queue_on(client).await?, endpoint, extent })
    }

    pub async fn start(self) -> Result<Intake> {
        let round = self.subscribe(self.prefetch(0), 0).await?;
        let (successor, removed, lent, held, leftovers, doubts) = Default::default();
        Ok(Intake { source: self, round, successor, removed, lent, held, leftovers, doubts })
    }

    fn count(&self) -> u64 {
        self.extent.count.unwrap_or(u64::MAX)
    }

    fn prefetch(&self, removed: u64) -> u16 {
        self.endpoint.prefetch().min((self.count() - removed).try_into().unwrap_or(u16::MAX))
    }

    async fn subscribe(&self, prefetch: u16, priority: i32) -> Result<Round> {
        let mut options = self.endpoint.consume_options().prefetch(prefetch);
        if priority != 0 {
            options = options.priority(priority);
        }
        if self.extent.drain {
            options = options.until_empty();
        }
        let consumer = self.queue.consume_with(options).await?;
        let reconnects_before = self.queue.client().counters().reconnects;
        Ok(Round { consumer, prefetch, reconnects_before, interruptions: 0, has_ended: false })
    }
}

impl Intake {
    /// Adds deliveries to an empty `batch`, or returns false at the end. While any has yet to be
    /// acked, this is cancel-safe and does not end.
    pub async fn next(&mut self, batch: &mut Vec<Delivery>) -> Result<bool> {
        loop {
            let wanted = self.source.count() - self.removed - self.held.len() as u64 - self.lent;
            if wanted == 0 || self.round.has_ended {
                if self.lent > 0 {
                    return pending().await;
                }
                if !self.next_round().await? {
                    return Ok(false);
                }
                continue;
            }
            // A stream keeps its messages anyway, and another consumer would lose the place in it.
            let holds_any = self.held.last().is_some_and(|it| it.stream_offset().is_none());
            let only_holds = self.lent == 0 && holds_any && self.successor.is_none();
            let arrival = self.round.consumer.recv_many(batch, wanted.min(1 << 16) as usize);
            let arrived = if only_holds { timeout(LULL, arrival).await } else { Ok(arrival.await) };
            match arrived.ok().transpose()? {
                None => self.slow_down().await?,
                Some(0) => self.round.has_ended = true,
                Some(_) => break,
            }
        }
        batch.iter_mut().for_each(Delivery::restore_route);
        self.lent += batch.len() as u64;
        self.note_interruptions();
        self.removed -= self.doubts.count_returned(batch);
        Ok(true)
    }

    pub fn ack(&mut self, delivery: Delivery) {
        self.lent -= 1;
        let may_send_more = self.removed + u64::from(self.round.prefetch) < self.source.count();
        if may_send_more || self.is_private() {
            self.remove(delivery);
        } else {
            self.held.push(delivery);
        }
    }

    /// Takes back a delivery that has failed, or is behind one that has.
    pub fn leave(&mut self, delivery: Delivery) {
        self.leftovers.add(delivery);
    }

    /// Sends the last acks. Closing the client then puts back all other messages.
    pub async fn finish(mut self) -> Result<()> {
        let ended = timeout(GRACE, self.end_round()).await.unwrap_or(Ok(()));
        self.release_held();
        std::mem::take(&mut self.leftovers).save(&self.source.queue).await;
        ended?;
        if self.source.queue.client().status() == Status::Recovering && !self.is_private() {
            return Err("the connection is down, so the last messages may still be queued".into());
        }
        Ok(())
    }

    /// Changes to a prefetch of 1, which needs only the very last ack held. The new consumer starts
    /// first, or an auto-delete queue would go. Its low priority keeps the order meanwhile, but
    /// would starve it beside other consumers.
    async fn slow_down(&mut self) -> Result<()> {
        let is_alone = self.source.queue.info().await?.consumers <= 1;
        self.successor = Some(self.source.subscribe(1, -i32::from(is_alone)).await?);
        self.round.consumer.cancel();
        Ok(())
    }

    /// Returns false if there is no need for one.
    async fn next_round(&mut self) -> Result<bool> {
        self.end_round().await?;
        self.leftovers.hold();
        self.note_interruptions();
        self.release_held();
        let client = self.source.queue.client();
        // A loss puts messages back, so the queue may not be empty after all.
        let was_cut = client.counters().reconnects != self.round.reconnects_before
            || client.status() == Status::Recovering
            || self.round.interruptions > 0;
        let is_drained = self.source.extent.drain && self.round.has_ended && !was_cut;
        self.round = match self.successor.take() {
            _ if self.removed == self.source.count() => return Ok(false),
            Some(successor) => successor,
            None if is_drained => return Ok(false),
            None => self.source.subscribe(self.source.prefetch(self.removed), 0).await?,
        };
        Ok(true)
    }

    async fn end_round(&mut self) -> Result<()> {
        self.round.consumer.cancel();
        while let Some(surplus) = self.round.consumer.recv().await? {
            self.leftovers.add(surplus);
        }
        Ok(())
    }

    fn release_held(&mut self) {
        std::mem::take(&mut self.held).into_iter().for_each(|delivery| self.remove(delivery));
    }

    /// A stale delivery comes again and counts then, unless its queue went with the connection.
    fn remove(&mut self, delivery: Delivery) {
        let is_counted = self.source.extent.count.is_some() && !self.is_private();
        let fingerprint = is_counted.then(|| doubts::fingerprint(&delivery));
        if delivery.ack().is_ok() || self.is_private() {
            self.removed += 1;
            fingerprint.into_iter().for_each(|it| self.doubts.acked(it, self.round.prefetch));
        }
    }

    fn note_interruptions(&mut self) {
        let interruptions = self.round.consumer.interruptions();
        if std::mem::replace(&mut self.round.interruptions, interruptions) != interruptions {
            self.doubts.interrupted();
            console::say(match self.is_private() {
                true => "messages that were published during the outage are missed",
                false => "messages from just before the outage may come twice",
            });
        }
    }

    fn is_private(&self) -> bool {
        self.source.endpoint.subscribe_mode
    }
}
