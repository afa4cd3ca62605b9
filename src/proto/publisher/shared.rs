//! The publisher that all queue and exchange handles share.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::backlog::Submitted;
use super::destinations::{Destination, Destinations};
use super::pool::{Asked, Pool, PublishChannel};
use super::refusals::{Halving, RefusalGuard};
use super::slots::{Abandon, Publish, PublishId, Slots};
use super::unconfirmed::Sent;
use crate::config::Options;
use crate::error::{Error, Result};
use crate::proto::channel::{Blame, Conditions, Confirm, Incoming, Loss, Scope, Writer};
use crate::proto::entity::EntityKind;
use crate::proto::timer::{Timer, earliest};
use crate::wire::method::BasicPublish;
use crate::wire::{Frame, Message, Outbox};

/// A message that is alone in flight at a crash of the broker is blamed after so many earlier ones.
const CRASHES: u32 = 2;

/// How long the broker may be silent while a channel has spent its credit. On a slow link, each
/// [`SLOWEST_LINK`] bytes of the largest message in flight add a second.
const SILENCE: Duration = Duration::from_secs(2);
const SLOWEST_LINK: usize = 256 << 10;

pub struct Publisher {
    pub slots: Slots,
    destinations: Destinations,
    pool: Pool,
    guard: RefusalGuard,
    /// For losses that several destinations had a part in.
    halving: Halving,
    in_flight: usize,
    resends: bool,
    last_answer: Instant,
    /// For the pool's deadlines.
    timer: Timer,
}

