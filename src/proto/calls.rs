//! One lane's requests. The broker answers nearly all of them in order, so they are pipelined.

use std::collections::VecDeque;

use bytes::Bytes;

use super::callers::{CallerId, Reply};
use super::context::Context;
use super::loss::{Blame, Loss, Scope};
use super::publishes::Ticket;
use super::subscription::SubscriptionId;
use super::topology::EntityId;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::method::{BasicCancel, BasicConsume, BasicQos, ConfirmSelect, TxSelect};
use crate::wire::{Encode, MethodId};

/// A refusal makes the broker discard the requests behind it, so this bounds what is sent again.
const PIPELINE: usize = 32;

/// A classic queue answers these itself, so the reply to a later request could overtake theirs.
const ANSWERED_BY_QUEUE: [MethodId; 2] = [BasicConsume::ID, BasicCancel::ID];

/// Later work counts on these from the moment that they are asked for.
const SETTINGS: [MethodId; 3] = [BasicQos::ID, ConfirmSelect::ID, TxSelect::ID];

/// What becomes of a request whose channel is lost before it is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnLoss {
    /// It is sent again, since doing it twice is harmless.
    Repeat,
    /// It fails as unknown.
    Fail,
    /// It counts as done, since it concerned only that channel.
    Moot,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub(super) id: MethodId,
    pub(super) payload: Bytes,
    on_loss: OnLoss,
}

impl Request {
    pub fn new(method: &impl Encode, on_loss: OnLoss) -> Self {
        Self { id: method.id(), payload: method.to_bytes(), on_loss }
    }
}

/// Who the reply is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Asker {
    Nobody,
    Caller(CallerId),
    Build(EntityId),
    Subscription(SubscriptionId),
}

impl Asker {
    /// Subscriptions are told nothing here: they watch their channel.
    pub fn tell(self, result: Result<Reply>, cx: &mut Context) {
        match self {
            Self::Caller(caller) => cx.answer(caller, result),
            Self::Build(entity) => cx.build_replies.push((entity, result)),
            Self::Nobody | Self::Subscription(_) => {}
        }
    }
}

struct Call {
    request: Request,
    asker: Asker,
    /// Publishes with earlier tickets go first.
    turn: Ticket,
}

impl Call {
    fn is_unwanted(&self, cx: &Context) -> bool {
        matches!(self.asker, Asker::Caller(caller) if !cx.callers.is_waiting(caller))
            && !SETTINGS.contains(&self.request.id)
    }
}

#[derive(Default)]
pub struct Calls {
    unsent: VecDeque<Call>,
    sent: VecDeque<Call>,
    /// The request that was the oldest when the broker last crashed, until it is answered.
    suspect: Option<Bytes>,
}

impl Calls {
    pub fn is_empty(&self) -> bool {
        self.unsent.is_empty() && self.sent.is_empty()
    }

    pub fn push(&mut self, request: Request, asker: Asker, turn: Ticket) {
        self.unsent.push_back(Call { request, asker, turn });
    }

    /// Puts a request that prepares a new channel ahead of all other work.
    pub fn push_first(&mut self, method: &impl Encode, asker: Asker) {
        let request = Request::new(method, OnLoss::Moot);
        self.unsent.push_front(Call { request, asker, turn: Ticket::default() });
    }

    pub fn is_next(&self, method: MethodId) -> bool {
        self.unsent.front().is_some_and(|call| call.request.id == method)
    }

    /// The turn of the next request, which no publish may overtake.
    pub fn next_turn(&self) -> Option<Ticket> {
        self.unsent.front().map(|call| call.turn)
    }

    /// The next request to write, if its turn has come. It then counts as sent.
    pub fn next(&mut self, oldest_publish: Option<Ticket>, cx: &mut Context) -> Option<&Request> {
        let may_be_overtaken = |call: &Call| ANSWERED_BY_QUEUE.contains(&call.request.id);
        while self.sent.len() < PIPELINE && !self.sent.back().is_some_and(may_be_overtaken) {
            let due = |call: &mut Call| oldest_publish.is_none_or(|ticket| call.turn <= ticket);
            let call = self.unsent.pop_front_if(due)?;
            match cx.frame_limit.check("the request's arguments", call.request.payload.len()) {
                _ if call.is_unwanted(cx) => {}
                Err(error) => call.asker.tell(Err(error), cx),
                Ok(()) => {
                    self.sent.push_back(call);
                    return self.sent.back().map(|call| &call.request);
                }
            }
        }
        None
    }

    /// Who asked the `request` that the broker has now answered.
    pub fn answered(&mut self, request: MethodId) -> Result<Asker> {
        let call = self.sent.pop_front_if(|call| call.request.id == request);
        let call = call.ok_or_else(|| Error::protocol("a reply that nothing asked for"))?;
        self.suspect.take_if(|suspect| *suspect == call.request.payload);
        Ok(call.asker)
    }

    /// Drops the requests that wait for a channel.
    pub fn forget(&mut self) {
        self.unsent.clear();
    }

    /// Drops unsent requests whose callers have left, so that an outage does not pile them up.
    pub fn prune(&mut self, cx: &Context) {
        self.unsent.retain(|call| !call.is_unwanted(cx));
    }

    /// Fails the request that caused `loss`, and readies the others for the next channel.
    pub fn interrupt(&mut self, loss: &Loss, cx: &mut Context) {
        self.convict(loss, cx);
        let in_doubt = if loss.scope == Scope::Connection { self.sent.len() } else { 0 };
        let calls = self.sent.drain(..).chain(self.unsent.drain(..)).enumerate();
        let survivors = calls.filter_map(|(position, call)| {
            match call.request.on_loss {
                OnLoss::Moot => call.asker.tell(Ok(Reply::Done), cx),
                OnLoss::Fail if position < in_doubt => call.asker.tell(Err(unknown(loss)), cx),
                _ => return Some(call),
            }
            None
        });
        self.unsent = survivors.collect();
    }

    /// Fails every request, since there will be no other channel.
    pub fn end(&mut self, loss: &Loss, cause: &Error, cx: &mut Context) {
        self.convict(loss, cx);
        let sent = self.sent.drain(..).map(|call| (call, true));
        for (call, was_sent) in sent.chain(self.unsent.drain(..).map(|call| (call, false))) {
            let result = match call.request.on_loss {
                OnLoss::Moot => Ok(Reply::Done),
                _ if was_sent && loss.scope == Scope::Connection => Err(unknown(loss)),
                _ => Err(cause.clone()),
            };
            call.asker.tell(result, cx);
        }
    }

    /// Only the oldest request can be guilty. One that is there for two crashes is taken to be.
    fn convict(&mut self, loss: &Loss, cx: &mut Context) {
        let guilty = self.sent.pop_front_if(|call| match loss.blames(call.request.id) {
            Blame::Named => true,
            Blame::Possible => {
                let payload = &call.request.payload;
                self.suspect.replace(payload.clone()).as_ref() == Some(payload)
            }
            Blame::None => false,
        });
        if let Some(call) = guilty {
            call.asker.tell(Err(loss.refusal("request")), cx);
        }
    }
}

fn unknown(loss: &Loss) -> Error {
    let text = "the request may or may not have taken effect";
    Error::new(ErrorKind::Unknown, text).because(loss.error.clone())
}
