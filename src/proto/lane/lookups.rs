//! The brief consumers that look up a stream's landmarks. They share the channel of the stream's
//! own consumer, so they need no channel number and end with it.

use super::Lane;
use super::consumers::entity;
use crate::error::Result;
use crate::proto::assembly::Content;
use crate::proto::calls::Asker;
use crate::proto::context::Context;
use crate::proto::landmarks::Lookup;
use crate::proto::ledger::Settlement;
use crate::proto::subscription::State;
use crate::wire::method::BasicDeliver;

impl Lane {
    pub(super) fn start_lookup(&mut self, cx: &mut Context) {
        if let Some(stream) = entity(&self.purpose)
            && let Some(subscription) = self.subscriptions.first_mut()
            && matches!(subscription.state, State::Active)
            && let Some(requests) = subscription.landmarks().and_then(|it| it.look_up(stream, cx))
        {
            self.has_unusual_consumers = true;
            requests.into_iter().for_each(|request| self.call(request, Asker::Nobody));
        }
    }

    /// Takes a delivery if it is a lookup's. An ack removes nothing from a stream.
    pub(super) fn answers_lookup(
        &mut self,
        deliver: BasicDeliver<'_>,
        content: &Content,
        cx: &mut Context,
    ) -> Result<bool> {
        let (Some(_), Some(subscription)) = (entity(&self.purpose), self.subscriptions.first_mut())
        else {
            return Ok(false);
        };
        let lookup = Lookup::tagged(deliver.consumer_tag);
        let Some((lookup, landmarks)) = lookup.zip(subscription.landmarks()) else {
            return Ok(false);
        };
        if let Some(cancel) = landmarks.found(lookup, content) {
            subscription.wake(cx);
            self.call(cancel, Asker::Nobody);
        }
        let receipt = self.ledger.record(deliver.delivery_tag, None)?;
        self.ledger.settle(receipt, Settlement::Ack, cx).map(|()| true)
    }
}
