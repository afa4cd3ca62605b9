//! The user's own channel. It does as it is told, in order, and ends with its first channel.

mod call;
mod consumers;
mod ending;
mod inbound;
mod outbound;
mod returned;

use std::collections::VecDeque;
use std::time::Instant;

use bytes::Bytes;

use self::call::Call;
pub use self::call::{Command, Mode};
use self::consumers::Consumers;
use self::returned::Returned;
use super::caller::Caller;
use super::channel::{Channel, Conditions, Lifecycle};
use super::consumer::{
    Arrival, Consume, ConsumerId, Flush, Inbox, LostAcks, Receipt, Settlement, Unacked,
};
use super::publisher::{Abandon, Backlog, PublishId, Slots, Submitted, Ticket, Unconfirmed};
use super::timer::earliest;
use crate::config::{Options, PREFETCH};
use crate::error::{Error, Result};
use crate::wire::method::BasicPublish;
use crate::wire::{FrameLimit, Message, Name};

/// The most requests that are written and not answered.
const PIPELINE: usize = 256;

pub struct PlainChannel {
    channel: Channel<Call>,
    /// Each with its turn: publishes with earlier tickets go first.
    calls: VecDeque<(Ticket, Call)>,
    pub slots: Slots,
    backlog: Backlog,
    unconfirmed: Unconfirmed,
    pub returned: Returned,
    pub unacked: Unacked,
    lost_acks: LostAcks,
    consumers: Consumers,
    mode: Option<Mode>,
    /// For consumers that ask for none of their own. `None` while they share one.
    prefetch: Option<u16>,
    has_shared_prefetch: bool,
    /// Between `basic.recover` and its reply, deliveries have tags that the broker has forgotten.
    unanswered_recovers: usize,
    /// Who waits for it to open, and to close.
    opener: Option<Caller<()>>,
    closers: Vec<Caller<()>>,
    /// Whether the whole client is closing.
    is_closing: bool,
    /// Why it takes no more work.
    ended: Option<Error>,
}

impl PlainChannel {
    pub fn new(options: &Options, opener: Caller<()>) -> Self {
        Self {
            channel: Channel::default(),
            calls: VecDeque::new(),
            slots: Slots::new(options),
            backlog: Backlog::default(),
            unconfirmed: Unconfirmed::default(),
            returned: Returned::default(),
            unacked: Unacked::default(),
            lost_acks: LostAcks::default(),
            consumers: Consumers::default(),
            mode: None,
            prefetch: Some(PREFETCH),
            has_shared_prefetch: false,
            unanswered_recovers: 0,
            opener: Some(opener),
            closers: Vec::new(),
            is_closing: false,
            ended: None,
        }
    }

    // What the user asks.

    #[inline]
    pub fn check_usable(&self) -> Result<()> {
        match &self.ended {
            Some(cause) => Err(cause.clone()),
            None if self.closers.is_empty() => Ok(()),
            None => Err(Error::channel_closed()),
        }
    }

    pub fn command(
        &mut self,
        command: Command,
        caller: Caller<Bytes>,
        limit: FrameLimit,
    ) -> Result<()> {
        match &command {
            Command::Request(request) => _ = request.clone().within(limit)?,
            // A prefetch for each consumer would lift the shared one.
            &Command::Qos { prefetch, global } => self.prefetch = (!global).then_some(prefetch),
            Command::Select(mode) => _ = self.select(*mode)?,
            Command::Recover => {}
        }
        self.call(Call::Command(command, Some(caller)));
        Ok(())
    }

    pub fn get(&mut self, queue: Name, caller: Caller<Option<Arrival>>) {
        self.call(Call::Get(queue, caller));
    }

    /// Has the next publishes confirmed.
    #[inline]
    pub fn require_confirms(&mut self) -> Result<()> {
        if self.select(Mode::Confirms)? {
            self.call(Call::Command(Command::Select(Mode::Confirms), None));
        }
        Ok(())
    }

    #[inline]
    pub fn submit(&mut self, route: BasicPublish<'_>, message: Message) -> Submitted {
        self.backlog.submit(0, route, message, &mut self.slots)
    }

    pub fn abandon(&mut self, id: PublishId, how: Abandon) {
        if self.slots.abandon(id, how).is_some() {
            self.backlog.withdraw(id, &mut self.slots);
        }
    }

    pub fn subscribe(
        &mut self,
        queue: &Name,
        mut consume: Consume,
        starter: Caller<()>,
        limit: FrameLimit,
    ) -> Result<ConsumerId> {
        consume.prefetch = consume.prefetch.or(self.prefetch);
        let (id, tag) = self.consumers.add(&consume, starter)?;
        match consume.request(queue, tag.short(), limit) {
            Ok(request) => {
                if let Some(prefetch) = consume.prefetch {
                    self.call(Call::Command(Command::Qos { prefetch, global: false }, None));
                }
                self.call(Call::Consume(id, request));
            }
            Err(error) => self.silence(id, Err(error)),
        }
        Ok(id)
    }

    pub fn inbox(&mut self, id: ConsumerId) -> Option<&mut Inbox> {
        self.consumers.get(id).map(|consumer| &mut consumer.inbox)
    }

    pub fn inboxes(&mut self) -> impl Iterator<Item = &mut Inbox> {
        self.consumers.inboxes()
    }

    /// Stops the intake. What has arrived can still be taken.
    pub fn cancel(&mut self, id: ConsumerId) {
        if let Some(consumer) =
            self.consumers.get(id).filter(|it| !it.is_cancelled && !it.is_silent)
        {
            consumer.is_cancelled = true;
            let tag = consumer.tag.clone();
            self.call(Call::Cancel(id, tag));
        }
    }

