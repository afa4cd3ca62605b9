//! One channel's frames, in both directions.

use std::collections::VecDeque;
use std::collections::vec_deque::Drain;
use std::ops::{Deref, DerefMut};

use bytes::Bytes;

use super::assembly::Assembly;
use super::content::{Content, Delivered};
use super::lifecycle::{Lifecycle, State};
use super::loss::Loss;
use super::request::Request;
use crate::error::{Error, Result};
use crate::wire::method::{
    BasicAck, BasicCancel, BasicConsume, BasicDeliver, BasicGet, BasicGetOk, BasicNack,
    ChannelCloseOk, ChannelFlow, ChannelFlowOk,
};
use crate::wire::{Encode, Frame, FrameKind, Method, MethodId, Outbox};

/// A classic queue answers these itself, so the reply to a later request can overtake theirs.
const ANSWERED_BY_QUEUE: [MethodId; 2] = [BasicConsume::ID, BasicCancel::ID];

/// An ack or a nack of publishes. They come in any order, and may span numbers already answered.
#[derive(Clone, Copy, Debug)]
pub struct Confirm {
    pub sequence: u64,
    pub multiple: bool,
    pub is_ack: bool,
}

/// What a frame has meant. `A` says what a request was for.
pub enum Incoming<A> {
    Opened,
    /// With the payload of the broker's method.
    Reply(A, Bytes),
    Delivered(Delivered),
    Fetched(A, Delivered),
    Returned(Content),
    Confirm(Confirm),
    /// The broker has cancelled the consumer with this tag.
    Cancelled(Bytes),
    /// The broker has closed the channel.
    Refused(Loss),
    /// The same, but its close has crossed ours, whose answer is still to come.
    Crossed(Loss),
    /// The broker has answered our close.
    Closed,
}

/// What the method at the head of the arriving message said.
#[derive(Clone, Copy)]
enum Head {
    Deliver { tag: u64, redelivered: bool },
    GetOk { tag: u64, redelivered: bool },
    Return,
}

pub struct Channel<A> {
    lifecycle: Lifecycle,
    /// The requests that are written and not answered.
    asked: VecDeque<(MethodId, A)>,
    head: Head,
    assembly: Assembly,
}

impl<A> Default for Channel<A> {
    fn default() -> Self {
        let (lifecycle, asked, assembly) = Default::default();
        Self { lifecycle, asked, head: Head::Return, assembly }
    }
}

impl<A> Deref for Channel<A> {
    type Target = Lifecycle;

    #[inline]
    fn deref(&self) -> &Lifecycle {
        &self.lifecycle
    }
}

impl<A> DerefMut for Channel<A> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Lifecycle {
        &mut self.lifecycle
    }
}

impl<A> Channel<A> {
    pub fn asked(&self) -> impl ExactSizeIterator<Item = &A> {
        self.asked.iter().map(|(_, asker)| asker)
    }

    /// Whether a later request's reply could come before that of the last.
    pub fn may_be_overtaken(&self) -> bool {
        self.asked.back().is_some_and(|(id, _)| ANSWERED_BY_QUEUE.contains(id))
    }

    pub fn ask(&mut self, method: &impl Encode, asker: A, out: &mut Outbox) {
        out.method(self.number(), method);
        self.asked.push_back((method.id(), asker));
    }

    pub fn request(&mut self, request: &Request, asker: A, out: &mut Outbox) {
        out.encoded_method(self.number(), &request.payload);
        self.asked.push_back((request.id, asker));
    }

    /// A request that changes nothing. By its reply, the broker has read all that came before it,
    /// and has sent all that the channel had for us.
    pub fn round_trip(&mut self, asker: A, out: &mut Outbox) {
        self.ask(&ChannelFlow { active: true }, asker, out);
    }

