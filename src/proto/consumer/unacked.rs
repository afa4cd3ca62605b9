//! The deliveries of one channel that the broker still counts as unacknowledged.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::proto::channel::{Content, Delivered};
use crate::proto::rabbitmq::{SETTLEMENTS_PASSED_ON, charges};
use crate::proto::timer::earliest;
use crate::wire::Outbox;
use crate::wire::method::{BasicAck, BasicNack, BasicReject};

/// Only a cancel makes the broker's channel wait until a quorum queue has stored its settlements.
/// Without one, the close has to linger after a burst of them.
const LINGER: Duration = Duration::from_millis(250);

/// A message that a quorum queue has charged this often is worn: it is spared any further charge
/// that the user has not asked for, so that it survives a delivery limit as low as 5.
const WORN: u64 = 2;

/// One of a plain channel's consumers. Any other channel has only the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConsumerId(pub(in crate::proto) u32);

/// Names one delivery on one channel. Tags start again on each, so the tag alone is not enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    epoch: u32,
    pub(in crate::proto) tag: u64,
    /// `None` after a `get`.
    pub(in crate::proto) consumer: Option<ConsumerId>,
}

#[derive(Debug)]
pub struct Arrival {
    pub content: Content,
    /// `None` if the broker expects no settlement.
    pub receipt: Option<Receipt>,
    pub redelivered: bool,
    /// How often it was dropped and delivered again without going back to the broker.
    pub drops: u16,
}

impl Arrival {
    /// How often a quorum queue has charged it to its delivery limit.
    #[inline]
    pub(super) fn charges(&self) -> u64 {
        // On a first delivery, the header can only be left over from another queue.
        if self.redelivered { charges(&self.content.properties) } else { 0 }
    }

    pub(super) fn is_worn(&self) -> bool {
        self.charges() >= WORN
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    Ack,
    /// Back to the queue as a failure, which counts toward a delivery limit.
    Requeue,
    /// Dropped: to be delivered again, but not before this time.
    RequeueAt(Instant),
    /// Back to the queue unstarted, which from RabbitMQ 4.3 does not count.
    HandBack,
    /// To the dead-letter exchange, if there is one.
    Reject,
    /// Unacknowledged until its consumer, or else the channel, ends.
    Hold,
}

#[derive(Clone, Copy)]
struct Unsettled {
    tag: u64,
    /// Settled out of order. Taking it out at once would move the entries around it.
    is_gap: bool,
}

#[derive(Default)]
pub struct Unacked {
    epoch: u32,
    last_tag: u64,
    /// Sorted by tag. The first is never a gap.
    unsettled: VecDeque<Unsettled>,
    gaps: usize,
    /// Settled here, but not yet written.
    acks: Vec<u64>,
    refusals: Vec<(u64, Settlement)>,
    /// Dropped deliveries by when they are due and by tag, each with the message if it stays here.
    dropped: BTreeMap<(Instant, u64), (Receipt, Option<Arrival>)>,
    held: Vec<Receipt>,
    /// A rollback makes acked tags unsettled again, and a `multiple` ack would then cover them.
    pub in_transaction: bool,
    burst: Option<Burst>,
}

/// The settlements written since the last cancel or lull.
#[derive(Clone, Copy)]
struct Burst {
    frames: usize,
    over_at: Instant,
    /// Whether any that was kept back is one that the close would undo.
    is_at_risk: bool,
}

impl Unacked {
    #[inline(always)]
    pub fn record(
        &mut self,
        delivered: Delivered,
        consumer: Option<ConsumerId>,
    ) -> Result<Arrival> {
        let Delivered { tag, redelivered, content } = delivered;
        if tag <= self.last_tag {
            return Err(Error::protocol("delivery tags out of order"));
        }
        self.last_tag = tag;
        self.unsettled.push_back(Unsettled { tag, is_gap: false });
        let receipt = Some(Receipt { epoch: self.epoch, tag, consumer });
        Ok(Arrival { content, receipt, redelivered, drops: 0 })
    }

    #[inline]
    pub fn is_current(&self, receipt: Receipt) -> bool {
        receipt.epoch == self.epoch
    }

    /// The receipt must be [current](Self::is_current).
    #[inline]
    pub fn settle(&mut self, receipt: Receipt, how: Settlement) {
        match how {
            Settlement::Hold => self.held.extend(receipt.consumer.map(|_| receipt)),
            Settlement::RequeueAt(time) => {
                _ = self.dropped.insert((time, receipt.tag), (receipt, None))
            }
            _ => self.settle_now(receipt.tag, how),
        }
    }

    /// Like [`Settlement::RequeueAt`], but a worn message stays here for [`due`](Self::due).
    pub fn keep_if_worn(&mut self, arrival: Arrival, time: Instant) {
        if let Some(receipt) = arrival.receipt {
            let drops = arrival.drops.saturating_add(1);
            let kept = arrival.is_worn().then(|| Arrival {
                content: arrival.content.detached(),
                drops,
                ..arrival
            });
            self.dropped.insert((time, receipt.tag), (receipt, kept));
        }
    }

