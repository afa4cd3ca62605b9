//! One lane's publishes, from the wait for room to the confirm.
//!
//! A message stays here, whole, until the broker has answered. It is encoded when its turn comes,
//! so a first send and a resend are the same thing, and until then it can be withdrawn.

mod confirms;
mod failures;
mod renewal;
mod slot;

use std::collections::VecDeque;
use std::task::{Poll, Waker};

use bytes::{Buf, BytesMut};

use self::renewal::Renewal;
use self::slot::{Claim, Publish, Slot, Stage};
use super::context::{Context, remember};
use super::later;
use super::slab::Slab;
use super::vetting::{Fingerprint, Vetting};
use crate::error::Result;
use crate::wire::method::BasicPublish;
use crate::wire::{Encode, Message, Outbox};

/// No more is staged for one write, so that acks and requests never wait behind much.
pub const BATCH_BYTES: usize = 512 << 10;

/// A message that was in flight for this many refusals goes alone from then on.
const STRIKES: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublishId(usize);

/// A place in the order in which a lane's publishes were made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Clone, Copy, Debug)]
pub struct Submitted {
    pub id: PublishId,
    /// False if the publisher has to wait for room.
    pub admitted: bool,
}

/// What becomes of a message whose publisher stops waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abandon {
    /// It is not written, or not written again.
    Withdraw,
    /// It goes on, and `close` reports a failure.
    Detach,
}

#[derive(Default)]
pub struct Publishes {
    slots: Slab<Slot>,
    next_ticket: Ticket,
    /// The method buffers of retired messages, so that a new one needs no allocation.
    spare_methods: Vec<BytesMut>,
    /// Not written on this channel, in ticket order. Only the first `admitted` have room.
    unsent: VecDeque<PublishId>,
    admitted: usize,
    /// Written and unanswered, with their sequence numbers, in order.
    sent: VecDeque<(u64, PublishId)>,
    /// The size of the admitted and the sent.
    bytes: usize,
    /// The number of the last publish on this channel, once it is in confirm mode.
    sequence: Option<u64>,
    /// Returns come in order, so the search for the next starts after this one.
    last_returned: u64,
    /// The message that nothing may follow until it is answered.
    alone: Option<PublishId>,
    /// Whether, at the last sweep, half of the room was held by messages that had timed out.
    is_clogged: bool,
    renewal: Renewal,
    /// Absent on a plain channel, which does as it is told.
    vetting: Option<Vetting>,
}

