//! The lives of a lane's subscriptions.

use std::sync::Arc;

use super::{Lane, Purpose};
use crate::error::{Error, ErrorKind, Result};
use crate::proto::assembly::Content;
use crate::proto::callers::CallerId;
use crate::proto::calls::Asker;
use crate::proto::context::Context;
use crate::proto::event::Event;
use crate::proto::landmarks::{Identity, Landmarks};
use crate::proto::ledger::Settlement;
use crate::proto::loss::{Blame, Loss, Scope};
use crate::proto::subscription::{
    Arrival, Consume, State, Subscription, SubscriptionId, cancel_request,
};
use crate::proto::topology::Entity;
use crate::wire::method::BasicConsume;
use crate::wire::{Method, Name, ShortStr};

impl Lane {
    pub fn subscribe(&mut self, mut consume: Consume, starter: CallerId) -> Result<SubscriptionId> {
        self.subscribed += 1;
        let id = SubscriptionId(self.subscribed);
        let own_tag = || Name::new("consumer tag", &format!("leveret-{}", id.0));
        let tag = consume.tag.take().map_or_else(own_tag, Ok)?;
        // The broker would close the whole connection.
        if self.position_of_tag(tag.short()).is_some() {
            return Err(Error::invalid(format!("the consumer tag {:?} is in use", tag.as_str())));
        }
        consume.prefetch = consume.prefetch.or(self.prefetch);
        self.consumer_tags.insert(tag.short().as_bytes().into(), id);
        let subscription = Subscription::new(id, tag, consume, starter);
        self.has_unusual_consumers |= subscription.no_ack() || subscription.reads_stream();
        self.subscriptions.push(subscription);
        Ok(id)
    }

    #[inline]
    pub fn subscription(&mut self, id: SubscriptionId) -> Option<&mut Subscription> {
        self.position(id).map(|position| &mut self.subscriptions[position])
    }

    #[inline]
    fn position(&self, id: SubscriptionId) -> Option<usize> {
        self.subscriptions.binary_search_by_key(&id, |subscription| subscription.id).ok()
    }

    #[inline]
    pub(super) fn position_of_tag(&self, tag: ShortStr<'_>) -> Option<usize> {
        match &self.subscriptions[..] {
            [only] => (only.tag.short() == tag).then_some(0),
            _ => self.position(*self.consumer_tags.get(tag.as_bytes())?),
        }
    }

    /// Replaces the guess that a consumer's queue is a stream.
    pub fn learn_type(&mut self, id: SubscriptionId, is_stream: bool) {
        let evidence = self.subscription(id).and_then(|it| it.learn_type(is_stream));
        self.ledger.reconsider_places(evidence);
    }

    /// Stops the intake. What has arrived can still be taken.
    pub fn cancel(&mut self, id: SubscriptionId, cx: &mut Context) {
        let Some(subscription) = self.subscription(id) else { return };
        match subscription.state {
            State::Starting | State::Active | State::Revoked => {
                subscription.state = State::Cancelling;
                let request = cancel_request(subscription.tag.short());
                self.call(request, Asker::Subscription(id));
            }
            State::Cancelling => {}
            _ => subscription.end(Ok(()), cx),
        }
    }

    /// The consumer's handle is gone. Its messages go back once the broker has cancelled it, so
    /// that they are not delivered to it again.
    pub fn unsubscribe(&mut self, id: SubscriptionId, cx: &mut Context) {
        self.cancel(id, cx);
        if let Some(subscription) = self.subscription(id) {
            subscription.dropped = true;
        }
        self.remove_dropped(cx);
    }

    fn remove_dropped(&mut self, cx: &mut Context) {
        let is_over =
            |subscription: &mut Subscription| subscription.dropped && subscription.is_ended();
        for mut subscription in self.subscriptions.extract_if(.., is_over) {
            self.consumer_tags.remove(subscription.tag.short().as_bytes());
            self.ledger.release(subscription.id);
            while let Some(arrival) = subscription.pop() {
                if let Some(receipt) = arrival.receipt {
                    self.ledger.settle(receipt, Settlement::HandBack, cx).ok();
                }
            }
        }
    }

    /// Ends every consumer at once. The broker takes back their messages as the channel closes.
    pub(super) fn stop_consumers(&mut self, cx: &mut Context) {
        let ids: Vec<_> = self.subscriptions.iter().map(|subscription| subscription.id).collect();
        ids.into_iter().for_each(|id| self.cancel(id, cx));
        for subscription in &mut self.subscriptions {
            subscription.forget_deliveries();
            subscription.end(Ok(()), cx);
        }
    }

