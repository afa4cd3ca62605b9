//! A consumer of a queue, with a channel of its own. It subscribes again whatever ends that.

mod inbound;
mod interruption;
mod outbound;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant, SystemTime};

use super::consume::Consume;
use super::inbox::Inbox;
use super::lost_acks::{Flush, LostAcks};
use super::prefetch::PrefetchGuard;
use super::retry::Retry;
use super::stream::StreamReader;
use super::subscription::Subscription;
use super::unacked::{Arrival, ConsumerId, Receipt, Settlement, Unacked};
use crate::config::PREFETCH;
use crate::error::{Error, Result};
use crate::proto::caller::Caller;
use crate::proto::channel::{Channel, Conditions, Lifecycle};
use crate::proto::entity::Entity;
use crate::proto::event::Event;
use crate::proto::rabbitmq::QueueType;
use crate::proto::timer::earliest;

/// What a consumer starts with.
pub struct Start {
    pub queue: Arc<Entity>,
    pub consume: Consume,
    /// Whether the queue is a quorum queue in which messages wait.
    pub has_backlog: bool,
    /// The error with which to end if the queue is a stream.
    pub stream_refusal: Option<Error>,
    pub clock: fn() -> SystemTime,
}

/// What the session has to act on.
pub enum Report {
    NeedsRepair(Arc<Entity>),
    NeedsType(Arc<Entity>),
    /// The connected broker has no replica of the stream.
    NeedsAnotherBroker(Error),
    /// So many acks were lost while the client was closing.
    LostAcks(u64, Error),
    Event(Event),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// Waits for the user to ask for a delivery.
    Unasked,
    /// To be started when there is a channel.
    Wanted,
    Starting,
    Active,
    /// Cancelled by the broker. What follows depends on the queue's type.
    Revoked,
    Paused(Instant),
    /// Waits for its queue to be made sure of.
    Repairing,
    /// The user has cancelled it, and the broker has yet to say that it sends no more.
    Cancelling,
    Ended,
}

/// What a request was for.
enum Asked {
    Consume,
    /// With the [mark](LostAcks::mark) of the acks before it.
    Cancel(u64),
    Flush(Flush, u64, Caller<()>),
    Other,
}

pub struct ConsumeChannel {
    pub queue: Arc<Entity>,
    pub unacked: Unacked,
    pub inbox: Inbox,
    pub interruptions: u64,
    channel: Channel<Asked>,
    state: State,
    subscription: Subscription,
    guard: PrefetchGuard,
    stream: Option<StreamReader>,
    stream_refusal: Option<Error>,
    retry: Retry,
    lost_acks: LostAcks,
    /// Who waits for the first start.
    starter: Option<Caller<()>>,
    flushes: Vec<(Flush, Caller<()>)>,
    /// Whether the user's handle is gone, and whether the whole client is closing.
    is_dropped: bool,
    is_closing: bool,
    /// Until then, the broker may hold messages for a dead connection of ours.
    may_linger_until: Option<Instant>,
    request_timeout: Duration,
    reports: VecDeque<Report>,
}

impl ConsumeChannel {
    pub fn new(start: Start, starter: Caller<()>, request_timeout: Duration, now: Instant) -> Self {
        let Start { queue, consume, has_backlog, stream_refusal, clock } = start;
        let mut consumer = Self {
            unacked: Unacked::default(),
            inbox: Inbox::default(),
            interruptions: 0,
            channel: Channel::default(),
            state: State::Wanted,
            guard: PrefetchGuard::new(consume.prefetch.unwrap_or(PREFETCH), has_backlog),
            stream: StreamReader::new(&queue, &consume, now, clock),
            stream_refusal,
            subscription: Subscription::new(consume),
            retry: Retry::default(),
            lost_acks: LostAcks::default(),
            starter: Some(starter),
            flushes: Vec::new(),
            is_dropped: false,
            is_closing: false,
            may_linger_until: None,
            request_timeout,
            reports: VecDeque::new(),
            queue,
        };
        consumer.refuse_stream();
        if has_backlog {
            consumer.starter.take().map(|starter| starter.answer(Ok(())));
            consumer.want();
        }
        consumer
    }

    // What the user asks.

