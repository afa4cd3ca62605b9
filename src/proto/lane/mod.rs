//! A lane: the work that shares one channel, and that waits for the next when the channel is lost.

mod consumers;
mod inbound;
mod lookups;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::assembly::{Assembly, Content};
use super::callers::{CallerId, Reply};
use super::calls::{Asker, Calls, OnLoss, Request};
use super::context::Context;
use super::ledger::{Ledger, Receipt, Settlement};
use super::loss::{Loss, Scope};
use super::publishes::Publishes;
use super::subscription::{State, Subscription, SubscriptionId};
use super::topology::Entity;
use crate::config::PREFETCH;
use crate::error::{Error, ErrorKind, ReplyCode, Result};
use crate::wire::method::{
    BasicQos, BasicRecover, ChannelClose, ChannelOpen, ConfirmSelect, TxSelect,
};
use crate::wire::{Method, MethodId, Outbox};

#[derive(Clone, Debug)]
pub enum Purpose {
    /// Declarations. The only lane that is not held up while entities are restored.
    Building,
    /// Other requests of the queue and exchange handles.
    Requests,
    Publishing,
    /// One consumer of this queue.
    Consuming(Arc<Entity>),
    /// `basic.get` on one queue. It has a channel only while a message is out.
    Fetching,
    /// The user's own channel. It ends with its first channel.
    Plain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    None,
    /// Until `channel.open-ok`. Work follows the request without waiting.
    Opening(u16),
    Open(u16),
    /// Until `channel.close-ok`, before which the number must not be used again.
    Closing(u16),
}

pub struct Lane {
    pub purpose: Purpose,
    pub channel: Channel,
    /// Whether the lane is in the line of those with something to do.
    pub is_listed: bool,
    /// Whether it is in the line of those that wait for a channel.
    pub is_parked: bool,
    /// Whether its handles are gone.
    pub is_released: bool,
    pub calls: Calls,
    pub publishes: Publishes,
    ledger: Ledger,
    /// In the order of their ids.
    subscriptions: Vec<Subscription>,
    consumer_tags: BTreeMap<Box<[u8]>, SubscriptionId>,
    subscribed: u64,
    assembly: Assembly,
    /// Why the lane takes no more work.
    ended: Option<Error>,
    /// Who waits for a plain channel to open, and to close.
    opener: Option<CallerId>,
    closers: Vec<CallerId>,
    /// `confirm.select` or `tx.select`, if a plain channel has been asked for one.
    mode: Option<MethodId>,
    /// For consumers that ask for none of their own. `None` while they share one.
    prefetch: Option<u16>,
    has_shared_prefetch: bool,
    /// Between `basic.recover` and its reply, deliveries have tags that the broker has forgotten.
    unanswered_recovers: usize,
    /// Whether a stray delivery might be one that must not be nacked.
    has_unusual_consumers: bool,
    /// Returned messages that no publisher waited for.
    returned: VecDeque<Content>,
    returned_bytes: usize,
    /// Acks that `close` found unwritten, until the broker has closed the channel behind them.
    acks_in_doubt: usize,
}

impl Lane {
    pub fn new(purpose: Purpose, opener: Option<CallerId>) -> Self {
        let is_vetted = matches!(purpose, Purpose::Publishing);
        Self {
            purpose,
            channel: Channel::None,
            is_listed: false,
            is_parked: false,
            is_released: false,
            calls: Calls::default(),
            publishes: if is_vetted { Publishes::vetted() } else { Publishes::default() },
            ledger: Ledger::default(),
            subscriptions: Vec::new(),
            consumer_tags: BTreeMap::new(),
            subscribed: 0,
            assembly: Assembly::default(),
            ended: None,
            opener,
            closers: Vec::new(),
            mode: None,
            prefetch: Some(PREFETCH),
            has_shared_prefetch: false,
            unanswered_recovers: 0,
            has_unusual_consumers: false,
            returned: VecDeque::new(),
            returned_bytes: 0,
            acks_in_doubt: 0,
        }
    }

    fn is_plain(&self) -> bool {
        matches!(self.purpose, Purpose::Plain)
    }

    #[inline]
    pub fn check_usable(&self) -> Result<()> {
        match &self.ended {
            Some(cause) => Err(cause.clone()),
            None if self.closers.is_empty() => Ok(()),
            None => Err(channel_closed()),
        }
    }

    pub fn call(&mut self, request: Request, asker: Asker) {
        self.calls.push(request, asker, self.publishes.next_ticket());
    }

    /// Takes note of a setting that the user has asked for.
    pub fn note_asked(&mut self, request: &Request) -> Result<()> {
        match Method::parse(&request.payload)? {
            Method::ConfirmSelect(_) | Method::TxSelect(_) => _ = self.select(request.id)?,
            // A prefetch for each consumer would lift the shared one.
            Method::BasicQos(qos) => self.prefetch = (!qos.global).then_some(qos.prefetch_count),
            _ => {}
        }
        Ok(())
    }