    /// Takes out a dropped delivery whose pause is over, with the message if it was kept.
    #[inline]
    pub fn due(&mut self, now: Instant) -> Option<(Receipt, Option<Arrival>)> {
        self.dropped.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }

    pub fn held(&self) -> usize {
        self.held.len()
    }

    /// Takes out the deliveries that `consumer` has held.
    pub fn release(&mut self, consumer: ConsumerId) -> Vec<Receipt> {
        self.held.extract_if(.., |receipt| receipt.consumer == Some(consumer)).collect()
    }

    #[inline]
    fn settle_now(&mut self, tag: u64, how: Settlement) {
        let position = match self.unsettled.front() {
            Some(oldest) if oldest.tag == tag => Ok(0),
            _ => self.unsettled.binary_search_by_key(&tag, |unsettled| unsettled.tag),
        };
        let Ok(position) = position else { return };
        match how {
            Settlement::Ack => self.acks.push(tag),
            _ => self.refusals.push((tag, how)),
        }
        if position == 0 {
            self.unsettled.pop_front();
        } else {
            self.unsettled[position].is_gap = true;
            self.gaps += 1;
        }
        if self.gaps > 0 {
            self.close_gaps();
        }
    }

    fn close_gaps(&mut self) {
        while self.unsettled.pop_front_if(|oldest| oldest.is_gap).is_some() {
            self.gaps -= 1;
        }
        if self.gaps > self.unsettled.len() / 2 {
            self.unsettled.retain(|unsettled| !unsettled.is_gap);
            self.gaps = 0;
        }
    }

    /// Writes what was settled. Acks below the oldest unsettled tag merge into one, which names a
    /// tag that is itself among them: the broker refuses a `multiple` ack of a settled tag.
    pub fn stage(&mut self, channel: u16, out: &mut Outbox, now: Instant) {
        self.burst.take_if(|burst| burst.over_at <= now);
        let mut frames = self.refusals.len();
        let is_final =
            !self.acks.is_empty() || self.refusals.iter().any(|it| it.1 == Settlement::Reject);
        for (delivery_tag, how) in self.refusals.drain(..) {
            if how == Settlement::HandBack {
                out.method(channel, &BasicNack { delivery_tag, multiple: false, requeue: true });
            } else {
                let requeue = how == Settlement::Requeue;
                out.method(channel, &BasicReject { delivery_tag, requeue });
            }
        }
        let oldest = self.unsettled.front().map_or(u64::MAX, |unsettled| unsettled.tag);
        let merge_below = if self.in_transaction { 0 } else { oldest };
        if let Some(&delivery_tag) = self.acks.iter().filter(|tag| **tag < merge_below).max() {
            out.method(channel, &BasicAck { delivery_tag, multiple: true });
            frames += 1;
        }
        for delivery_tag in self.acks.drain(..).filter(|tag| *tag >= merge_below) {
            out.method(channel, &BasicAck { delivery_tag, multiple: false });
            frames += 1;
        }
        if frames > 0 {
            let earlier = self.burst;
            frames += earlier.map_or(0, |burst| burst.frames);
            let is_at_risk = is_final && frames > SETTLEMENTS_PASSED_ON
                || earlier.is_some_and(|it| it.is_at_risk);
            self.burst = Some(Burst { frames, over_at: now + LINGER, is_at_risk });
        }
    }

    /// A cancel has been written behind the settlements so far.
    pub fn end_burst(&mut self) {
        self.burst = None;
    }

    /// Until when a close could undo a settlement.
    pub fn lingers_until(&self) -> Option<Instant> {
        self.burst.filter(|burst| burst.is_at_risk).map(|burst| burst.over_at)
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let dropped = self.dropped.first_key_value().map(|((time, _), _)| *time);
        earliest([dropped, self.lingers_until().filter(|until| *until > now)])
    }

    pub fn len(&self) -> usize {
        self.unsettled.len() - self.gaps
    }

    /// Whether the delivery with this tag is settled, and that is not written yet.
    pub fn is_settling(&self, tag: u64) -> bool {
        self.acks.contains(&tag) || self.refusals.iter().any(|refusal| refusal.0 == tag)
    }

    pub fn was_used(&self) -> bool {
        self.last_tag > 0
    }

    pub fn unwritten_acks(&self) -> u64 {
        self.acks.len() as u64
    }

    /// Makes every receipt stale, as the broker has taken the messages back.
    pub fn forget_all(&mut self) {
        let (epoch, in_transaction) = (self.epoch.wrapping_add(1), self.in_transaction);
        *self = Self { epoch, in_transaction, ..Self::default() };
    }
}
