//! The publishes on one channel that the broker has yet to answer.
//!
//! A return comes before its message's ack, and cannot be told from that of a look-alike. So it is
//! paired with the oldest that fits, and charged to whichever of those from there on is acked first.
//! Look-alikes then never get more `Ok`s than the broker stored.

use std::collections::VecDeque;
use std::time::Instant;

use super::backlog::Backlog;
use super::returns::Return;
use super::slots::{PublishId, Slots, Stage, Ticket};
use crate::error::{Error, ErrorKind, Result};
use crate::proto::channel::{Channel, Confirm, Content};
use crate::proto::rabbitmq::{CREDIT_WHEN_BLOCKED, PENDING_BEFORE_BLOCKING};
use crate::wire::{FrameLimit, Outbox};

pub(super) struct Sent {
    pub id: PublishId,
    sequence: u64,
    /// The messages with earlier tickets had been submitted when this one was written.
    pub horizon: Ticket,
    returned: Option<Box<Return>>,
}

#[derive(Default)]
pub struct Unconfirmed {
    /// In order of their sequence numbers.
    sent: VecDeque<Sent>,
    /// The number of the last publish, once the channel is in confirm mode.
    sequence: Option<u64>,
    /// How many are paired with a return.
    returns: usize,
    /// No return is to come for the publishes up to this one, since returns come in order.
    routed: u64,
    last_had_bcc: bool,
}

impl Unconfirmed {
    /// `confirm.select` has been written.
    pub fn start_confirming(&mut self) {
        self.sequence.get_or_insert(0);
    }