    /// Puts a plain channel in confirm or transaction mode. The broker allows only one of them.
    /// Returns whether the mode is new.
    fn select(&mut self, mode: MethodId) -> Result<bool> {
        match self.mode {
            Some(other) if other != mode => {
                Err(Error::invalid("a channel cannot use both confirms and transactions"))
            }
            _ => Ok(self.mode.replace(mode).is_none()),
        }
    }

    /// Has the next publishes confirmed, as they always are on the client's own lane.
    #[inline]
    pub fn require_confirms(&mut self) -> Result<()> {
        if self.is_plain() && self.select(ConfirmSelect::ID)? {
            self.call(Request::new(&ConfirmSelect::default(), OnLoss::Moot), Asker::Nobody);
        }
        Ok(())
    }

    #[inline]
    pub fn settle(&mut self, receipt: Receipt, how: Settlement, cx: &mut Context) -> Result<()> {
        self.ledger.settle(receipt, how, cx)?;
        self.acks_in_doubt += usize::from(cx.closing && how == Settlement::Ack);
        // A consumer that has gone holds nothing.
        if let Settlement::Hold(Some(holder)) = how
            && self.subscription(holder).is_none()
        {
            self.ledger.release(holder);
        }
        Ok(())
    }

    pub fn is_stale(&self, receipt: Receipt) -> bool {
        !self.ledger.is_current(receipt)
    }

    pub fn release(&mut self) {
        (self.is_released, self.opener) = (true, None);
    }

    pub fn has_channel(&self) -> bool {
        matches!(self.channel, Channel::Opening(_) | Channel::Open(_))
    }

    pub fn take_returned(&mut self) -> VecDeque<Content> {
        self.returned_bytes = 0;
        std::mem::take(&mut self.returned)
    }

    /// Winds the lane down: its consumers stop, and its channel closes once all is answered.
    pub fn wind_down(&mut self, closer: Option<CallerId>, cx: &mut Context) {
        self.closers.extend(closer);
        self.acks_in_doubt = self.acks_in_doubt.max(self.ledger.unwritten_acks());
        self.stop_consumers(cx);
        if self.channel == Channel::None {
            self.tell_closers(&Ok(()), cx);
        }
    }

    pub fn has_work(&self) -> bool {
        let is_wanted = |subscription: &Subscription| matches!(subscription.state, State::Wanted);
        let has_requests = !self.calls.is_empty() || self.opener.is_some();
        has_requests || self.publishes.is_pending() || self.subscriptions.iter().any(is_wanted)
    }

    /// Whether closing the connection now would lose nothing. A channel that has had deliveries is
    /// closed first, since only its `close-ok` proves that the broker has read the acks.
    pub fn is_settled(&self) -> bool {
        let is_closing = matches!(self.channel, Channel::Closing(_));
        !self.has_work() && !self.ledger.was_used() && !is_closing
    }

    /// Whether a caller is there to be told that there is no channel. What is being recovered
    /// keeps trying, since the channels of a dead connection may still count.
    pub fn can_be_denied(&self) -> bool {
        match self.purpose {
            Purpose::Building | Purpose::Publishing => false,
            Purpose::Consuming(_) => self.subscriptions.iter().all(Subscription::is_new),
            Purpose::Requests | Purpose::Fetching | Purpose::Plain => true,
        }
    }

    pub fn will_free_its_number(&self) -> bool {
        match self.channel {
            Channel::None => false,
            Channel::Closing(_) => true,
            Channel::Opening(_) | Channel::Open(_) => {
                let may_be_spent = !self.calls.is_empty() || self.ledger.is_empty();
                self.is_released || matches!(self.purpose, Purpose::Fetching) && may_be_spent
            }
        }
    }

    pub fn open(&mut self, number: u16) {
        self.channel = Channel::Opening(number);
        if matches!(self.purpose, Purpose::Publishing) {
            self.calls.push_first(&ConfirmSelect::default(), Asker::Nobody);
        }
        self.calls.push_first(&ChannelOpen::default(), Asker::Nobody);
    }

    /// Writes what can be written: settlements, then requests and publishes in the order made.
    pub fn stage(&mut self, out: &mut Outbox, cx: &mut Context) {
        let (Channel::Opening(number) | Channel::Open(number)) = self.channel else { return };
        self.ledger.stage(number, out, cx.now);
        self.start_consumers(cx);
        self.start_lookup(cx);
        while self.ended.is_none() || self.calls.is_next(ChannelOpen::ID) {
            self.publishes.stage(number, self.calls.next_turn(), out, cx);
            let Some(request) = self.calls.next(self.publishes.oldest_unsent(), cx) else { break };
            out.encoded_method(number, &request.payload);
            let payload = request.payload.clone();
            self.note_written(&payload);
        }
        if let Some(reason) = self.reason_to_close(cx) {
            let close = ChannelClose { reply_code: ReplyCode::SUCCESS.0, ..Default::default() };
            out.method(number, &close);
            self.channel = Channel::Closing(number);
            self.interrupt(&Loss::blameless(Scope::Channel, reason), cx);
        }
    }

