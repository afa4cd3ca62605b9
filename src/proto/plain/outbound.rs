//! What a plain channel sends the broker.

use super::call::{Call, Command, Mode};
use super::{PIPELINE, PlainChannel};
use crate::error::Error;
use crate::proto::channel::{Conditions, Loss, Scope, Writer};
use crate::proto::consumer::Inbox;
use crate::wire::Outbox;

impl PlainChannel {
    /// Writes settlements, and then requests and publishes in the order in which they were made.
    /// Returns whether more is ready than fitted.
    pub fn stage(
        &mut self,
        writer: &mut Writer<'_>,
        is_released: bool,
        conditions: &Conditions,
    ) -> bool {
        self.unacked.stage(self.channel.number(), writer.out, conditions.now);
        while self.ended.is_none() {
            let oldest = self.backlog.oldest_ticket(&self.slots);
            if self
                .calls
                .front()
                .is_some_and(|(turn, _)| oldest.is_none_or(|oldest| *turn <= oldest))
            {
                let may_ask =
                    self.channel.asked().len() < PIPELINE && !self.channel.may_be_overtaken();
                let Some((_, call)) = self.calls.pop_front_if(|_| may_ask) else { break };
                self.write(call, writer.out);
            } else if self.backlog.next().is_some()
                && conditions.alarm.is_none()
                && !writer.is_full()
            {
                let channel = (&mut self.channel, Call::Fence as fn(_) -> _);
                self.unconfirmed.write(
                    &mut self.backlog,
                    &mut self.slots,
                    channel,
                    writer.out,
                    conditions.frame_limit,
                );
                self.backlog.admit(&mut self.slots);
            } else {
                break;
            }
        }
        let is_unwanted =
            is_released || !self.closers.is_empty() || self.is_closing && self.unacked.was_used();
        let is_done = is_unwanted && !self.has_work() && self.unacked.lingers_until().is_none();
        if let Some(reason) = self.ended.clone().or_else(|| is_done.then(Error::channel_closed)) {
            self.channel.close(writer.out);
            self.interrupt(&Loss::blameless(Scope::Channel, reason));
        }
        writer.is_full() && !self.backlog.is_empty()
    }

    fn write(&mut self, mut call: Call, out: &mut Outbox) {
        match &mut call {
            unwanted if !unwanted.is_wanted() => return,
            Call::Command(Command::Select(Mode::Confirms), _) => {
                self.unconfirmed.start_confirming()
            }
            Call::Command(Command::Select(Mode::Transactions), _) => {
                self.unacked.in_transaction = true
            }
            Call::Command(Command::Qos { prefetch, global }, _) => {
                self.has_shared_prefetch = *global && *prefetch > 0;
            }
            Call::Command(Command::Recover, _) => {
                self.unanswered_recovers += 1;
                self.unacked.forget_all();
                self.consumers.inboxes().for_each(Inbox::forget_unacked);
            }
            Call::Cancel(..) => self.unacked.end_burst(),
            Call::Flush(_, mark, _) => *mark = self.lost_acks.mark(),
            _ => {}
        }
        self.channel.request(&call.request(), call, out);
    }
}
