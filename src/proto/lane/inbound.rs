//! What the broker sends on a lane's channel.

use bytes::Bytes;

use super::{Channel, Lane};
use crate::error::{Error, Result};
use crate::proto::assembly::Content;
use crate::proto::callers::Reply;
use crate::proto::calls::Asker;
use crate::proto::context::Context;
use crate::proto::ledger::Settlement;
use crate::proto::loss::Loss;
use crate::proto::subscription::Arrival;
use crate::wire::method::{BasicGet, BasicGetOk, ChannelCloseOk, ChannelFlowOk};
use crate::wire::{Encode, Frame, FrameKind, Method};

/// The most returned messages that a plain channel keeps, and their total size. The oldest go.
const RETURNED_MESSAGES: usize = 4096;
const RETURNED_BYTES: usize = 32 << 20;

impl Lane {
    /// An error ends the connection.
    #[inline]
    pub fn receive(&mut self, frame: Frame<Bytes>, cx: &mut Context) -> Result<()> {
        let Frame { kind, channel, payload } = frame;
        let content = match kind {
            _ if self.channel != Channel::Open(channel) => {
                return self.receive_while_not_open(kind, channel, payload, cx);
            }
            FrameKind::Method => return self.receive_method(channel, payload, cx),
            FrameKind::Header => self.assembly.header(payload)?,
            FrameKind::Body => self.assembly.body(payload)?,
            FrameKind::Heartbeat => None,
        };
        content.map_or(Ok(()), |content| self.receive_content(content, cx))
    }

    #[inline]
    fn receive_method(&mut self, channel: u16, payload: Bytes, cx: &mut Context) -> Result<()> {
        self.assembly.expect_method()?;
        match Method::parse(&payload)? {
            Method::BasicDeliver(_) | Method::BasicGetOk(_) | Method::BasicReturn(_) => {
                self.assembly.begin(payload);
            }
            Method::BasicAck(ack) => {
                self.publishes.confirm(ack.delivery_tag, ack.multiple, true, cx)
            }
            Method::BasicNack(nack) => {
                self.publishes.confirm(nack.delivery_tag, nack.multiple, false, cx);
            }
            Method::BasicCancel(cancel) => self.cancelled_by_broker(cancel.consumer_tag, cx),
            // RabbitMQ never asks: it stops reading instead.
            Method::ChannelFlow(flow) => {
                cx.urgent.method(channel, &ChannelFlowOk { active: flow.active })
            }
            Method::ChannelClose(close) => {
                cx.urgent.method(channel, &ChannelCloseOk {});
                self.channel = Channel::None;
                self.interrupt(&Loss::of_channel(close), cx);
            }
            reply => self.receive_reply(reply, &payload, cx)?,
        }
        Ok(())
    }

    fn receive_reply(&mut self, reply: Method<'_>, payload: &[u8], cx: &mut Context) -> Result<()> {
        let unexpected = || Error::protocol(format_args!("an unexpected {:?}", reply.id()));
        match (self.calls.answered(reply.answers().ok_or_else(unexpected)?)?, reply) {
            (Asker::Subscription(id), _) => self.subscription_answered(id, reply, cx),
            (_, Method::ChannelOpenOk(_)) => {
                self.opener
                    .take()
                    .into_iter()
                    .for_each(|opener| cx.answer(opener, Ok(Reply::Done)));
            }
            (asker, _) => {
                self.unanswered_recovers -= usize::from(matches!(reply, Method::BasicRecoverOk(_)));
                asker.tell(Ok(Reply::Method(Bytes::copy_from_slice(payload))), cx);
            }
        }
        Ok(())
    }

    /// What comes before `open-ok` is left over from the number's last channel. After our close
    /// only the broker's `close-ok` counts, even if its own close crosses ours.
    fn receive_while_not_open(
        &mut self,
        kind: FrameKind,
        channel: u16,
        payload: Bytes,
        cx: &mut Context,
    ) -> Result<()> {
        let is_opening = self.channel == Channel::Opening(channel);
        match (kind == FrameKind::Method).then(|| Method::parse(&payload)).transpose()? {
            Some(Method::ChannelOpenOk(_) | Method::ChannelClose(_)) if is_opening => {
                self.channel = Channel::Open(channel);
                return self.receive_method(channel, payload, cx);
            }
            _ if is_opening => {}
            Some(Method::ChannelClose(close)) => {
                cx.urgent.method(channel, &ChannelCloseOk {});
                self.tell_closers(&Err(Loss::of_channel(close).error), cx);
            }
            Some(Method::ChannelCloseOk(_)) => {
                (self.channel, self.acks_in_doubt) = (Channel::None, 0);
                self.tell_closers(&Ok(()), cx);
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn receive_content(&mut self, content: Content, cx: &mut Context) -> Result<()> {
        match Method::parse(&content.method)? {
            Method::BasicDeliver(deliver) => {
                let position = self.position_of_tag(deliver.consumer_tag);
                if position.is_none() && self.answers_lookup(deliver, &content, cx)? {
                    return Ok(());
                }
                self.deliver(position, deliver.delivery_tag, deliver.redelivered, content, cx)
            }
            Method::BasicGetOk(BasicGetOk { delivery_tag, redelivered, .. }) => {
                self.fetched(delivery_tag, redelivered, &content, cx)
            }
            Method::BasicReturn(method) => {
                if !self.publishes.returned(method, &content, cx) && self.is_plain() {
                    self.keep_returned(&content);
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn fetched(
        &mut self,
        tag: u64,
        redelivered: bool,
        content: &Content,
        cx: &mut Context,
    ) -> Result<()> {
        let asker = self.calls.answered(BasicGet::ID)?;
        let receipt = self.ledger.record(tag, None)?;
        if self.unanswered_recovers > 0 {
            self.ledger.forget_all();
        }
        cx.counters.delivered += 1;
        match asker {
            Asker::Caller(caller) if cx.callers.is_waiting(caller) => {
                // No prefetch limit bounds how many read buffers fetched messages could pin.
                let arrival =
                    Arrival { content: content.detached(), receipt: Some(receipt), redelivered };
                cx.answer(caller, Ok(Reply::Message(Box::new(arrival))));
            }
            _ => _ = self.ledger.settle(receipt, Settlement::HandBack, cx),
        }
        Ok(())
    }

    fn keep_returned(&mut self, content: &Content) {
        self.returned.push_back(content.detached());
        self.returned_bytes += content.size();
        while (self.returned.len() > RETURNED_MESSAGES || self.returned_bytes > RETURNED_BYTES)
            && let Some(oldest) = self.returned.pop_front()
        {
            self.returned_bytes -= oldest.size();
        }
    }
}