    /// The requests that will get no answer now that the channel has ended, oldest first.
    pub fn unanswered(&mut self) -> Drain<'_, (MethodId, A)> {
        self.assembly = Assembly::default();
        self.asked.drain(..)
    }

    /// Takes the payload of a frame that is the whole body of a delivery. That is the usual case,
    /// and [`receive`](Self::receive) would copy the delivery into and out of an [`Incoming`].
    #[inline(always)]
    pub fn receive_whole_body(&mut self, frame: &mut Frame<Bytes>) -> Option<Delivered> {
        let (State::Open, FrameKind::Body, Head::Deliver { tag, redelivered }) =
            (self.state, frame.kind, self.head)
        else {
            return None;
        };
        let (method, properties) = self.assembly.take_head(frame.payload.len())?;
        let content = Content { method, properties, body: std::mem::take(&mut frame.payload) };
        Some(Delivered { tag, redelivered, content })
    }

    /// Answers to the broker's own requests go into `urgent`. An error ends the connection.
    #[inline(always)]
    pub fn receive(
        &mut self,
        frame: Frame<Bytes>,
        urgent: &mut Outbox,
    ) -> Result<Option<Incoming<A>>> {
        let content = match frame.kind {
            _ if self.state != State::Open => return self.receive_while_not_open(frame, urgent),
            FrameKind::Method => return self.receive_method(frame.payload, urgent),
            FrameKind::Header => self.assembly.header(frame.payload)?,
            FrameKind::Body => self.assembly.body(frame.payload)?,
            FrameKind::Heartbeat => None,
        };
        let Some(content) = content else { return Ok(None) };
        Ok(Some(match self.head {
            Head::Deliver { tag, redelivered } => {
                Incoming::Delivered(Delivered { tag, redelivered, content })
            }
            Head::GetOk { tag, redelivered } => {
                // No prefetch bounds how many read buffers fetched messages could pin.
                let delivered = Delivered { tag, redelivered, content: content.detached() };
                Incoming::Fetched(self.answered(BasicGet::ID)?, delivered)
            }
            Head::Return => Incoming::Returned(content),
        }))
    }

    #[inline(always)]
    fn receive_method(
        &mut self,
        payload: Bytes,
        urgent: &mut Outbox,
    ) -> Result<Option<Incoming<A>>> {
        self.assembly.expect_method()?;
        self.head = match Method::parse(&payload)? {
            Method::BasicDeliver(BasicDeliver { delivery_tag: tag, redelivered, .. }) => {
                Head::Deliver { tag, redelivered }
            }
            Method::BasicGetOk(BasicGetOk { delivery_tag: tag, redelivered, .. }) => {
                Head::GetOk { tag, redelivered }
            }
            Method::BasicReturn(_) => Head::Return,
            other => return self.receive_without_content(other, &payload, urgent),
        };
        self.assembly.begin(payload);
        Ok(None)
    }

    fn receive_without_content(
        &mut self,
        method: Method<'_>,
        payload: &Bytes,
        urgent: &mut Outbox,
    ) -> Result<Option<Incoming<A>>> {
        Ok(Some(match method {
            Method::BasicAck(BasicAck { delivery_tag: sequence, multiple }) => {
                Incoming::Confirm(Confirm { sequence, multiple, is_ack: true })
            }
            Method::BasicNack(BasicNack { delivery_tag: sequence, multiple, .. }) => {
                Incoming::Confirm(Confirm { sequence, multiple, is_ack: false })
            }
            Method::BasicCancel(cancel) => {
                Incoming::Cancelled(payload.slice_ref(cancel.consumer_tag.as_bytes()))
            }
            // RabbitMQ never asks: it stops reading instead.
            Method::ChannelFlow(flow) => {
                urgent.method(self.number(), &ChannelFlowOk { active: flow.active });
                return Ok(None);
            }
            Method::ChannelClose(close) => {
                urgent.method(self.number(), &ChannelCloseOk {});
                self.state = State::Closed;
                Incoming::Refused(Loss::of_channel(close))
            }
            reply => {
                let unexpected = || Error::protocol(format_args!("an unexpected {:?}", reply.id()));
                let asker = self.answered(reply.answers().ok_or_else(unexpected)?)?;
                Incoming::Reply(asker, Bytes::copy_from_slice(payload))
            }
        }))
    }

    fn answered(&mut self, request: MethodId) -> Result<A> {
        let is_next = |(id, _): &(_, _)| *id == request || !ANSWERED_BY_QUEUE.contains(id);
        let answered =
            self.asked.iter().position(is_next).filter(|at| self.asked[*at].0 == request);
        let answered = answered.and_then(|at| self.asked.remove(at));
        answered.map(|it| it.1).ok_or_else(|| Error::protocol("a reply that nothing asked for"))
    }

    /// What comes before `open-ok` is left over from the number's last channel. After our close
    /// only the broker's `close-ok` counts, even if its own close crosses ours.
    fn receive_while_not_open(
        &mut self,
        Frame { kind, payload, .. }: Frame<Bytes>,
        urgent: &mut Outbox,
    ) -> Result<Option<Incoming<A>>> {
        if kind != FrameKind::Method {
            return Ok(None);
        }
        Ok(match (self.state, Method::parse(&payload)?) {
            (State::Opening, Method::ChannelOpenOk(_)) => {
                self.state = State::Open;
                Some(Incoming::Opened)
            }
            (State::Opening, close @ Method::ChannelClose(_)) => {
                self.receive_without_content(close, &payload, urgent)?
            }
            (State::Closing, Method::ChannelClose(close)) => {
                urgent.method(self.number(), &ChannelCloseOk {});
                Some(Incoming::Crossed(Loss::of_channel(close)))
            }
            (State::Closing, Method::ChannelCloseOk(_)) => {
                self.state = State::Closed;
                Some(Incoming::Closed)
            }
            _ => None,
        })
    }
}
