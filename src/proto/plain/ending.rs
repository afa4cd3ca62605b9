//! What becomes of a plain channel's work when the channel ends.

use super::PlainChannel;
use super::call::Call;
use crate::error::{Error, ErrorKind, Result};
use crate::proto::channel::{Blame, Loss, Scope};
use crate::proto::publisher::Losses;
use crate::wire::method::{BasicConsume, BasicPublish};

impl PlainChannel {
    /// The channel can carry nothing more. One that has not opened yet waits for the next connection.
    pub fn interrupt(&mut self, loss: &Loss) {
        if self.opener.is_none() || loss.scope == Scope::Channel {
            let ended = Error::new(ErrorKind::Closed, "the channel has ended");
            let is_orderly = loss.error.kind() == ErrorKind::Closed;
            let cause =
                if is_orderly { loss.error.clone() } else { ended.because(loss.error.clone()) };
            self.fail(loss, &cause);
        }
    }

    /// Fails all work, and all that comes later, with `cause`.
    pub fn fail(&mut self, loss: &Loss, cause: &Error) {
        let cause = self.ended.get_or_insert_with(|| cause.clone()).clone();
        if loss.scope == Scope::Connection || !self.channel.is_closing() {
            self.note_unclosed(&loss.error);
        }
        let asked = self.channel.unanswered().enumerate().map(|(position, (id, call))| match loss
            .blames(id)
        {
            Blame::Named if position == 0 => (call, loss.refusal("request")),
            _ if loss.scope == Scope::Connection => (call, loss.unknown()),
            _ => (call, cause.clone()),
        });
        for (call, error) in
            asked.chain(self.calls.drain(..).map(|(_, call)| (call, cause.clone())))
        {
            match call {
                Call::Flush(flush, _, caller) => _ = caller.answer(self.lost_acks.answer(flush)),
                other => other.fail(error),
            }
        }
        if self.is_closing {
            self.slots.note_given_up(&cause);
        }
        let refusal =
            (loss.blames(BasicPublish::ID) == Blame::Named).then(|| loss.refusal("message"));
        self.unconfirmed.fail_all(refusal, &cause, &mut self.backlog, &mut self.slots);
        self.backlog.fail_all(&cause, &mut self.slots);
        for (_, consumer) in self.consumers.touch_all() {
            let is_refused =
                consumer.starter.is_some() && loss.blames(BasicConsume::ID) == Blame::Named;
            consumer.inbox.forget_unacked();
            consumer.is_silent = true;
            consumer.end(match consumer.is_cancelled {
                true => Ok(()),
                false => Err(if is_refused { loss.refusal("consumer") } else { cause.clone() }),
            });
        }
        self.opener.take().map(|opener| opener.answer(Err(cause)));
        self.unacked.forget_all();
    }

    /// The channel has ended without the broker's answer to a close of ours.
    pub(super) fn note_unclosed(&mut self, cause: &Error) {
        if let unreported @ 1.. = self.lost_acks.note_loss(cause) {
            self.slots.losses.add(Losses::of_acks(unreported, cause.clone()));
        }
        self.tell_closers(&Err(cause.clone()));
    }

    pub(super) fn tell_closers(&mut self, result: &Result<()>) {
        self.closers.drain(..).for_each(|closer| _ = closer.answer(result.clone()));
    }
}
