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
use crate::proto::subscription::{Consume, State, cancel_request};
use crate::wire::method::BasicDeliver;

impl Lane {
    pub(super) fn start_lookup(&mut self, cx: &mut Context) {
        if let Some(stream) = entity(&self.purpose)
            && let Some(subscription) = self.subscriptions.first_mut()
            && matches!(subscription.state, State::Active)
            && let Some((lookup, offset)) = subscription.landmarks().and_then(|it| it.look_up(cx))
        {
            let one = Consume { prefetch: Some(1), ..Consume::default() };
            let requests = one.requests(&stream.name(), lookup.tag(), Some(offset));
            let (qos, consume) = requests.expect("any offset can be sent");
            self.has_unusual_consumers = true;
            qos.into_iter().chain([consume]).for_each(|request| self.call(request, Asker::Nobody));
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
        if landmarks.found(lookup, content) {
            subscription.wake(cx);
            self.call(cancel_request(lookup.tag()), Asker::Nobody);
        }
        let receipt = self.ledger.record(deliver.delivery_tag, None)?;
        self.ledger.settle(receipt, Settlement::Ack, cx).map(|()| true)
    }
}
