//! The deliveries of one channel that the broker still counts as unacknowledged.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::{Duration, Instant};

use super::context::Context;
use super::cursor::{Evidence, Place};
use super::subscription::SubscriptionId;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::Outbox;
use crate::wire::method::{BasicAck, BasicNack, BasicReject};

/// The broker's channel passes this many settlements to a quorum queue, and keeps later ones back
/// until the queue has stored those. If it closes first, it forgets them. Only a cancel makes it
/// wait for the queue, so without one the close has to linger.
const BURST: usize = 32;
const LINGER: Duration = Duration::from_millis(250);

/// Names one delivery on one channel. Tags start again on each, so the tag alone is not enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    epoch: u64,
    tag: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    Ack,
    /// Back to the queue as a failure, which counts toward a delivery limit.
    Requeue,
    /// [`Requeue`](Self::Requeue), but not before this time.
    RequeueAt(Instant),
    /// Back to the queue unstarted, which from RabbitMQ 4.3 does not count.
    HandBack,
    /// To the dead-letter exchange, if there is one.
    Reject,
    /// Unacknowledged until this subscription, or else the channel, ends.
    Hold(Option<SubscriptionId>),
}

#[derive(Clone, Copy)]
struct Unsettled {
    tag: u64,
    place: Option<Place>,
    /// Settled out of order. Taking it out at once would move the entries around it.
    is_gap: bool,
}

#[derive(Default)]
pub struct Ledger {
    epoch: u64,
    last_tag: u64,
    /// Sorted by tag. The first is never a gap.
    unsettled: VecDeque<Unsettled>,
    gaps: usize,
    /// Settled here, but not yet written.
    acks: Vec<u64>,
    refusals: Vec<(u64, Settlement)>,
    paused: BinaryHeap<Reverse<(Instant, u64)>>,
    held: Vec<(SubscriptionId, u64)>,
    /// A rollback makes acked tags unsettled again, and a `multiple` ack would then cover them.
    pub in_transaction: bool,
    /// A stream cannot take a message back; it has to be read again from that offset.
    pub wants_rewind: bool,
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

impl Ledger {
    #[inline]
    pub fn record(&mut self, tag: u64, place: Option<Place>) -> Result<Receipt> {
        if tag <= self.last_tag {
            return Err(Error::protocol("delivery tags out of order"));
        }
        self.last_tag = tag;
        self.unsettled.push_back(Unsettled { tag, place, is_gap: false });
        Ok(Receipt { epoch: self.epoch, tag })
    }

    #[inline]
    pub fn is_current(&self, receipt: Receipt) -> bool {
        receipt.epoch == self.epoch
    }

    #[inline]
    pub fn settle(&mut self, receipt: Receipt, how: Settlement, cx: &mut Context) -> Result<()> {
        if !self.is_current(receipt) {
            let text =
                "the delivery is stale: its channel is gone, and the broker has taken it back";
            return Err(Error::new(ErrorKind::Stale, text));
        }
        match how {
            Settlement::Hold(holder) => {
                self.held.extend(holder.map(|holder| (holder, receipt.tag)))
            }
            Settlement::RequeueAt(time) => {
                self.paused.push(Reverse((time, receipt.tag)));
                cx.timer.wake_at(time);
            }
            _ => self.settle_now(receipt.tag, how),
        }
        Ok(())
    }

    #[inline]
    fn settle_now(&mut self, tag: u64, how: Settlement) {
        let position = match self.unsettled.front() {
            Some(oldest) if oldest.tag == tag => Ok(0),
            _ => self.unsettled.binary_search_by_key(&tag, |unsettled| unsettled.tag),
        };
        let Ok(position) = position else { return };
        // A stream skips a refused message, and up to RabbitMQ 3.12 closes the connection. A rewind
        // also suits a queue that proves to be none, which takes its messages back with the channel.
        match (how, self.unsettled[position].place.map(|place| place.evidence)) {
            (Settlement::Ack, _) => self.acks.push(tag),
            (_, None) | (Settlement::Reject, Some(Evidence::Assumed)) => {
                self.refusals.push((tag, how));
            }
            (Settlement::Reject, Some(_)) => self.acks.push(tag),
            (_, Some(_)) => return self.wants_rewind = true,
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

    /// Hands back what `holder` has held.
    pub fn release(&mut self, holder: SubscriptionId) {
        let released: Vec<_> = self.held.extract_if(.., |(by, _)| *by == holder).collect();
        released.into_iter().for_each(|(_, tag)| self.settle_now(tag, Settlement::HandBack));
    }

    pub fn sweep(&mut self, cx: &mut Context) {
        while let Some(&Reverse((time, tag))) = self.paused.peek()
            && cx.timer.is_due(time, cx.now)
        {
            self.paused.pop();
            self.settle_now(tag, Settlement::Requeue);
        }
    }

    /// Writes what was settled. Acks below the oldest unsettled tag merge into one, which names a
    /// tag that is itself among them: the broker refuses a `multiple` ack of a settled tag.
    pub fn stage(&mut self, channel: u16, out: &mut Outbox, now: Instant) {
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
            let earlier = self.burst.filter(|burst| now < burst.over_at);
            frames += earlier.map_or(0, |burst| burst.frames);
            let is_at_risk = is_final && frames > BURST || earlier.is_some_and(|it| it.is_at_risk);
            self.burst = Some(Burst { frames, over_at: now + LINGER, is_at_risk });
        }
    }

    /// A cancel has been written behind the settlements so far.
    pub fn end_burst(&mut self) {
        self.burst = None;
    }

    /// Whether the channel can close without undoing a settlement. If not, it is woken when it can.
    pub fn has_lingered(&self, cx: &mut Context) -> bool {
        self.burst.is_none_or(|burst| !burst.is_at_risk || cx.timer.is_due(burst.over_at, cx.now))
    }

    pub fn is_empty(&self) -> bool {
        self.unsettled.is_empty()
    }

    pub fn was_used(&self) -> bool {
        self.last_tag > 0
    }

    pub fn unwritten_acks(&self) -> usize {
        self.acks.len()
    }

    /// `None` if the messages with offsets have proved not to be in a stream.
    pub fn reconsider_places(&mut self, evidence: Option<Evidence>) {
        for Unsettled { place, .. } in &mut self.unsettled {
            *place = place.zip(evidence).map(|(place, evidence)| Place { evidence, ..place });
        }
    }

    /// The offset of the oldest unsettled message, if this channel reads a stream.
    pub fn oldest_offset(&self) -> Option<u64> {
        Some(self.unsettled.front()?.place?.offset)
    }

    /// Makes every receipt stale, as the broker has taken the messages back.
    pub fn forget_all(&mut self) {
        *self =
            Self { epoch: self.epoch + 1, in_transaction: self.in_transaction, ..Self::default() };
    }
}
