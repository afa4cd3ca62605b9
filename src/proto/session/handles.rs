//! What the user's handles can ask of a session.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::{Phase, Session};
use crate::error::{Error, Result};
use crate::proto::assembly::Content;
use crate::proto::callers::{CallerId, Reply};
use crate::proto::calls::{Asker, OnLoss, Request};
use crate::proto::event::{Counters, Status};
use crate::proto::handshake::BrokerInfo;
use crate::proto::lane::Purpose;
use crate::proto::lanes::LaneId;
use crate::proto::later;
use crate::proto::ledger::{Receipt, Settlement};
use crate::proto::publishes::{Abandon, PublishId, Submitted};
use crate::proto::recovery::discard;
use crate::proto::subscription::{Arrival, Consume, State, SubscriptionId};
use crate::proto::topology::Entity;
use crate::wire::method::{BasicPublish, ChannelFlow, ConnectionUpdateSecret};
use crate::wire::{LongStr, Message, ShortStr};

impl Session {
    pub fn status(&self) -> Status {
        match self.phase {
            Phase::Closed(..) => Status::Closed,
            _ if self.is_recovering => Status::Recovering,
            _ if self.cx.blocked.is_some() => Status::Blocked,
            _ => Status::Connected,
        }
    }

    pub fn counters(&self) -> Counters {
        self.cx.counters
    }

    /// The error for a wait that has lasted `timeout`, naming what held it up.
    pub fn timed_out(&self, timeout: Duration) -> Error {
        self.cx.timed_out(timeout)
    }

    /// The broker of the latest connection.
    pub fn broker(&self) -> Option<Arc<BrokerInfo>> {
        self.broker.clone()
    }

    /// Makes this the session that owns the exclusive queues.
    pub fn take_consuming_role(&mut self) {
        self.consumes = true;
    }

    // Lanes

    /// A lane, which lasts until it is [released](Self::release_lane).
    pub fn add_lane(&mut self, purpose: Purpose) -> LaneId {
        self.lanes.add(purpose, None)
    }

    /// A plain lane, and the caller that is answered when its channel is open.
    pub fn open_channel(&mut self, now: Instant) -> Result<(LaneId, CallerId)> {
        let caller = self.new_caller(now)?;
        Ok((self.lanes.add(Purpose::Plain, Some(caller)), caller))
    }

    /// Closes a plain lane in good order. `None` if it has ended already.
    pub fn close_channel(&mut self, lane: LaneId, now: Instant) -> Option<CallerId> {
        let caller = self.new_caller(now).ok()?;
        self.lanes.touch(lane).wind_down(Some(caller), &mut self.cx);
        Some(caller)
    }

    /// The lane finishes its work and goes. None of its ids may be used again.
    pub fn release_lane(&mut self, lane: LaneId) {
        self.wake_driver();
        self.lanes.touch(lane).release();
    }

    // Requests

    /// Each caller must be [polled](Self::poll_reply) to its end or [abandoned](Self::abandon_call).
    pub fn call(&mut self, lane: LaneId, request: Request, now: Instant) -> Result<CallerId> {
        self.check_usable(lane)?;
        self.lanes.get(lane).note_asked(&request)?;
        let caller = self.new_caller(now)?;
        self.lanes.touch(lane).call(request, Asker::Caller(caller));
        Ok(caller)
    }

    /// A round trip, after which the broker has read all that the lane sent, and the lane has
    /// received all that the broker's channel had for it. `None` if there is no channel.
    pub fn sync(&mut self, lane: LaneId, now: Instant) -> Option<CallerId> {
        self.lanes.get(lane).has_channel().then_some(())?;
        self.call(lane, Request::new(&ChannelFlow { active: true }, OnLoss::Moot), now).ok()
    }

    /// Builds `entity` for the first time. If that works, it is rebuilt after each lost connection.
    pub fn declare(&mut self, entity: &Arc<Entity>, now: Instant) -> Result<CallerId> {
        let caller = self.new_caller(now)?;
        self.recovery.declare(entity, caller, &mut self.lanes, &mut self.cx);
        Ok(caller)
    }

    /// Deletes a private queue whose last handle is going.
    pub fn discard(&mut self, queue: &Entity) {
        queue.set_deleted(true);
        let name = queue.name();
        if matches!(self.phase, Phase::Open(_)) && !self.cx.closing && !name.as_str().is_empty() {
            discard(&name, &mut self.lanes);
            self.wake_driver();
        }
    }

    /// `None` if there is no connection to tell.
    pub fn update_secret(&mut self, secret: &str, now: Instant) -> Result<Option<CallerId>> {
        self.check_open()?;
        if !matches!(self.phase, Phase::Open(_)) {
            return Ok(None);
        }
        let reason = ShortStr::literal("renewed");
        let update = ConnectionUpdateSecret { new_secret: LongStr(secret.as_bytes()), reason };
        let request = Request::new(&update, OnLoss::Moot);
        self.cx.frame_limit.check("the secret and its frame", request.payload.len())?;
        let caller = self.new_caller(now)?;
        self.cx.urgent.encoded_method(0, &request.payload);
        self.secret_callers.push_back(caller);
        Ok(Some(caller))
    }

    pub fn poll_reply(&mut self, caller: CallerId, waker: &Waker) -> Poll<Result<Reply>> {
        self.cx.callers.poll(caller, waker)
    }