    #[inline]
    pub fn take(&mut self) -> Option<Arrival> {
        if self.stream.as_ref().is_some_and(StreamReader::withholds) {
            return None;
        }
        let arrival = self.inbox.pop()?;
        if !arrival.redelivered {
            self.lost_acks.note_new_message_taken();
        }
        Some(arrival)
    }

    /// Whether the user's wait for a delivery gives the channel something to do.
    pub fn is_moved_by_asking(&self) -> bool {
        self.guard.is_narrow() || self.state == State::Unasked
    }

    /// The receipt must be current.
    #[inline]
    pub fn settle(&mut self, receipt: Receipt, how: Settlement) {
        // A consumer that has gone holds nothing.
        let how =
            if how == Settlement::Hold && self.is_over() { Settlement::HandBack } else { how };
        let told = self.stream.as_mut().map_or(Some(how), |it| it.settle(receipt.tag, how));
        told.into_iter().for_each(|told| self.unacked.settle(receipt, told));
        if how == Settlement::Ack {
            self.lost_acks.note_ack();
        }
    }

    /// Returns whether the message comes again to a consumer that goes on.
    pub fn settle_stale(&mut self, how: Settlement) -> bool {
        if how == Settlement::Ack && !self.queue.settings.exclusive {
            self.lost_acks.note_stale();
        }
        !self.inbox.has_failed()
    }

    pub fn flush(&mut self, flush: Flush, caller: Caller<()>) {
        self.flushes.push((flush, caller));
    }

    pub fn renew_prefetch(&mut self) {
        let reads_stream = self.stream.as_ref().is_some_and(StreamReader::is_certain);
        self.guard.excused = self.unacked.len();
        self.subscription.wants_renewal = !reads_stream && !self.guard.is_narrow();
    }

    /// Stops the intake. What has arrived can still be taken.
    pub fn cancel(&mut self) {
        match self.state {
            State::Starting | State::Active | State::Revoked => self.state = State::Cancelling,
            State::Cancelling => {}
            _ => self.end(Ok(())),
        }
    }

    /// Cancels the consumer if it has missed nothing since it had been interrupted this often, and
    /// since the broker said that the queue was empty and had so many consumers.
    pub fn cancel_if_drained(&mut self, interruptions: u64, consumers: u32, now: Instant) -> bool {
        let may_linger = consumers > 1 && Some(now) < self.may_linger_until;
        let is_drained = self.is_subscribed() && self.interruptions == interruptions;
        if is_drained && self.inbox.len() == 0 && !may_linger {
            self.cancel();
        }
        matches!(self.state, State::Cancelling | State::Ended)
    }

    pub fn is_subscribed(&self) -> bool {
        self.state == State::Active
    }

    /// The user's handle is gone. Its messages go back once the broker has cancelled it, so that
    /// they are not delivered to it again.
    pub fn unsubscribe(&mut self) {
        self.is_dropped = true;
        self.cancel();
    }

    /// The client is closing. The broker takes back the messages as the channel closes.
    pub fn wind_down(&mut self) {
        self.is_closing = true;
        self.lost_acks.note_closing(self.unacked.unwritten_acks());
        self.cancel();
        self.inbox.forget_unacked();
        self.tell_end(Ok(()));
    }

    // What the session tells and asks.

    pub fn repaired(&mut self, result: Result<()>, conditions: &Conditions) {
        match (self.state, result) {
            (State::Repairing, Ok(())) => self.want(),
            (State::Repairing, Err(error)) => self.refused(error, conditions),
            _ => {}
        }
    }

    pub fn learn_type(&mut self, told: QueueType) {
        self.stream.take_if(|stream| !stream.learn(told));
        self.subscription.told_type = Some(told);
        self.refuse_stream();
    }

    pub fn next_report(&mut self) -> Option<Report> {
        self.reports.pop_front()
    }

    #[inline]
    pub fn take_waker(&mut self) -> Option<Waker> {
        let withholds = self.stream.as_ref().is_some_and(StreamReader::withholds);
        if withholds && !self.inbox.has_ended() { None } else { self.inbox.take_waker() }
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let own = match self.state {
            State::Paused(until) => Some(until),
            State::Active if !self.awaits_consume() => {
                earliest([self.guard.deadline(), self.stream.as_ref().and_then(|it| it.deadline())])
            }
            _ => None,
        };
        earliest([own, self.unacked.deadline(now)])
    }