    /// The consumer's handle is gone. Its messages go back once the broker has cancelled it.
    pub fn unsubscribe(&mut self, id: ConsumerId) {
        self.cancel(id);
        self.consumers.touch(id).into_iter().for_each(|consumer| consumer.is_dropped = true);
    }

    /// The receipt must be current.
    pub fn settle(&mut self, receipt: Receipt, how: Settlement) -> Result<()> {
        let is_gone = |consumers: &mut Consumers| {
            receipt.consumer.is_some_and(|it| consumers.get(it).is_none())
        };
        let how = match (how, self.consumers.reads_stream(receipt.consumer)) {
            (Settlement::Hold, false) if is_gone(&mut self.consumers) => Settlement::HandBack,
            // A stream skips a refused message, and up to RabbitMQ 3.12 closes the connection.
            (Settlement::Reject, true) => Settlement::Ack,
            (Settlement::Requeue | Settlement::HandBack | Settlement::RequeueAt(_), true) => {
                let text = "a stream cannot take a message back; on a plain channel that ends the \
                            consumer, so consume again from the message's offset";
                receipt.consumer.into_iter().for_each(|id| self.abort(id, Error::invalid(text)));
                return Err(Error::invalid(text));
            }
            _ => how,
        };
        if how == Settlement::Ack {
            self.lost_acks.note_ack();
        }
        self.unacked.settle(receipt, how);
        Ok(())
    }

    pub fn flush(&mut self, flush: Flush, caller: Caller<()>) {
        match self.ended {
            Some(_) => _ = caller.answer(self.lost_acks.answer(flush)),
            None => self.call(Call::Flush(flush, 0, caller)),
        }
    }

    /// Its consumers stop, and it closes once all is answered. Without a `closer`, the whole client
    /// is closing.
    pub fn wind_down(&mut self, closer: Option<Caller<()>>) {
        if closer.is_none() {
            self.is_closing = true;
            self.lost_acks.note_closing(self.unacked.unwritten_acks());
        }
        self.closers.extend(closer);
        let ids: Vec<_> = self.consumers.touch_all().map(|(id, _)| *id).collect();
        ids.into_iter().for_each(|id| self.cancel(id));
        for (_, consumer) in self.consumers.touch_all() {
            consumer.inbox.forget_unacked();
            consumer.end(Ok(()));
        }
        if self.channel.is_closed() {
            self.tell_closers(&Ok(()));
        }
    }

    fn call(&mut self, call: Call) {
        self.calls.push_back((self.slots.next_ticket(), call));
    }

    /// Returns whether the mode is new.
    #[inline]
    fn select(&mut self, mode: Mode) -> Result<bool> {
        match self.mode {
            Some(other) if other != mode => {
                Err(Error::invalid("a channel cannot use both confirms and transactions"))
            }
            _ => Ok(self.mode.replace(mode).is_none()),
        }
    }

    fn abort(&mut self, id: ConsumerId, error: Error) {
        self.cancel(id);
        self.consumers.touch(id).into_iter().for_each(|consumer| consumer.end(Err(error.clone())));
    }

    /// The broker sends the consumer no more.
    fn silence(&mut self, id: ConsumerId, result: Result<()>) {
        if let Some(consumer) = self.consumers.touch(id) {
            consumer.is_silent = true;
            consumer.end(result);
        }
    }

    // What the session tells and asks.

    #[inline]
    pub fn lifecycle(&mut self) -> &mut Lifecycle {
        &mut self.channel
    }

    pub fn wants_a_channel(&self) -> bool {
        self.opener.as_ref().is_some_and(Caller::is_waiting)
    }

    /// Whether closing the connection now would lose nothing.
    pub fn is_settled(&self) -> bool {
        !self.has_work() && !self.unacked.was_used() && !self.channel.is_closing()
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        earliest([self.slots.timer.next(), self.unacked.deadline(now)])
    }

    fn has_work(&self) -> bool {
        !self.calls.is_empty() || self.channel.asked().len() > 0 || self.slots.is_pending()
    }

    fn hand_back(&mut self, receipts: impl IntoIterator<Item = Receipt>) {
        for receipt in receipts {
            if self.unacked.is_current(receipt) && !self.consumers.reads_stream(receipt.consumer) {
                self.unacked.settle(receipt, Settlement::HandBack);
            }
        }
    }

    /// Acts on the time, and on what the user has done.
    pub fn advance(&mut self, conditions: &Conditions) {
        let now = conditions.now;
        self.backlog.date(now, &mut self.slots);
        if self.slots.timer.fires(now) {
            let cause = conditions.timed_out(self.slots.timeout());
            self.unconfirmed.fail_overdue(&cause, now, &mut self.slots);
            // Nobody hears of an unconfirmed publish that fails, so a commit must not go on.
            if self.backlog.fail_overdue(&cause, now, &mut self.slots)
                && !self.unconfirmed.is_confirming()
            {
                self.ended.get_or_insert(cause);
            }
        }
        self.backlog.admit(&mut self.slots);
        while let Some((receipt, _)) = self.unacked.due(now) {
            self.hand_back([receipt]);
        }
        for (id, mut inbox) in self.consumers.tidy(&mut self.slots.wakeups) {
            let held = self.unacked.release(id);
            self.hand_back(held);
            self.hand_back(
                std::iter::from_fn(|| inbox.pop()).filter_map(|arrival| arrival.receipt),
            );
        }
    }
}