    /// Some requests change how what follows them is counted.
    fn note_written(&mut self, request: &[u8]) {
        match Method::parse(request) {
            Ok(Method::ConfirmSelect(_)) => self.publishes.start_confirming(),
            Ok(Method::TxSelect(TxSelect {})) => self.ledger.in_transaction = true,
            Ok(Method::BasicQos(BasicQos { prefetch_count, global, .. })) => {
                self.has_shared_prefetch = global && prefetch_count > 0;
            }
            Ok(Method::BasicCancel(_)) => self.ledger.end_burst(),
            Ok(Method::BasicRecover(BasicRecover { .. })) => {
                self.unanswered_recovers += 1;
                self.ledger.forget_all();
                self.subscriptions.iter_mut().for_each(Subscription::forget_deliveries);
            }
            _ => {}
        }
    }

    fn reason_to_close(&mut self, cx: &mut Context) -> Option<Error> {
        if let Some(reason) = self.ended.clone().or_else(|| self.reason_to_resubscribe()) {
            return Some(reason);
        }
        if self.publishes.needs_a_new_channel(cx) {
            return Some(cx.timed_out(cx.options.publish_timeout));
        }
        let is_unwanted = self.is_released || !self.closers.is_empty();
        let is_spent = matches!(self.purpose, Purpose::Fetching) && self.ledger.is_empty();
        let needs_closing = is_unwanted || is_spent || cx.closing && self.ledger.was_used();
        (needs_closing && !self.has_work() && self.ledger.has_lingered(cx)).then(channel_closed)
    }

    /// The channel can carry nothing more. Work that can wait for another channel does so.
    pub fn interrupt(&mut self, loss: &Loss, cx: &mut Context) {
        if self.is_plain() && (self.opener.is_none() || loss.scope == Scope::Channel) {
            let ended = Error::new(ErrorKind::Closed, "the channel has ended");
            let is_orderly = loss.error.kind() == ErrorKind::Closed;
            let cause =
                if is_orderly { loss.error.clone() } else { ended.because(loss.error.clone()) };
            return self.end(loss, &cause, cx);
        }
        self.calls.interrupt(loss, cx);
        self.publishes.interrupt(loss, cx);
        self.interrupt_consumer(loss, cx);
        self.forget_channel(loss, cx);
    }

    /// Fails all work, and all that comes later, with `cause`.
    pub fn end(&mut self, loss: &Loss, cause: &Error, cx: &mut Context) {
        let cause = self.ended.get_or_insert_with(|| cause.clone()).clone();
        self.fail_work(loss, &cause, cx);
    }

    /// Fails all present work with `cause`.
    pub fn fail_work(&mut self, loss: &Loss, cause: &Error, cx: &mut Context) {
        self.calls.end(loss, cause, cx);
        self.publishes.interrupt(loss, cx);
        self.publishes.end(cause, cx);
        self.end_consumers(loss, cause, cx);
        if let Some(opener) = self.opener.take() {
            cx.answer(opener, Err(cause.clone()));
        }
        self.forget_channel(loss, cx);
    }

    fn forget_channel(&mut self, loss: &Loss, cx: &mut Context) {
        self.ledger.forget_all();
        self.assembly = Assembly::default();
        let is_own_close = matches!(self.channel, Channel::Closing(_));
        if loss.scope == Scope::Connection || !is_own_close {
            let acks = std::mem::take(&mut self.acks_in_doubt);
            if cx.closing {
                cx.losses.acks(acks, &loss.error);
            }
            self.tell_closers(&Err(loss.error.clone()), cx);
        }
    }

    fn tell_closers(&mut self, result: &Result<()>, cx: &mut Context) {
        for closer in self.closers.drain(..) {
            cx.answer(closer, result.clone().map(|()| Reply::Done));
        }
    }

    pub fn sweep(&mut self, cx: &mut Context) {
        self.calls.prune(cx);
        self.ledger.sweep(cx);
        let dropped_some = self.publishes.sweep(cx);
        // Nobody hears of an unconfirmed publish that fails, so a commit must not go on without it.
        if dropped_some && self.is_plain() && !self.publishes.is_confirming() {
            self.ended.get_or_insert_with(|| cx.timed_out(cx.options.publish_timeout));
        }
    }
}

fn channel_closed() -> Error {
    Error::new(ErrorKind::Closed, "the channel is closed")
}