    pub(super) fn start_consumers(&mut self, cx: &mut Context) {
        let turn = self.publishes.next_ticket();
        let entity = entity(&self.purpose).map(Arc::as_ref);
        for subscription in &mut self.subscriptions {
            if !matches!(subscription.state, State::Wanted) {
                continue;
            }
            match subscription.requests(entity, cx) {
                Ok((qos, consume)) => {
                    qos.into_iter().for_each(|qos| self.calls.push(qos, Asker::Nobody, turn));
                    self.calls.push(consume, Asker::Subscription(subscription.id), turn);
                    subscription.state = State::Starting;
                }
                Err(error) => subscription.end(Err(error), cx),
            }
        }
    }

    pub(super) fn subscription_answered(
        &mut self,
        id: SubscriptionId,
        reply: Method<'_>,
        cx: &mut Context,
    ) {
        match (self.subscription(id), reply) {
            (Some(subscription), Method::BasicConsumeOk(_)) => subscription.started(cx),
            (Some(subscription), _) => subscription.end(Ok(()), cx),
            (None, _) => {}
        }
        self.remove_dropped(cx);
    }

    #[inline]
    pub(super) fn deliver(
        &mut self,
        subscription: Option<usize>,
        tag: u64,
        redelivered: bool,
        content: Content,
        cx: &mut Context,
    ) -> Result<()> {
        cx.counters.delivered += 1;
        let Some(subscription) = subscription.map(|index| &mut self.subscriptions[index]) else {
            // A quorum queue can deliver after its cancel-ok.
            return self.hand_back_stray(tag, !self.has_unusual_consumers, cx);
        };
        if subscription.no_ack() {
            // No prefetch limit bounds how many read buffers such deliveries could pin.
            subscription
                .push(Arrival { content: content.detached(), receipt: None, redelivered }, cx);
        } else if subscription.is_ended() || self.unanswered_recovers > 0 {
            let may_nack = !subscription.reads_stream();
            return self.hand_back_stray(tag, may_nack, cx);
        } else {
            let receipt = Some(self.ledger.record(tag, subscription.note_offset(&content))?);
            subscription.push(Arrival { content, receipt, redelivered }, cx);
        }
        if let Some(error) = subscription.overflow(self.has_shared_prefetch) {
            let id = subscription.id;
            self.abort_consumer(id, error, cx);
        }
        Ok(())
    }

    /// A delivery that nobody will take. If it cannot be nacked, it goes back with the channel.
    fn hand_back_stray(&mut self, tag: u64, may_nack: bool, cx: &mut Context) -> Result<()> {
        if self.unanswered_recovers > 0 {
            return Ok(());
        }
        let receipt = self.ledger.record(tag, None)?;
        let how =
            if may_nack && !cx.closing { Settlement::HandBack } else { Settlement::Hold(None) };
        self.ledger.settle(receipt, how, cx)
    }

    fn abort_consumer(&mut self, id: SubscriptionId, error: Error, cx: &mut Context) {
        self.cancel(id, cx);
        self.subscription(id)
            .into_iter()
            .for_each(|subscription| subscription.end(Err(error.clone()), cx));
    }

    /// The queue was deleted or is down, or, from RabbitMQ 4.3, a delivery was held too long.
    ///
    /// Up to 4.2 a `cancel-ok` from a client closes the connection, while 4.3 keeps the consumer
    /// until it is answered. Our own cancel, or closing the channel, suits both.
    pub(super) fn cancelled_by_broker(&mut self, tag: ShortStr<'_>, cx: &mut Context) {
        let is_plain = self.is_plain();
        let Some(position) = self.position_of_tag(tag) else { return };
        let subscription = &mut self.subscriptions[position];
        match subscription.state {
            State::Active if is_plain => {
                let id = subscription.id;
                self.abort_consumer(id, cancelled(), cx);
            }
            State::Active => subscription.state = State::Revoked,
            _ => {}
        }
    }

    /// Why a recovering consumer needs a new channel.
    pub(super) fn reason_to_resubscribe(&self) -> Option<Error> {
        entity(&self.purpose)?;
        let subscription = self.subscriptions.first()?;
        let reason = match subscription.state {
            State::Revoked => return Some(cancelled()),
            State::Active if subscription.identity() == Identity::Replaced => {
                "the stream was replaced by another, which is read from its beginning"
            }
            State::Active if self.ledger.wants_rewind => "a message of the stream was requeued",
            _ => return None,
        };
        Some(Error::new(ErrorKind::Cancelled, reason))
    }

