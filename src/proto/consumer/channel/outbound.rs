//! What a consumer sends the broker.

use std::mem;

use super::{Asked, ConsumeChannel, State};
use crate::error::Error;
use crate::proto::channel::Conditions;
use crate::proto::consumer::consume::Consume;
use crate::proto::consumer::prefetch::{Adjustment, Prefetch};
use crate::proto::rabbitmq::{QueueType, STREAM_OFFSET};
use crate::wire::Outbox;

impl ConsumeChannel {
    /// Writes what is due on a channel that is usable. `is_released` says that no handle is left.
    pub fn stage(&mut self, out: &mut Outbox, is_released: bool, conditions: &Conditions) {
        let now = conditions.now;
        if self.leaves_only_held_messages() {
            self.unacked.stage(self.channel.number(), out, now);
            // After a cancel, a consumer that stands by would get the next messages ahead of them.
            if self.unacked.lingers_until().is_none() {
                return self.close(Error::channel_closed(), out, conditions);
            }
        }
        // The broker never answers a consume whose cancel it reads first.
        let may_change = !self.awaits_consume();
        if may_change && self.guard.is_narrow() {
            self.adjust_prefetch(out, conditions);
        }
        self.unacked.stage(self.channel.number(), out, now);
        match self.state {
            _ if !may_change => {}
            State::Wanted => {
                self.state = State::Starting;
                self.subscribe(out, conditions);
            }
            State::Active
                if mem::take(&mut self.subscription.wants_renewal) && !self.awaits_consume() =>
            {
                self.subscribe(out, conditions);
            }
            State::Active => self.read_stream(out, conditions),
            State::Revoked => self.answer_revocation(out, conditions),
            State::Cancelling | State::Ended => self.cancel_subscription(out),
            _ => {}
        }
        if !self.channel.is_usable() || self.state == State::Cancelling {
            return;
        }
        for (flush, caller) in self.flushes.drain(..) {
            self.channel.round_trip(Asked::Flush(flush, self.lost_acks.mark(), caller), out);
        }
        let is_unwanted = is_released || self.is_closing && self.unacked.was_used();
        if is_unwanted && self.channel.asked().len() == 0 && self.unacked.lingers_until().is_none()
        {
            self.close(Error::channel_closed(), out, conditions);
        }
    }

    /// Whether the user has gone, having held some messages and settled all others.
    fn leaves_only_held_messages(&self) -> bool {
        let held = self.unacked.held();
        self.is_dropped && held > 0 && self.unacked.len() == held + self.inbox.len()
    }

    /// This goes ahead of the settlements, each of which would bring another message.
    fn adjust_prefetch(&mut self, out: &mut Outbox, conditions: &Conditions) {
        let is_asked = self.inbox.is_asked();
        match self.state {
            State::Cancelling => self.cancel_subscription(out),
            State::Active => match self.guard.adjust(is_asked, &self.unacked, conditions.now) {
                Some(Adjustment::Resubscribe) => self.subscribe(out, conditions),
                Some(Adjustment::Cancel) => {
                    self.cancel_subscription(out);
                    self.state = State::Unasked;
                }
                None => {}
            },
            _ => {}
        }
    }

    /// Starts a subscription in place of any that there is.
    fn subscribe(&mut self, out: &mut Outbox, conditions: &Conditions) {
        let is_trial = self.guard.prefetch == Prefetch::Trial && self.guard.limit() > 1;
        let prefetch = self.guard.subscribe(conditions.now);
        let offset =
            self.stream.as_mut().and_then(|it| it.offset(self.queue.generation(), conditions.now));
        if self.subscription.must_be_alone() {
            self.cancel_subscription(out);
        }
        let is_full = prefetch == self.guard.limit();
        match self.subscription.next(
            &self.queue.name(),
            is_full,
            is_trial,
            offset,
            conditions.frame_limit,
        ) {
            Ok((request, replaced)) => {
                self.channel.ask(&Consume::qos(prefetch), Asked::Other, out);
                self.channel.request(&request, Asked::Consume, out);
                // Only now, or an auto-delete queue would go, and a consumer that stands by step in.
                if let Some(replaced) = replaced {
                    self.channel.ask(&Consume::cancel(replaced.short()), Asked::Cancel(0), out);
                }
            }
            Err(error) => self.end(Err(error)),
        }
    }

    fn cancel_subscription(&mut self, out: &mut Outbox) {
        if let Some(tag) = self.subscription.end() {
            let written = self.lost_acks.mark().saturating_sub(self.unacked.unwritten_acks());
            self.channel.ask(&Consume::cancel(tag.short()), Asked::Cancel(written), out);
            self.unacked.end_burst();
        }
    }

    #[inline]
    fn read_stream(&mut self, out: &mut Outbox, conditions: &Conditions) {
        let Some(stream) = &mut self.stream else { return };
        if let Some(reason) = stream.reason_to_restart() {
            return self.close(reason, out, conditions);
        }
        // A lookup shares the channel, so it needs no number and ends with it.
        if let Some((lookup, offset)) = stream.look_up(conditions.now, self.request_timeout) {
            let mut one = Consume::default();
            one.arguments.insert(STREAM_OFFSET, offset);
            if let Ok(request) =
                one.request(&self.queue.name(), lookup.tag(), conditions.frame_limit)
            {
                self.channel.ask(&Consume::qos(1), Asked::Other, out);
                self.channel.request(&request, Asked::Other, out);
            }
        }
    }

    /// Closing the channel would charge the deliveries that are still ours. But only a quorum
    /// queue is sure not to take their acks for those of a new queue with its name.
    fn answer_revocation(&mut self, out: &mut Outbox, conditions: &Conditions) {
        match self.subscription.told_type.filter(|_| self.may_keep_its_channel(conditions)) {
            None if self.may_keep_its_channel(conditions) => {}
            Some(QueueType::Quorum) => {
                self.cancel_subscription(out);
                self.note_interruption(&Consume::cancelled());
                // They may be among the overdue, and from this version a nack is free.
                while let Some(arrival) = self.inbox.pop() {
                    self.hand_back(&arrival);
                    self.guard.prefetch = Prefetch::Trial;
                }
                self.unacked.stage(self.channel.number(), out, conditions.now);
                self.state = State::Paused(self.retry.pause(conditions.now));
            }
            _ => self.close(Consume::cancelled(), out, conditions),
        }
    }
}
