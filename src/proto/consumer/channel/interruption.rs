//! How a consumer goes on when it has lost its channel, or is refused.

use super::{Asked, ConsumeChannel, Report, State};
use crate::error::Error;
use crate::proto::channel::{Blame, Conditions, Loss, Scope};
use crate::proto::consumer::retry::Decision;
use crate::proto::event::Event;
use crate::proto::rabbitmq::{QueueType, Wording, can_quote};
use crate::wire::Outbox;
use crate::wire::method::BasicConsume;

impl ConsumeChannel {
    pub(super) fn close(&mut self, reason: Error, out: &mut Outbox, conditions: &Conditions) {
        self.channel.close(out);
        self.interrupt(&Loss::blameless(Scope::Channel, reason), conditions);
    }

    /// The channel can carry nothing more. Decides how the consumer goes on.
    pub fn interrupt(&mut self, loss: &Loss, conditions: &Conditions) {
        let was_on = matches!(self.state, State::Active | State::Revoked);
        let blame = loss.blames(BasicConsume::ID);
        if was_on {
            self.note_interruption(&loss.error);
            let was_cancelled = self.state == State::Revoked;
            self.stream.iter_mut().for_each(|stream| stream.interrupt(loss, was_cancelled));
        }
        self.forget_channel(loss, conditions);
        self.subscription.note_loss(&loss.error);
        // It may have been the refusal of an offset that crashed.
        if (self.state, blame) == (State::Starting, Blame::Possible)
            && !can_quote(&self.queue.name(), Wording::RefusedOffset)
        {
            self.stream.take_if(|stream| !stream.is_certain());
        }
        match (self.state, loss.scope) {
            (State::Cancelling | State::Ended, _) => self.end(Ok(())),
            (State::Starting, _)
                if loss.scope == Scope::Channel
                    || blame == Blame::Named && !loss.error.is_consumer_limit() =>
            {
                self.refused(loss.refusal("consumer"), conditions);
            }
            (_, Scope::Connection) => self.want(),
            (_, Scope::Channel) if was_on => {
                self.state = State::Paused(self.retry.pause(conditions.now))
            }
            (_, Scope::Channel) => {}
        }
    }

    /// Ends the consumer with `cause`, since there will be no other channel.
    pub fn fail(&mut self, cause: &Error, conditions: &Conditions) {
        self.inbox.forget_unacked();
        self.forget_channel(&Loss::blameless(Scope::Connection, cause.clone()), conditions);
        self.end(if self.state == State::Cancelling { Ok(()) } else { Err(cause.clone()) });
    }

    pub(super) fn note_interruption(&mut self, error: &Error) {
        self.interruptions += 1;
        let (queue, error) = (self.queue.name().as_str().into(), error.clone());
        self.reports.push_back(Report::Event(Event::ConsumerInterrupted { queue, error }));
    }

    fn forget_channel(&mut self, loss: &Loss, conditions: &Conditions) {
        let is_cut = loss.scope == Scope::Connection;
        if self.subscription.is_live() || self.unacked.len() > 0 {
            self.guard
                .interrupt(self.inbox.iter(), self.queue.known_type() == Some(QueueType::Quorum));
        }
        if self.inbox.iter().any(|arrival| arrival.redelivered) {
            self.lost_acks.note_redelivery_left();
        }
        if is_cut && self.queue.settings.exclusive {
            self.inbox.keep_without_receipts(self.guard.limit().into());
            self.lost_acks.note_arrived(self.lost_acks.mark());
        } else {
            self.inbox.forget_unacked();
        }
        if is_cut {
            self.may_linger_until = Some(conditions.now + conditions.dead_after);
        }
        // The answer to our own close is still to show what became of the acks.
        if is_cut || !self.channel.is_closing() {
            self.note_lost_acks(&loss.error);
        }
        self.unacked.forget_all();
        for (_, asked) in self.channel.unanswered() {
            if let Asked::Flush(flush, _, caller) = asked {
                self.flushes.push((flush, caller));
            }
        }
    }

    pub(super) fn note_lost_acks(&mut self, cause: &Error) {
        let unreported = self.lost_acks.note_loss(cause);
        self.reports.extend((unreported > 0).then(|| Report::LostAcks(unreported, cause.clone())));
    }

    /// The broker has refused a start, or a repair.
    pub(super) fn refused(&mut self, error: Error, conditions: &Conditions) {
        if self.stream.take_if(|stream| !stream.note_refusal(&error)).is_some() {
            return self.want();
        }
        match self.retry.decide(&error, &self.queue, self.is_new(), conditions) {
            Decision::RetryAt(time) => self.state = State::Paused(time),
            Decision::MoveOn => {
                self.reports.push_back(Report::NeedsAnotherBroker(error));
                self.want();
            }
            Decision::GiveUp => self.end(Err(error)),
        }
    }
}