    #[inline]
    pub fn lifecycle(&mut self) -> &mut Lifecycle {
        &mut self.channel
    }

    pub fn wants_a_channel(&self) -> bool {
        self.state == State::Wanted
    }

    /// Whether a caller is there to be told that there is no channel.
    pub fn is_new(&self) -> bool {
        self.starter.is_some()
    }

    /// Whether it is not on its way back.
    pub fn is_back(&self) -> bool {
        matches!(self.state, State::Active | State::Unasked | State::Cancelling | State::Ended)
    }

    /// Whether closing the connection now would lose nothing. Only the `close-ok` of a channel that
    /// has had deliveries proves that the broker has read the acks.
    pub fn is_settled(&self) -> bool {
        self.state == State::Ended && !self.unacked.was_used() && !self.channel.is_closing()
    }

    fn hand_back(&mut self, arrival: &Arrival) {
        if arrival.redelivered {
            self.lost_acks.note_redelivery_left();
        }
        if let (Some(receipt), false) = (arrival.receipt, self.is_closing) {
            self.settle(receipt, Settlement::HandBack);
        }
    }

    fn started(&mut self) {
        if self.state == State::Starting {
            self.state = State::Active;
            self.retry.note_success();
            self.stream.iter_mut().for_each(StreamReader::note_started);
            self.refuse_stream();
            self.starter.take().map(|starter| starter.answer(Ok(())));
        }
        if !self.guard.is_narrow() {
            self.lost_acks.note_subscribed();
        }
    }

    /// Acts on the time, and on what the user has done.
    pub fn advance(&mut self, now: Instant) {
        while let Some((receipt, kept)) = self.unacked.due(now) {
            match kept {
                Some(arrival) => self.offer(arrival),
                None => self.settle(receipt, Settlement::HandBack),
            }
        }
        match self.state {
            State::Unasked if self.inbox.is_asked() => self.state = State::Wanted,
            State::Paused(until) if until <= now => {
                self.state = State::Repairing;
                self.reports.push_back(Report::NeedsRepair(self.queue.clone()));
            }
            State::Cancelling if !self.subscription.is_live() && !self.awaits_cancel() => {
                self.end(Ok(()));
            }
            _ => {}
        }
        if self.is_over() {
            while let Some(arrival) = self.inbox.pop() {
                self.hand_back(&arrival);
            }
            for receipt in self.unacked.release(ConsumerId::default()) {
                self.settle(receipt, Settlement::HandBack);
            }
        }
        if self.channel.is_closed() {
            for (flush, caller) in self.flushes.drain(..) {
                caller.answer(self.lost_acks.answer(flush));
            }
        }
    }

    fn awaits_consume(&self) -> bool {
        self.channel.asked().any(|asked| matches!(asked, Asked::Consume))
    }

    fn awaits_cancel(&self) -> bool {
        self.channel.asked().any(|asked| matches!(asked, Asked::Cancel(_)))
    }

    /// Whether a cancel may be a consumer timeout that has left the other deliveries with us.
    fn may_keep_its_channel(&self, conditions: &Conditions) -> bool {
        conditions.version.cancels_at_a_timeout() && self.unacked.len() > 0
    }

    fn want(&mut self) {
        if self.state != State::Ended {
            self.state = if self.guard.is_narrow() { State::Unasked } else { State::Wanted };
        }
    }

    fn refuse_stream(&mut self) {
        if self.stream.as_ref().is_some_and(StreamReader::is_certain)
            && let Some(refusal) = self.stream_refusal.take()
        {
            self.inbox.forget_unacked();
            self.end(Err(refusal));
        }
    }

    fn end(&mut self, result: Result<()>) {
        self.state = State::Ended;
        self.tell_end(result);
    }

    fn tell_end(&mut self, result: Result<()>) {
        if let Some(starter) = self.starter.take() {
            starter.answer(Err(result.clone().err().unwrap_or_else(Error::client_closed)));
        }
        if self.stream.as_ref().is_some_and(StreamReader::withholds) {
            self.inbox.forget_unacked();
        }
        self.inbox.end(result);
    }

    /// Whether nobody will take anything from it, and the broker sends no more.
    #[inline]
    fn is_over(&self) -> bool {
        self.is_dropped && self.state == State::Ended
    }
}