    pub fn is_confirming(&self) -> bool {
        self.sequence.is_some()
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.sent.len()
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = PublishId> {
        self.sent.iter().map(|sent| sent.id)
    }

    /// Whether one more message could make the broker stop reading the socket, if the oldest were
    /// never answered.
    #[inline]
    pub(super) fn has_spent_its_credit(&self) -> bool {
        let blocking = self.sent.get(PENDING_BEFORE_BLOCKING - 1);
        blocking.is_some_and(|it| Some(it.sequence + CREDIT_WHEN_BLOCKED) <= self.sequence)
    }

    /// The sequence number from which [credit](Self::has_spent_its_credit) is counted.
    pub(super) fn blocking_sequence(&self) -> Option<u64> {
        self.sent.get(PENDING_BEFORE_BLOCKING - 1).map(|sent| sent.sequence)
    }

    /// Writes the backlog's next message. The reply to a `fence` must go to [`fenced`](Self::fenced).
    #[inline]
    pub fn write<A>(
        &mut self,
        backlog: &mut Backlog,
        slots: &mut Slots,
        (channel, fence): (&mut Channel<A>, fn(u64) -> A),
        out: &mut Outbox,
        limit: FrameLimit,
    ) {
        let Some(id) = backlog.next() else { return };
        backlog.pop();
        let horizon = slots.next_ticket();
        let publish = slots.get_mut(id);
        publish.stage = Stage::Sent;
        // The limit may have shrunk since the message was submitted.
        if let Err(error) = publish.message.check(limit) {
            return backlog.finish(id, Err(error), slots);
        }
        // The broker strips BCC, so the return of such a message could pass for a neighbour's. A
        // round trip between them shows on which side a return belongs.
        let has_bcc = publish.message.has_bcc();
        if (std::mem::replace(&mut self.last_had_bcc, has_bcc) || has_bcc)
            && let Some(last) = self.sent.back()
        {
            channel.round_trip(fence(last.sequence), out);
        }
        out.encoded_method(channel.number(), &publish.method);
        out.content(channel.number(), &publish.message, limit);
        match std::mem::replace(&mut publish.was_written, true) {
            false => slots.counters.published += 1,
            true => slots.counters.resent += 1,
        }
        let Some(sequence) = &mut self.sequence else { return backlog.finish(id, Ok(()), slots) };
        *sequence += 1;
        self.sent.push_back(Sent { id, sequence: *sequence, horizon, returned: None });
    }

    pub fn fenced(&mut self, sequence: u64) {
        self.routed = self.routed.max(sequence);
    }

    /// Returns whether a caller waits for the publish that seems to have come back.
    pub fn returned(&mut self, content: &Content, slots: &mut Slots) -> bool {
        slots.counters.returned += 1;
        let start = self.sent.partition_point(|sent| sent.sequence <= self.routed);
        let unpaired = (start..).zip(self.sent.range(start..)).filter(|it| it.1.returned.is_none());
        let publishes = unpaired.map(|(position, sent)| (position, slots.get(sent.id)));
        let Some((position, returned)) = Return::pair(content, publishes) else { return false };
        let sent = &mut self.sent[position];
        (self.routed, sent.returned) = (sent.sequence, Some(Box::new(returned)));
        self.returns += 1;
        slots.is_awaited(sent.id)
    }

    /// Takes out one of the publishes that `confirm` answers, with its result.
    #[inline]
    pub fn answer(
        &mut self,
        confirm: Confirm,
        slots: &mut Slots,
    ) -> Option<(PublishId, Result<()>)> {
        let Confirm { sequence, multiple, is_ack } = confirm;
        let (position, mut sent) = if multiple {
            // Zero stands for everything.
            (0, self.sent.pop_front_if(|sent| sent.sequence <= sequence || sequence == 0)?)
        } else {
            let position = self.sent.binary_search_by_key(&sequence, |sent| sent.sequence).ok()?;
            (position, self.sent.remove(position)?)
        };
        if self.returns > 0 {
            self.charge_return(position, &mut sent, is_ack, slots);
        }
        let result = match sent.returned {
            Some(returned) => Err(returned.error),
            None if is_ack => Ok(()),
            None => {
                let text = "the broker nacked the message: a queue is full or has failed";
                Err(Error::new(ErrorKind::Nacked, text))
            }
        };
        slots.counters.confirmed += u64::from(result.is_ok() && slots.is_open(sent.id));
        #[cfg(feature = "metrics")]
        slots.answered.extend(slots.get(sent.id).deadline);
        Some((sent.id, result))
    }

    /// Leaves `answered`, which stood at `position`, with a return if it may be its own.
    fn charge_return(&mut self, position: usize, answered: &mut Sent, is_ack: bool, slots: &Slots) {
        let publish = slots.get(answered.id);
        match &answered.returned {
            None if is_ack => {
                answered.returned = self.sent.range_mut(..position).rev().find_map(|older| {
                    older.returned.take_if(|it| it.could_be(slots.get(older.id), publish))
                });
            }
            // What is nacked was routed, so it was a later one that came back.
            Some(returned) if !is_ack => {
                let mut unpaired =
                    self.sent.range_mut(position..).filter(|it| it.returned.is_none());
                if let Some(next) = unpaired.find(|it| returned.could_be(publish, slots.get(it.id)))
                {
                    next.returned = answered.returned.take();
                }
            }
            _ => {}
        }
        self.returns -= usize::from(answered.returned.is_some());
    }

    /// Fails the messages whose deadline has passed, and returns whether all have. They stay in
    /// flight and keep their room, so that a late return finds its own message.
    pub fn fail_overdue(&self, cause: &Error, now: Instant, slots: &mut Slots) -> bool {
        let mut overdue = 0;
        for id in self.ids() {
            if slots.is_overdue(id, now) {
                overdue += 1;
                if slots.is_open(id) {
                    slots.conclude(id, Err(slots.get(id).failure(cause)));
                }
            }
        }
        overdue > 0 && overdue == self.sent.len()
    }

    /// The channel has ended. Messages that were returned get their result, and all are handed over.
    pub(super) fn take(&mut self, slots: &mut Slots) -> VecDeque<Sent> {
        let mut sent = std::mem::take(self).sent;
        for Sent { id, returned, .. } in &mut sent {
            returned.take().into_iter().for_each(|it| slots.conclude(*id, Err(it.error)));
        }
        sent
    }

    /// The same for a channel that has no successor. A message that was alone on it gets `refusal`.
    pub fn fail_all(
        &mut self,
        refusal: Option<Error>,
        cause: &Error,
        backlog: &mut Backlog,
        slots: &mut Slots,
    ) {
        let sent = self.take(slots);
        if let (Some(refusal), 1) = (refusal, sent.len()) {
            slots.conclude(sent[0].id, Err(refusal));
        }
        sent.into_iter().for_each(|sent| backlog.give_up(sent.id, cause, slots));
    }
}
