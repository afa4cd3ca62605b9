//! The messages for one destination that are still to be written, and its share of the room.

use std::collections::VecDeque;
use std::time::Instant;

use super::slots::{Load, Publish, PublishId, Slots, Stage, Ticket};
use crate::error::{Error, Result};
use crate::proto::timer::later;
use crate::wire::Message;
use crate::wire::method::BasicPublish;

#[derive(Clone, Copy, Debug)]
pub struct Submitted {
    pub id: PublishId,
    /// False if the caller has to wait for room.
    pub admitted: bool,
}

#[derive(Default)]
pub struct Backlog {
    /// In ticket order. Only the first `admitted` have room.
    unsent: VecDeque<PublishId>,
    admitted: usize,
    /// The admitted and the sent.
    load: Load,
}

impl Backlog {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.unsent.is_empty()
    }

    /// How many of its messages are written and not answered.
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.load.messages - self.admitted
    }

    pub fn oldest_ticket(&self, slots: &Slots) -> Option<Ticket> {
        self.unsent.front().map(|id| slots.get(*id).ticket)
    }

    /// The message to write next, if it has room.
    #[inline]
    pub fn next(&self) -> Option<PublishId> {
        (self.admitted > 0).then(|| self.unsent[0])
    }

    #[inline]
    pub fn submit(
        &mut self,
        destination: usize,
        route: BasicPublish<'_>,
        message: Message,
        slots: &mut Slots,
    ) -> Submitted {
        let id = slots.insert(destination, route, message);
        self.unsent.push_back(id);
        self.admit(slots);
        Submitted { id, admitted: self.admitted == self.unsent.len() }
    }

    /// Gives room in order of arrival.
    ///
    /// The room is there twice over, and a destination may take as much as it leaves free. So one
    /// alone gets it once, and however much those that are stuck hold, some is left for the others.
    /// A message that is too large for that gets room when its destination has no other.
    #[inline]
    pub fn admit(&mut self, slots: &mut Slots) {
        while let Some(&id) = self.unsent.get(self.admitted) {
            let size = slots.get(id).message.size();
            let fits = |own: usize, all: usize, more: usize, room: usize| match self.load.messages {
                0 => all == 0 || all / 2 < room,
                _ => (own + all).div_ceil(2) + more <= room,
            };
            let (own, all, room) = (self.load, slots.load, slots.room);
            if !fits(own.messages, all.messages, 1, room.messages)
                || !fits(own.bytes, all.bytes, size, room.bytes)
            {
                break;
            }
            self.admitted += 1;
            for load in [&mut self.load, &mut slots.load] {
                (load.messages, load.bytes) = (load.messages + 1, load.bytes + size);
            }
            slots.note_admitted(id);
        }
    }

    /// Starts the clock of new messages, which spares each caller a clock read.
    pub fn date(&self, now: Instant, slots: &mut Slots) {
        let deadline = later(now, slots.timeout);
        for id in self.unsent.iter().rev() {
            match &mut slots.get_mut(*id).deadline {
                Some(_) => break,
                undated => *undated = Some(deadline),
            }
        }
        if !self.is_empty() {
            slots.timer.wake_at(deadline);
        }
    }

    /// The [next](Self::next) message is being written.
    #[inline]
    pub(super) fn pop(&mut self) {
        self.unsent.pop_front();
        self.admitted -= 1;
    }

    /// Puts a message that was written in line again, ahead of all others.
    pub(super) fn push_front(&mut self, id: PublishId, slots: &mut Slots) {
        slots.get_mut(id).stage = Stage::Admitted;
        self.unsent.push_front(id);
        self.admitted += 1;
    }

    pub fn withdraw(&mut self, id: PublishId, slots: &mut Slots) {
        let ticket = slots.get(id).ticket;
        let position = self.unsent.partition_point(|other| slots.get(*other).ticket < ticket);
        self.unsent.remove(position);
        self.retire(id, slots);
    }

    /// Fails the messages whose deadline has passed, and returns whether there were any.
    pub fn fail_overdue(&mut self, cause: &Error, now: Instant, slots: &mut Slots) -> bool {
        let before = self.unsent.len();
        while let Some(id) = self.unsent.pop_front_if(|id| slots.is_overdue(*id, now)) {
            self.give_up(id, cause, slots);
        }
        self.unsent.len() < before
    }

    pub fn fail_all(&mut self, cause: &Error, slots: &mut Slots) {
        while let Some(id) = self.unsent.pop_front() {
            self.give_up(id, cause, slots);
        }
    }

    /// Fails the messages that `is_refused` picks, with `error`.
    pub(super) fn refuse(
        &mut self,
        is_refused: impl Fn(&Publish) -> bool,
        error: &Error,
        slots: &mut Slots,
    ) {
        for id in std::mem::take(&mut self.unsent) {
            match is_refused(slots.get(id)) {
                true => self.finish(id, Err(error.clone()), slots),
                false => self.unsent.push_back(id),
            }
        }
    }

    /// Ends a message that is in no list any more, and will get no answer because of `cause`.
    pub fn give_up(&mut self, id: PublishId, cause: &Error, slots: &mut Slots) {
        self.finish(id, Err(slots.get(id).failure(cause)), slots);
    }

    /// Ends a message that is in no list any more.
    #[inline]
    pub fn finish(&mut self, id: PublishId, result: Result<()>, slots: &mut Slots) {
        slots.conclude(id, result);
        self.retire(id, slots);
    }

    #[inline]
    fn retire(&mut self, id: PublishId, slots: &mut Slots) {
        let Publish { stage, message, .. } = slots.get(id);
        let (stage, size) = (*stage, message.size());
        self.admitted -= usize::from(stage == Stage::Admitted);
        if stage != Stage::WaitingForRoom {
            for load in [&mut self.load, &mut slots.load] {
                (load.messages, load.bytes) = (load.messages - 1, load.bytes - size);
            }
        }
        slots.retire(id);
    }
}