impl Publisher {
    pub fn new(options: &Options, now: Instant) -> Self {
        Self {
            slots: Slots::new(options),
            destinations: Destinations::default(),
            pool: Pool::default(),
            guard: RefusalGuard::default(),
            halving: Halving::default(),
            in_flight: 0,
            resends: options.resend,
            last_answer: now,
            timer: Timer::default(),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        earliest([self.slots.timer.next(), self.timer.next()])
    }

    #[inline]
    pub fn submit(&mut self, route: BasicPublish<'_>, message: Message) -> Submitted {
        let index = self.destinations.of(&route);
        self.destinations.list(index).backlog.submit(index, route, message, &mut self.slots)
    }

    pub fn abandon(&mut self, id: PublishId, how: Abandon) {
        if let Some(destination) = self.slots.abandon(id, how) {
            self.destinations[destination].backlog.withdraw(id, &mut self.slots);
        }
    }

    /// Takes a frame for the channel at `place` in the pool, and returns whether that has closed.
    pub fn receive(
        &mut self,
        place: usize,
        frame: Frame<Bytes>,
        urgent: &mut Outbox,
        now: Instant,
    ) -> Result<bool> {
        let PublishChannel { channel, unconfirmed, .. } = &mut self.pool.0[place];
        match channel.receive(frame, urgent)? {
            Some(Incoming::Confirm(confirm)) => self.confirm(place, confirm, now),
            Some(Incoming::Returned(content)) => {
                _ = unconfirmed.returned(&content, &mut self.slots)
            }
            Some(Incoming::Reply(Asked::Fence(sequence), _)) => unconfirmed.fenced(sequence),
            Some(Incoming::Refused(loss)) => self.lose(place..place + 1, &loss),
            _ => {}
        }
        Ok(self.pool.0[place].channel.is_closed())
    }

    fn confirm(&mut self, place: usize, confirm: Confirm, now: Instant) {
        let channel = &mut self.pool.0[place];
        channel.note_confirm(confirm, now);
        self.last_answer = now;
        while let Some((id, result)) = channel.unconfirmed.answer(confirm, &mut self.slots) {
            let publish = self.slots.get(id);
            let destination = &mut self.destinations[publish.destination];
            if destination.is_on_trial {
                destination.is_proven = true;
                self.guard.note_accepted(&publish.message);
            }
            destination.halving.note_answer();
            self.halving.note_answer();
            self.in_flight -= 1;
            destination.backlog.finish(id, result, &mut self.slots);
        }
    }

    /// Acts on the time and, with a `writer`, writes what can go now, except to the destinations
    /// that `is_held` names. Returns whether more is ready than fitted.
    pub fn advance(
        &mut self,
        conditions: &Conditions,
        mut writer: Option<&mut Writer<'_>>,
        mut is_held: impl FnMut(EntityKind, &[u8]) -> bool,
    ) -> bool {
        let now = conditions.now;
        if self.slots.timer.fires(now) {
            self.fail_overdue(conditions);
        }
        self.timer.fires(now);
        self.advance_halving(now);
        writer.take_if(|_| conditions.alarm.is_some());
        if let Some(writer) = &mut writer {
            self.close_spent(writer, now);
        }
        let mut destinations = std::mem::take(&mut self.destinations);
        destinations.take_turns(|destination| {
            destination.backlog.date(now, &mut self.slots);
            destination.backlog.admit(&mut self.slots);
            let Some(writer) = writer.as_mut().filter(|writer| !writer.is_full()) else {
                return false;
            };
            !is_held(destination.kind, &destination.name)
                && self.write(destination, writer, conditions)
        });
        self.destinations = destinations;
        self.advance_halving(now);
        if self.pool.0.iter().any(|it| it.unconfirmed.has_spent_its_credit()) {
            self.timer.wake_at(now + SILENCE / 4);
        }
        writer.is_some_and(|writer| writer.is_full())
    }

    fn advance_halving(&mut self, now: Instant) {
        let again_at = self.halving.advance(self.slots.load.messages, self.in_flight, now);
        again_at.into_iter().for_each(|time| self.timer.wake_at(time));
    }

    /// Returns whether anything was written.
    #[inline]
    fn write(
        &mut self,
        destination: &mut Destination,
        writer: &mut Writer<'_>,
        Conditions { now, frame_limit, .. }: &Conditions,
    ) -> bool {
        let Destination { backlog, channel: place, is_proven, is_on_trial, halving, .. } =
            destination;
        let before = backlog.in_flight();
        while let Some(id) = backlog.next()
            && !writer.is_full()
            && halving.allows(backlog.in_flight())
            && self.halving.allows(self.in_flight)
        {
            let is_trusted = *is_proven && self.guard.trusts(&self.slots.get(id).message);
            if backlog.in_flight() == 0 {
                let Some(picked) = self.pool.pick(*place, !is_trusted, writer, *now) else { break };
                (*place, *is_on_trial) = (picked, !is_trusted);
            } else if !is_trusted || *is_on_trial || !self.pool.0[*place].takes_more(*now) {
                break;
            }
            let PublishChannel { channel, unconfirmed, has_timed_out, .. } =
                &mut self.pool.0[*place];
            self.in_flight -= unconfirmed.len();
            let channel = (channel, Asked::Fence as fn(_) -> _);
            unconfirmed.write(backlog, &mut self.slots, channel, writer.out, *frame_limit);
            self.in_flight += unconfirmed.len();
            *has_timed_out = false;
        }
        backlog.in_flight() > before
    }

    fn fail_overdue(&mut self, conditions: &Conditions) {
        let (cause, now) = (conditions.timed_out(self.slots.timeout()), conditions.now);
        for channel in &mut self.pool.0 {
            channel.has_timed_out = channel.unconfirmed.fail_overdue(&cause, now, &mut self.slots);
        }
        self.destinations.take_turns(|destination| {
            destination.backlog.fail_overdue(&cause, now, &mut self.slots);
            false
        });
    }

    fn close_spent(&mut self, writer: &mut Writer<'_>, now: Instant) {
        for place in 0..self.pool.0.len() {
            let channel = &mut self.pool.0[place];
            if !channel.channel.is_usable() {
                continue;
            }
            match channel.is_spent(place, writer.numbers.is_wanted(), now) {
                Ok(()) => {
                    channel.channel.close(writer.out);
                    let loss = Loss::blameless(Scope::Channel, Error::channel_closed());
                    self.lose(place..place + 1, &loss);
                }
                Err(deadline) => deadline.into_iter().for_each(|it| self.timer.wake_at(it)),
            }
        }
    }

    /// Whether a queue that has gone silent seems to have made the broker stop reading the socket,
    /// while other work waits for it. `waiting_since` tells of the work that is not the publisher's.
    pub fn keeps_the_socket(
        &self,
        conditions: &Conditions,
        waiting_since: impl FnOnce() -> Option<Instant>,
    ) -> bool {
        let is_spent = |place: usize| self.pool.0[place].unconfirmed.has_spent_its_credit();
        let silence = conditions.now - self.last_answer;
        if silence < SILENCE || conditions.alarm.is_some() || !(0..self.pool.0.len()).any(is_spent)
        {
            return false;
        }
        let in_flight = self.pool.0.iter().flat_map(|it| it.unconfirmed.ids());
        let largest = in_flight.map(|id| self.slots.get(id).message.size()).max().unwrap_or(0);
        let patience = SILENCE + Duration::from_secs((largest / SLOWEST_LINK) as u64);
        let others = self.slots.waiting_since_but(|index| {
            let destination = &self.destinations[index];
            destination.backlog.in_flight() > 0 && is_spent(destination.channel)
        });
        let waited = earliest([others, waiting_since()]).map(|since| conditions.now - since);
        waited.is_some_and(|waited| waited.min(silence) >= patience)
    }

    pub fn disconnected(&mut self, loss: &Loss) {
        self.pool.0.iter_mut().for_each(|it| it.channel.disconnect());
        self.lose(0..self.pool.0.len(), loss);
    }

    /// Fails everything, since there will be no other connection.
    pub fn end(&mut self, cause: &Error) {
        self.disconnected(&Loss::blameless(Scope::Connection, cause.clone()));
        self.destinations.take_turns(|destination| {
            destination.backlog.fail_all(cause, &mut self.slots);
            false
        });
    }

    /// The channels at `places` have ended. Fails the messages that caused that, if they are known,
    /// and puts the others back in line, in order and ahead of newer ones.
    fn lose(&mut self, places: std::ops::Range<usize>, loss: &Loss) {
        let mut lost = Vec::new();
        for channel in &mut self.pool.0[places] {
            lost.extend(channel.unconfirmed.take(&mut self.slots));
            channel.note_ended();
        }
        self.in_flight -= lost.len();
        let discarded_from = self.blame(&lost, loss);
        for (position, Sent { id, .. }) in lost.into_iter().enumerate().rev() {
            let is_discarded = position >= discarded_from;
            let publish = self.slots.get_mut(id);
            publish.may_have_arrived |= !is_discarded;
            let backlog = &mut self.destinations.list(publish.destination).backlog;
            match self.slots.is_open(id) && (self.resends || is_discarded) {
                true => backlog.push_front(id, &mut self.slots),
                false => backlog.give_up(id, &loss.error, &mut self.slots),
            }
        }
    }

    /// Returns the position in `lost` from which the broker is sure to have discarded them.
    fn blame(&mut self, lost: &[Sent], loss: &Loss) -> usize {
        let blame = loss.blames(BasicPublish::ID);
        if blame == Blame::None || lost.is_empty() {
            return lost.len();
        }
        let refusal = loss.refusal("message");
        let is_refused = |publish: &Publish| refusal.refuses(publish.route(), &publish.message);
        let fits = |position: &usize| is_refused(self.slots.get(lost[*position].id));
        let fitting: Vec<_> =
            (0..lost.len()).filter(|_| loss.scope == Scope::Channel).filter(fits).collect();
        if let (Some(&first), Some(&last)) = (fitting.first(), fitting.last()) {
            // What was submitted before the broker gave its reason would fare no better.
            let is_doomed = |it: &Publish| it.ticket < lost[first].horizon && is_refused(it);
            let destination = &mut self.destinations[self.slots.get(lost[first].id).destination];
            destination.backlog.refuse(is_doomed, &refusal, &mut self.slots);
            destination.is_proven = false;
            // Of several, the first may have arrived before the reason came about.
            if self.resends || first == last {
                for id in fitting.iter().map(|position| lost[*position].id) {
                    if is_doomed(self.slots.get(id)) {
                        self.slots.conclude(id, Err(refusal.clone()));
                    }
                }
            }
            return last + 1;
        }
        let destination_of = |sent: &Sent| self.slots.get(sent.id).destination;
        let first = destination_of(&lost[0]);
        let is_one =
            loss.scope == Scope::Channel && lost.iter().all(|it| destination_of(it) == first);
        let halving =
            if is_one { &mut self.destinations[first].halving } else { &mut self.halving };
        if lost.len() == 1 && (blame == Blame::Named || halving.losses >= CRASHES) {
            self.slots.conclude(lost[0].id, Err(refusal));
            *halving = Halving::default();
        } else {
            halving.note_loss(lost.len());
        }
        lost.len()
    }
}
