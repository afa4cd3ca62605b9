//! What a lost channel or a passed deadline does to publishes.

use super::renewal::Renewal;
use super::slot::{Claim, Publish, Stage};
use super::{PublishId, Publishes, STRIKES};
use crate::error::{Error, ErrorKind};
use crate::proto::context::Context;
use crate::proto::loss::{Blame, Loss};
use crate::wire::method::BasicPublish;

impl Publishes {
    /// Fails the message that caused `loss`, if it is known, and puts the other unconfirmed ones
    /// back in line, in order and ahead of newer ones.
    pub fn interrupt(&mut self, loss: &Loss, cx: &mut Context) {
        let blame = loss.blames(BasicPublish::ID);
        let went_alone = self.alone.take().is_some() && self.sent.len() == 1;
        if blame != Blame::None
            && !went_alone
            && !self.sent.is_empty()
            && let Some(vetting) = &mut self.vetting
        {
            vetting.doubt_all();
        }
        if let (Some(&(_, id)), 1) = (self.sent.front(), self.sent.len()) {
            let strikes = self.slots[id.0].publish().strikes;
            if blame == Blame::Named || blame == Blame::Possible && strikes >= STRIKES {
                self.slots[id.0].conclude(Err(loss.refusal("message")), cx);
            }
        }
        while let Some((_, id)) = self.sent.pop_back() {
            let slot = &mut self.slots[id.0];
            if !(slot.is_open() && cx.options.resend) {
                self.give_up(id, &loss.error, cx);
                continue;
            }
            let strikes = &mut slot.publish_mut().strikes;
            *strikes = strikes.saturating_add(u8::from(blame != Blame::None));
            slot.stage = Stage::Admitted;
            self.unsent.push_front(id);
            self.admitted += 1;
        }
        (self.sequence, self.last_returned) = (None, 0);
        (self.is_clogged, self.renewal) = (false, Renewal::Unneeded);
        self.admit(cx);
    }

    /// Fails all that is left after an interruption, since there will be no other channel.
    pub fn end(&mut self, cause: &Error, cx: &mut Context) {
        while let Some(id) = self.unsent.pop_front() {
            let slot = &self.slots[id.0];
            if cx.closing && matches!(slot.claim, Claim::Awaited(_)) {
                cx.losses.publish(&failure(slot.publish(), cause));
            }
            self.give_up(id, cause, cx);
        }
    }

    /// Fails the messages whose deadline has passed, and returns whether any was unsent.
    pub fn sweep(&mut self, cx: &mut Context) -> bool {
        if self.is_empty() {
            return false;
        }
        let cause = cx.timed_out(cx.options.publish_timeout);
        let is_due = |publish: &Publish, cx: &mut Context| {
            publish.deadline.is_some_and(|deadline| cx.timer.is_due(deadline, cx.now))
        };
        // These stay in flight and keep their room, so that a late return finds its own message.
        for (_, id) in &self.sent {
            let slot = &mut self.slots[id.0];
            if slot.is_open() && is_due(slot.publish(), cx) {
                slot.conclude(Err(failure(slot.publish(), &cause)), cx);
            }
        }
        self.is_clogged = self.has_half_timed_out(cx);
        let mut any_unsent = false;
        while let Some(id) = self.unsent.pop_front_if(|id| is_due(self.slots[id.0].publish(), cx)) {
            self.give_up(id, &cause, cx);
            any_unsent = true;
        }
        self.admit(cx);
        any_unsent
    }

    /// Whether messages whose results are given fill half of the room.
    fn has_half_timed_out(&self, cx: &Context) -> bool {
        let sent = self.sent.iter().map(|(_, id)| &self.slots[id.0]);
        let given_up = sent.filter(|slot| !slot.is_open() && slot.publish().is_overdue(cx.now));
        let (count, bytes) = given_up.fold((0, 0), |(count, bytes), slot| {
            (count + 1, bytes + slot.publish().message.size())
        });
        count > cx.options.max_pending_messages / 2 || bytes > cx.options.max_pending_bytes / 2
    }

    fn give_up(&mut self, id: PublishId, cause: &Error, cx: &mut Context) {
        let slot = &mut self.slots[id.0];
        slot.conclude(Err(failure(slot.publish(), cause)), cx);
        self.retire(id);
    }
}

fn failure(publish: &Publish, cause: &Error) -> Error {
    if publish.was_written {
        Error::new(ErrorKind::Unknown, "the message may or may not have arrived")
            .because(cause.clone())
    } else {
        Error::not_sent(cause.clone())
    }
}