    /// Decides how the consumer of a lane that recovers goes on.
    pub(super) fn interrupt_consumer(&mut self, loss: &Loss, cx: &mut Context) {
        let (Some(entity), Some(subscription)) =
            (entity(&self.purpose), self.subscriptions.first_mut())
        else {
            return;
        };
        let is_wearing_out_messages = subscription.is_wearing_out_messages();
        if loss.scope == Scope::Connection && loss.blames(BasicConsume::ID) == Blame::Named {
            subscription.landmarks().into_iter().for_each(Landmarks::note_refusal);
        }
        if entity.exclusive && loss.scope == Scope::Connection {
            subscription.rescue_deliveries();
        } else {
            subscription.forget_deliveries();
        }
        if matches!(subscription.state, State::Active | State::Revoked) {
            subscription.interruptions += 1;
            subscription.bookmark(self.ledger.oldest_offset());
            let queue = entity.name().as_str().into();
            cx.events.push(Event::ConsumerInterrupted { queue, error: loss.error.clone() });
        }
        // It may have been the refusal of an offset that crashed.
        if matches!(subscription.state, State::Starting)
            && loss.blames(BasicConsume::ID) == Blame::Possible
            && entity.name().is_long()
        {
            subscription.give_up_guess();
        }
        let is_refused =
            loss.scope == Scope::Channel || loss.blames(BasicConsume::ID) == Blame::Named;
        match (&subscription.state, loss.scope) {
            (State::Cancelling | State::Ended(_), _) => subscription.end(Ok(()), cx),
            (State::Starting, _) if is_refused => {
                subscription.refused(loss.refusal("consumer"), entity, cx)
            }
            (State::Unattended, _) => {}
            (_, Scope::Connection) => subscription.state = State::Wanted,
            (State::Active, Scope::Channel) if is_wearing_out_messages => subscription.ease_off(),
            (State::Active | State::Revoked, Scope::Channel) => subscription.pause(cx),
            (_, Scope::Channel) => {}
        }
        self.subscriptions
            .retain(|subscription| !(subscription.dropped && subscription.is_ended()));
    }

    pub(super) fn end_consumers(&mut self, loss: &Loss, cause: &Error, cx: &mut Context) {
        for subscription in &mut self.subscriptions {
            subscription.forget_deliveries();
            let result = match subscription.state {
                State::Cancelling => Ok(()),
                State::Starting if loss.blames(BasicConsume::ID) == Blame::Named => {
                    Err(loss.refusal("consumer"))
                }
                _ => Err(cause.clone()),
            };
            subscription.end(result, cx);
        }
        self.subscriptions.retain(|subscription| !subscription.dropped);
    }

    /// The queue to make sure of, if this lane's consumer has paused long enough.
    pub fn due_repair(&mut self, cx: &mut Context) -> Option<Arc<Entity>> {
        let subscription = self.subscriptions.first_mut()?;
        let State::Paused(until) = subscription.state else { return None };
        cx.timer.is_due(until, cx.now).then(|| subscription.state = State::Repairing)?;
        entity(&self.purpose).cloned()
    }

    pub fn repaired(&mut self, repaired: &Arc<Entity>, result: &Result<()>, cx: &mut Context) {
        if let Some(entity) = entity(&self.purpose).filter(|entity| Arc::ptr_eq(entity, repaired))
            && let Some(subscription) = self.subscriptions.first_mut()
            && matches!(subscription.state, State::Repairing)
        {
            match result {
                Ok(()) => subscription.state = State::Wanted,
                Err(error) => subscription.refused(error.clone(), entity, cx),
            }
        }
    }

    /// Whether no consumer is on its way back.
    pub fn consumers_are_back(&self) -> bool {
        let is_back = |subscription: &Subscription| {
            matches!(
                subscription.state,
                State::Active | State::Unattended | State::Cancelling | State::Ended(_)
            )
        };
        self.subscriptions.iter().all(is_back)
    }
}

pub(super) fn entity(purpose: &Purpose) -> Option<&Arc<Entity>> {
    match purpose {
        Purpose::Consuming(entity) => Some(entity),
        _ => None,
    }
}

fn cancelled() -> Error {
    let text = "the broker cancelled the consumer: its queue was deleted or is down, or a delivery \
                was held past the consumer timeout";
    Error::new(ErrorKind::Cancelled, text)
}
