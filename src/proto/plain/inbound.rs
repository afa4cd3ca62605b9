//! What the broker sends on a plain channel.

use bytes::Bytes;

use super::PlainChannel;
use super::call::{Call, Command};
use crate::error::Result;
use crate::proto::channel::{Delivered, Incoming};
use crate::proto::consumer::{Arrival, Consume, Settlement};
use crate::wire::{Frame, Outbox};

impl PlainChannel {
    /// Returns whether the frame has completed a delivery.
    #[inline]
    pub fn receive(&mut self, frame: Frame<Bytes>, urgent: &mut Outbox) -> Result<bool> {
        let Some(incoming) = self.channel.receive(frame, urgent)? else { return Ok(false) };
        match incoming {
            Incoming::Delivered(delivered) => return self.deliver(delivered).map(|()| true),
            Incoming::Fetched(call, delivered) => {
                return self.fetched(call, delivered).map(|()| true);
            }
            Incoming::Confirm(confirm) => {
                while let Some((id, result)) = self.unconfirmed.answer(confirm, &mut self.slots) {
                    self.backlog.finish(id, result, &mut self.slots);
                }
            }
            Incoming::Returned(content) => {
                if !self.unconfirmed.returned(&content, &mut self.slots) {
                    self.returned.keep(&content);
                }
            }
            Incoming::Opened => _ = self.opener.take().map(|opener| opener.answer(Ok(()))),
            Incoming::Reply(call, reply) => self.replied(call, reply),
            Incoming::Cancelled(tag) => {
                self.consumers
                    .tagged(&tag)
                    .into_iter()
                    .for_each(|id| self.abort(id, Consume::cancelled()));
            }
            Incoming::Refused(loss) => self.interrupt(&loss),
            Incoming::Crossed(loss) => self.note_unclosed(&loss.error),
            Incoming::Closed => {
                self.lost_acks.note_arrived(self.lost_acks.mark());
                self.tell_closers(&Ok(()));
            }
        }
        Ok(false)
    }

    fn replied(&mut self, call: Call, reply: Bytes) {
        match call {
            Call::Command(command, caller) => {
                self.unanswered_recovers -= usize::from(matches!(command, Command::Recover));
                caller.map(|caller| caller.answer(Ok(reply)));
            }
            Call::Get(_, caller) => _ = caller.answer(Ok(None)),
            Call::Consume(id, _) => {
                let starter = self.consumers.get(id).and_then(|consumer| consumer.starter.take());
                starter.map(|starter| starter.answer(Ok(())));
            }
            Call::Cancel(id, _) => self.silence(id, Ok(())),
            Call::Flush(flush, mark, caller) => {
                self.lost_acks.note_arrived(mark);
                caller.answer(self.lost_acks.answer(flush));
            }
            Call::Fence(sequence) => self.unconfirmed.fenced(sequence),
        }
    }

    fn deliver(&mut self, delivered: Delivered) -> Result<()> {
        let id = self.consumers.tagged(delivered.content.consumer_tag().as_bytes());
        let may_nack =
            id.map_or(self.consumers.can_nack_strays(), |_| !self.consumers.reads_stream(id));
        let consumer = id.and_then(|id| self.consumers.touch(id));
        let overflow = match consumer {
            Some(consumer) if consumer.no_ack => {
                // No prefetch limit bounds how many read buffers such deliveries could pin.
                let (content, redelivered) = (delivered.content.detached(), delivered.redelivered);
                consumer.inbox.push(Arrival { content, receipt: None, redelivered, drops: 0 });
                consumer.overflow(self.has_shared_prefetch)
            }
            _ if self.unanswered_recovers > 0 => None,
            Some(consumer) if !consumer.inbox.has_ended() => {
                consumer.inbox.push(self.unacked.record(delivered, id)?);
                consumer.overflow(self.has_shared_prefetch)
            }
            // A quorum queue can deliver after its cancel-ok. What is not nacked goes back with
            // the channel.
            _ => {
                let stray = self.unacked.record(delivered, None)?.receipt;
                let stray = stray.filter(|_| may_nack && !self.is_closing);
                stray.into_iter().for_each(|it| self.unacked.settle(it, Settlement::HandBack));
                None
            }
        };
        id.zip(overflow).into_iter().for_each(|(id, error)| self.abort(id, error));
        Ok(())
    }

    fn fetched(&mut self, call: Call, delivered: Delivered) -> Result<()> {
        let arrival = self.unacked.record(delivered, None)?;
        if self.unanswered_recovers > 0 {
            self.unacked.forget_all();
        }
        if let Call::Get(_, caller) = call {
            self.hand_back(caller.answer(Ok(Some(arrival))).flatten().and_then(|it| it.receipt));
        }
        Ok(())
    }
}