impl Publishes {
    pub fn vetted() -> Self {
        Self { vetting: Some(Vetting::default()), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.unsent.is_empty() && self.sent.is_empty()
    }

    /// Whether any result is still open. A message that has timed out may linger unanswered.
    pub fn is_pending(&self) -> bool {
        !self.unsent.is_empty() || self.awaits_confirms()
    }

    /// A queue that has stopped answering would in the end keep out the messages for all others,
    /// and only a new channel frees their room. So also when a [`Renewal`] has drained this one.
    pub fn needs_a_new_channel(&self, cx: &Context) -> bool {
        let is_full = self.admitted < self.unsent.len();
        let is_drained = self.renewal.is_draining() && !self.awaits_confirms();
        (self.is_clogged && is_full && self.vetting.is_some() || is_drained) && cx.blocked.is_none()
    }

    pub fn next_ticket(&self) -> Ticket {
        self.next_ticket
    }

    pub fn oldest_unsent(&self) -> Option<Ticket> {
        self.unsent.front().map(|id| self.slots[id.0].ticket)
    }

    pub fn is_confirming(&self) -> bool {
        self.sequence.is_some()
    }

    /// `confirm.select` has been written.
    pub fn start_confirming(&mut self) {
        self.sequence.get_or_insert(0);
    }

    #[inline]
    pub fn submit(
        &mut self,
        route: BasicPublish<'_>,
        message: Message,
        cx: &mut Context,
    ) -> Submitted {
        let mut method = self.spare_methods.pop().unwrap_or_default();
        method.clear();
        route.encode(&mut method);
        let fingerprint = Fingerprint::of(route.exchange, &message);
        let publish = Publish::new(method, message, fingerprint);
        let id = PublishId(self.slots.insert(Slot::new(self.next_ticket, publish)));
        self.next_ticket.0 += 1;
        self.unsent.push_back(id);
        self.admit(cx);
        Submitted { id, admitted: self.admitted == self.unsent.len() }
    }

    /// Gives room in order of arrival. A message larger than the limit gets it when alone.
    #[inline]
    fn admit(&mut self, cx: &mut Context) {
        while let Some(id) = self.unsent.get(self.admitted) {
            let slot = &mut self.slots[id.0];
            let count = self.admitted + self.sent.len();
            let bytes = self.bytes + slot.publish().message.size();
            let fits =
                count < cx.options.max_pending_messages && bytes <= cx.options.max_pending_bytes;
            if count > 0 && !fits {
                break;
            }
            (self.admitted, self.bytes) = (self.admitted + 1, bytes);
            slot.stage = Stage::Admitted;
            if let Claim::Awaited(waker) = &mut slot.claim {
                cx.wakeups.add(waker);
            }
        }
    }

    /// Ready once the message has room. An error is its final result.
    pub fn poll_admitted(&mut self, id: PublishId, waker: &Waker) -> Poll<Result<()>> {
        match self.slots[id.0].stage {
            Stage::WaitingForRoom => self.poll_result(id, waker),
            Stage::Admitted | Stage::Sent => Poll::Ready(Ok(())),
        }
    }

    /// Once this is ready, `id` must not be used again.
    #[inline]
    pub fn poll_result(&mut self, id: PublishId, waker: &Waker) -> Poll<Result<()>> {
        if let Claim::Awaited(slot) = &mut self.slots[id.0].claim {
            remember(slot, waker);
            return Poll::Pending;
        }
        Poll::Ready(self.close_claim(id).unwrap_or(Ok(())))
    }

    /// After this, `id` must not be used again.
    pub fn abandon(&mut self, id: PublishId, how: Abandon, cx: &mut Context) {
        let slot = &mut self.slots[id.0];
        let detach = how == Abandon::Detach && slot.stage != Stage::WaitingForRoom;
        if detach && slot.is_open() {
            return slot.claim = Claim::Detached;
        }
        if slot.is_open() && slot.stage != Stage::Sent {
            let ticket = slot.ticket;
            let position = self.unsent.partition_point(|other| self.slots[other.0].ticket < ticket);
            self.unsent.remove(position);
            self.retire(id);
            self.admit(cx);
        }
        if let (Some(Err(error)), true) = (self.close_claim(id), detach) {
            cx.losses.publish(&error);
        }
    }

    /// Starts the clock of new messages, which spares each publisher a clock read.
    pub fn date(&mut self, cx: &mut Context) {
        let deadline = later(cx.now, cx.options.publish_timeout);
        for id in self.unsent.iter().rev() {
            match &mut self.slots[id.0].publish_mut().deadline {
                Some(_) => break,
                undated => *undated = Some(deadline),
            }
            cx.timer.wake_at(deadline);
        }
    }

    /// Writes the messages with tickets below `until`, as far as they may go now.
    pub fn stage(
        &mut self,
        channel: u16,
        until: Option<Ticket>,
        out: &mut Outbox,
        cx: &mut Context,
    ) {
        if self.admitted > 0 && self.renewal.holds_messages(cx) {
            return;
        }
        while self.admitted > 0 && out.remaining() < BATCH_BYTES && cx.blocked.is_none() {
            let id = self.unsent[0];
            if until.is_some_and(|until| self.slots[id.0].ticket >= until) || !self.may_send(id) {
                break;
            }
            self.unsent.pop_front();
            let slot = &mut self.slots[id.0];
            let publish = slot.publish_mut();
            // The limit may have shrunk since the message was submitted.
            if let Err(error) = publish.message.check(cx.frame_limit) {
                self.finish(id, Err(error), cx);
                continue;
            }
            out.encoded_method(channel, &publish.method);
            out.content(channel, &publish.message, cx.frame_limit);
            match std::mem::replace(&mut publish.was_written, true) {
                false => cx.counters.published += 1,
                true => cx.counters.resent += 1,
            }
            let Some(sequence) = &mut self.sequence else {
                self.finish(id, Ok(()), cx);
                continue;
            };
            *sequence += 1;
            slot.stage = Stage::Sent;
            self.admitted -= 1;
            self.sent.push_back((*sequence, id));
        }
    }

    #[inline]
    fn may_send(&mut self, id: PublishId) -> bool {
        if self.alone.is_some_and(|alone| self.slots[alone.0].is_open()) {
            return false;
        }
        let Publish { message, fingerprint, strikes, .. } = self.slots[id.0].publish();
        let doubtful = |vetting: &mut Vetting| {
            *strikes >= STRIKES || !vetting.is_proven(*fingerprint, message)
        };
        // The broker strips BCC, so the return of such a message could pass for a neighbour's.
        let goes_alone = message.has_bcc() || self.vetting.as_mut().is_some_and(doubtful);
        if goes_alone && self.awaits_confirms() {
            return false;
        }
        self.alone = goes_alone.then_some(id);
        true
    }

    fn awaits_confirms(&self) -> bool {
        self.sent.iter().any(|(_, id)| self.slots[id.0].is_open())
    }

    /// Ends a message that is in neither list any more.
    #[inline]
    fn finish(&mut self, id: PublishId, result: Result<()>, cx: &mut Context) {
        self.slots[id.0].conclude(result, cx);
        self.retire(id);
        self.admit(cx);
    }

    /// Lets go of a message and its room.
    #[inline]
    fn retire(&mut self, id: PublishId) {
        let slot = &mut self.slots[id.0];
        if slot.stage != Stage::WaitingForRoom {
            self.bytes -= slot.publish().message.size();
        }
        self.admitted -= usize::from(slot.stage == Stage::Admitted);
        self.alone.take_if(|alone| *alone == id);
        self.spare_methods.extend(slot.publish.take().map(|publish| publish.method));
        if matches!(slot.claim, Claim::Closed) {
            self.slots.remove(id.0);
        }
    }

    /// Lets go of the publisher's side of a slot, and returns the result if there was one.
    #[inline]
    fn close_claim(&mut self, id: PublishId) -> Option<Result<()>> {
        let slot = &mut self.slots[id.0];
        let claim = std::mem::replace(&mut slot.claim, Claim::Closed);
        if slot.publish.is_none() {
            self.slots.remove(id.0);
        }
        match claim {
            Claim::Ready(result) => Some(result),
            _ => None,
        }
    }
}