    /// A request that is not yet written never will be, and a fetched message goes back.
    pub fn abandon_call(&mut self, lane: LaneId, caller: CallerId) {
        if let Some(Reply::Message(arrival)) = self.cx.callers.abandon(caller)
            && let Some(receipt) = arrival.receipt
        {
            self.settle(lane, receipt, Settlement::HandBack).ok();
        }
    }

    // Publishing

    /// Each id must be [polled](Self::poll_confirm) to its end or
    /// [abandoned](Self::abandon_publish). `confirmed` puts a plain lane in confirm mode.
    #[inline]
    pub fn submit(
        &mut self,
        lane: LaneId,
        route: BasicPublish<'_>,
        message: Message,
        confirmed: bool,
    ) -> Result<Submitted> {
        let usable = message.check(self.cx.frame_limit).and_then(|()| {
            self.check_usable(lane).map_err(Error::not_sent)?;
            if confirmed { self.lanes.get(lane).require_confirms() } else { Ok(()) }
        });
        if let Err(error) = usable {
            return Err(error.attach(message));
        }
        self.wake_driver();
        Ok(self.lanes.touch(lane).publishes.submit(route, message, &mut self.cx))
    }

    /// Ready once the message has room. An error is its final result.
    pub fn poll_admitted(
        &mut self,
        lane: LaneId,
        id: PublishId,
        waker: &Waker,
    ) -> Poll<Result<()>> {
        self.lanes.get(lane).publishes.poll_admitted(id, waker)
    }

    #[inline]
    pub fn poll_confirm(&mut self, lane: LaneId, id: PublishId, waker: &Waker) -> Poll<Result<()>> {
        self.lanes.get(lane).publishes.poll_result(id, waker)
    }

    pub fn abandon_publish(&mut self, lane: LaneId, id: PublishId, how: Abandon) {
        self.wake_driver();
        self.lanes.touch(lane).publishes.abandon(id, how, &mut self.cx);
    }

    pub fn take_returned(&mut self, lane: LaneId) -> VecDeque<Content> {
        self.lanes.get(lane).take_returned()
    }

    // Consuming

    /// The caller is answered when the consumer has started. Whatever the answer, the subscription
    /// lasts until it is [dropped](Self::unsubscribe).
    pub fn subscribe(
        &mut self,
        lane: LaneId,
        consume: Consume,
        now: Instant,
    ) -> Result<(SubscriptionId, CallerId)> {
        self.check_usable(lane)?;
        let caller = self.new_caller(now)?;
        let subscription = self.lanes.touch(lane).subscribe(consume, caller);
        Ok((subscription.inspect_err(|_| self.abandon_call(lane, caller))?, caller))
    }

    /// The next delivery, or `None` when the consumer has ended in good order.
    #[inline]
    pub fn poll_arrival(
        &mut self,
        lane: LaneId,
        id: SubscriptionId,
        waker: &Waker,
    ) -> Poll<Result<Option<Arrival>>> {
        let Some(subscription) = self.lanes.get(lane).subscription(id) else {
            return Poll::Ready(Ok(None));
        };
        if let Some(arrival) = subscription.take() {
            return Poll::Ready(Ok(Some(arrival)));
        }
        let end = subscription.poll_end(waker);
        if matches!(subscription.state, State::Unattended) {
            subscription.state = State::Wanted;
            self.lanes.touch(lane);
            self.wake_driver();
        }
        end.map_ok(|()| None)
    }

    /// The deliveries that are waiting. Each is taken as the iterator reaches it.
    pub fn arrivals(&mut self, lane: LaneId, id: SubscriptionId) -> impl Iterator<Item = Arrival> {
        let mut subscription = self.lanes.get(lane).subscription(id);
        std::iter::from_fn(move || subscription.as_mut()?.take())
    }

    pub fn learn_type(&mut self, lane: LaneId, id: SubscriptionId, is_stream: bool) {
        self.wake_driver();
        self.lanes.touch(lane).learn_type(id, is_stream);
    }

    pub fn interruptions(&mut self, lane: LaneId, id: SubscriptionId) -> u64 {
        self.lanes.get(lane).subscription(id).map_or(0, |subscription| subscription.interruptions)
    }

    pub fn cancel(&mut self, lane: LaneId, id: SubscriptionId) {
        self.wake_driver();
        self.lanes.touch(lane).cancel(id, &mut self.cx);
    }

    pub fn unsubscribe(&mut self, lane: LaneId, id: SubscriptionId) {
        self.wake_driver();
        self.lanes.touch(lane).unsubscribe(id, &mut self.cx);
    }

    pub fn is_stale(&mut self, lane: LaneId, receipt: Receipt) -> bool {
        self.lanes.get(lane).is_stale(receipt)
    }

    #[inline]
    pub fn settle(&mut self, lane: LaneId, receipt: Receipt, how: Settlement) -> Result<()> {
        self.wake_driver();
        self.lanes.touch(lane).settle(receipt, how, &mut self.cx)
    }

    fn new_caller(&mut self, now: Instant) -> Result<CallerId> {
        self.check_open()?;
        self.wake_driver();
        Ok(self.cx.callers.add(later(now, self.cx.options.request_timeout), &mut self.cx.timer))
    }

    #[inline]
    pub(super) fn check_open(&self) -> Result<()> {
        match &self.phase {
            Phase::Closed(cause, _) => Err(cause.clone()),
            _ if self.cx.closing => Err(Error::client_closed()),
            _ => Ok(()),
        }
    }

    #[inline]
    fn check_usable(&mut self, lane: LaneId) -> Result<()> {
        self.check_open()?;
        self.lanes.get(lane).check_usable()
    }
}
