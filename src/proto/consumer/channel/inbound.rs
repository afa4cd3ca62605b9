//! What the broker sends a consumer.

use bytes::Bytes;

use super::{Asked, ConsumeChannel, Report, State};
use crate::error::Result;
use crate::proto::channel::{Conditions, Delivered, Incoming};
use crate::proto::consumer::consume::Consume;
use crate::proto::consumer::stream::Lookup;
use crate::proto::consumer::unacked::{Arrival, ConsumerId, Settlement};
use crate::wire::{Frame, Outbox};

impl ConsumeChannel {
    /// Returns whether the frame has completed a delivery.
    #[inline(always)]
    pub fn receive(
        &mut self,
        mut frame: Frame<Bytes>,
        urgent: &mut Outbox,
        conditions: &Conditions,
    ) -> Result<bool> {
        if let Some(delivered) = self.channel.receive_whole_body(&mut frame) {
            return self.deliver(delivered, urgent);
        }
        match self.channel.receive(frame, urgent)? {
            Some(Incoming::Delivered(delivered)) => return self.deliver(delivered, urgent),
            Some(other) => self.act_on(other, conditions),
            None => {}
        }
        Ok(false)
    }

    #[inline(always)]
    fn deliver(&mut self, delivered: Delivered, urgent: &mut Outbox) -> Result<bool> {
        let tag = delivered.tag;
        let arrival = self.unacked.record(delivered, Some(ConsumerId::default()))?;
        if let Some(stream) = &mut self.stream {
            if let Some(lookup) = Lookup::tagged(arrival.content.consumer_tag()) {
                if stream.found(lookup, &arrival.content) {
                    self.channel.ask(&Consume::cancel(lookup.tag()), Asked::Other, urgent);
                }
                // An ack removes nothing from a stream.
                arrival.receipt.into_iter().for_each(|it| self.unacked.settle(it, Settlement::Ack));
                return Ok(false);
            }
            match stream.pass(tag, &arrival.content) {
                None => self.stream = None,
                Some(true) => self.reports.push_back(Report::NeedsType(self.queue.clone())),
                Some(false) => {}
            }
        }
        self.guard.note_arrival(tag, &arrival);
        self.offer(arrival);
        Ok(true)
    }

    /// A quorum queue can deliver after its `cancel-ok`.
    #[inline(always)]
    pub(super) fn offer(&mut self, arrival: Arrival) {
        if self.inbox.has_ended() { self.hand_back(&arrival) } else { self.inbox.push(arrival) }
    }

    fn act_on(&mut self, incoming: Incoming<Asked>, conditions: &Conditions) {
        match incoming {
            Incoming::Reply(Asked::Consume, _) => self.started(),
            Incoming::Reply(Asked::Cancel(mark), _) => self.lost_acks.note_arrived(mark),
            Incoming::Reply(Asked::Flush(flush, mark, caller), _) => {
                self.lost_acks.note_arrived(mark);
                caller.answer(self.lost_acks.answer(flush));
            }
            Incoming::Cancelled(tag) if self.is_subscribed() && self.subscription.has_tag(&tag) => {
                self.state = State::Revoked;
                self.subscription.told_type = self.queue.known_type();
                if self.may_keep_its_channel(conditions) && self.subscription.told_type.is_none() {
                    self.reports.push_back(Report::NeedsType(self.queue.clone()));
                }
            }
            Incoming::Refused(loss) => self.interrupt(&loss, conditions),
            Incoming::Crossed(loss) => self.note_lost_acks(&loss.error),
            Incoming::Closed => self.lost_acks.note_arrived(self.lost_acks.mark()),
            _ => {}
        }
    }
}
