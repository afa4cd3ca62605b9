//! What the user's handles can ask of a session.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Session;
use super::role::Role;
use crate::error::{Error, ErrorKind, Result};
use crate::proto::caller::{Caller, Reply};
use crate::proto::channel::{ChannelId, Content};
use crate::proto::consumer::{
    Arrival, Consume, ConsumeChannel, ConsumerId, Flush, GetChannel, Receipt, Settlement, Start,
};
use crate::proto::entity::{Entity, Operation};
use crate::proto::plain::{Command, PlainChannel};
use crate::proto::publisher::{Abandon, PublishId, Slots, Submitted};
use crate::proto::rabbitmq::QueueType;
use crate::proto::topology::Recipient;
use crate::wire::method::BasicPublish;
use crate::wire::{Message, Name};

impl Session {
    /// The error for a wait that has lasted `timeout`, naming what held it up.
    pub fn timed_out(&self, timeout: Duration) -> Error {
        self.connection.conditions.timed_out(timeout)
    }

    pub fn update_secret(&mut self, secret: &str, now: Instant) -> Result<Reply<()>> {
        let (caller, reply) = self.new_call(now)?;
        self.connection.update_secret(secret, caller);
        Ok(reply)
    }

    // Queues and exchanges.

    /// Declares `entity` for the first time. If that works, it is restored after each loss.
    pub fn declare(&mut self, entity: &Arc<Entity>, now: Instant) -> Result<Reply<()>> {
        let (caller, reply) = self.new_call(now)?;
        self.topology.declare(entity, caller);
        Ok(reply)
    }

    /// The reply is the payload of the broker's method.
    pub fn call(
        &mut self,
        entity: &Arc<Entity>,
        operation: Operation,
        now: Instant,
    ) -> Result<Reply<Bytes>> {
        let (caller, reply) = self.new_call(now)?;
        self.topology.call(entity.clone(), operation, Recipient::Caller(caller));
        Ok(reply)
    }

    pub fn detect_type(&mut self, queue: &Arc<Entity>, now: Instant) -> Result<Reply<QueueType>> {
        let (caller, reply) = self.new_call(now)?;
        self.topology.call(queue.clone(), Operation::ProbeType, Recipient::TypeCaller(caller));
        Ok(reply)
    }

    /// Deletes a private queue whose last handle is going.
    pub fn discard(&mut self, queue: &Entity) {
        queue.state().is_deleted = true;
        let name = queue.name();
        if self.connection.is_open() && !self.connection.is_closing() && !name.as_str().is_empty() {
            self.topology.discard(&name);
            self.wake_driver();
        }
    }

    // The user's channels. Each lasts until it is released.

    pub fn open_channel(&mut self, now: Instant) -> Result<(ChannelId, Reply<()>)> {
        let (caller, reply) = self.new_call(now)?;
        Ok((
            self.channels.add(Role::Plain(Box::new(PlainChannel::new(&self.options, caller)))),
            reply,
        ))
    }

    /// Whatever the reply, the consumer lasts until it is [dropped](Self::unsubscribe).
    pub fn consume(&mut self, start: Start, now: Instant) -> Result<(ChannelId, Reply<()>)> {
        let (caller, reply) = self.new_call(now)?;
        let consumer = ConsumeChannel::new(start, caller, self.options.request_timeout, now);
        Ok((self.channels.add(Role::Consume(Box::new(consumer))), reply))
    }

    pub fn add_getter(&mut self, queue: Arc<Entity>) -> ChannelId {
        self.channels.add(Role::Get(Box::new(GetChannel::new(queue))))
    }

    /// None of its ids may be used again.
    pub fn release(&mut self, channel: ChannelId) {
        self.wake_driver();
        self.channels.release(channel);
    }

    /// Closes a plain channel in good order. `None` if the client has closed.
    pub fn close_channel(&mut self, channel: ChannelId, now: Instant) -> Option<Reply<()>> {
        let (caller, reply) = self.new_call(now).ok()?;
        self.plain(channel).wind_down(Some(caller));
        Some(reply)
    }

    pub fn command(
        &mut self,
        channel: ChannelId,
        command: Command,
        now: Instant,
    ) -> Result<Reply<Bytes>> {
        let (caller, reply) = self.new_call(now)?;
        let limit = self.connection.conditions.frame_limit;
        self.usable(channel)?.command(command, caller, limit).map(|()| reply)
    }

    /// Starts a consumer on a plain channel.
    pub fn subscribe(
        &mut self,
        channel: ChannelId,
        queue: &Name,
        consume: Consume,
        now: Instant,
    ) -> Result<(ConsumerId, Reply<()>)> {
        let (caller, reply) = self.new_call(now)?;
        let limit = self.connection.conditions.frame_limit;
        Ok((self.usable(channel)?.subscribe(queue, consume, caller, limit)?, reply))
    }

    /// A message in a reply that is abandoned has to be handed back.
    pub fn get(
        &mut self,
        channel: ChannelId,
        queue: &Name,
        now: Instant,
    ) -> Result<Reply<Option<Arrival>>> {
        let (caller, reply) = self.new_call(now)?;
        match self.channels.touch(channel) {
            Role::Get(getter) => getter.get(caller),
            _ => self.usable(channel)?.get(queue.clone(), caller),
        }
        Ok(reply)
    }

    pub fn take_returned(&mut self, channel: ChannelId) -> VecDeque<Content> {
        self.plain(channel).returned.take()
    }

    // Publishing, on a plain channel or else through the shared publisher.

    /// Each id must be [polled](Self::poll_confirm) to its end or
    /// [abandoned](Self::abandon_publish). `confirmed` puts a plain channel in confirm mode.
    #[inline]
    pub fn submit(
        &mut self,
        channel: Option<ChannelId>,
        route: BasicPublish<'_>,
        message: Message,
        confirmed: bool,
    ) -> Result<Submitted> {
        let usable = message.check(self.connection.conditions.frame_limit).and_then(|()| {
            self.check_open().map_err(Error::not_sent)?;
            let Some(channel) = channel else { return Ok(()) };
            let plain = self.usable(channel).map_err(Error::not_sent)?;
            if confirmed { plain.require_confirms() } else { Ok(()) }
        });
        if let Err(error) = usable {
            return Err(error.with_message(message));
        }
        self.wake_driver();
        Ok(match channel {
            Some(channel) => self.plain(channel).submit(route, message),
            None => self.publisher.submit(route, message),
        })
    }

    /// Ready once the message has room. An error is its final result.
    pub fn poll_admitted(
        &mut self,
        channel: Option<ChannelId>,
        id: PublishId,
        waker: &Waker,
    ) -> Poll<Result<()>> {
        self.slots(channel).poll_admitted(id, waker)
    }

    #[inline]
    pub fn poll_confirm(
        &mut self,
        channel: Option<ChannelId>,
        id: PublishId,
        waker: &Waker,
    ) -> Poll<Result<()>> {
        self.slots(channel).poll_result(id, waker)
    }

    pub fn abandon_publish(&mut self, channel: Option<ChannelId>, id: PublishId, how: Abandon) {
        self.wake_driver();
        match channel {
            Some(channel) => self.plain(channel).abandon(id, how),
            None => self.publisher.abandon(id, how),
        }
    }

    // Consuming.

    #[inline]
    pub fn take_arrival(&mut self, channel: ChannelId, id: ConsumerId) -> Option<Arrival> {
        match self.channels.get(channel) {
            Role::Consume(consumer) => consumer.take(),
            Role::Plain(plain) => plain.inbox(id)?.pop(),
            Role::Get(_) => None,
        }
    }

    /// The next delivery, or `None` when the consumer has ended in good order.
    #[inline]
    pub fn poll_arrival(
        &mut self,
        channel: ChannelId,
        id: ConsumerId,
        waker: &Waker,
    ) -> Poll<Result<Option<Arrival>>> {
        if let Some(arrival) = self.take_arrival(channel, id) {
            return Poll::Ready(Ok(Some(arrival)));
        }
        let inbox = match self.channels.get(channel) {
            Role::Consume(consumer) if consumer.is_moved_by_asking() => {
                self.wake_driver();
                self.consumer(channel).map(|consumer| &mut consumer.inbox)
            }
            Role::Consume(consumer) => Some(&mut consumer.inbox),
            Role::Plain(plain) => plain.inbox(id),
            Role::Get(_) => None,
        };
        inbox.map_or(Poll::Ready(Ok(())), |inbox| inbox.poll_end(waker)).map_ok(|()| None)
    }

    pub fn interruptions(&mut self, channel: ChannelId) -> u64 {
        if let Role::Consume(consumer) = self.channels.get(channel) {
            consumer.interruptions
        } else {
            0
        }
    }

    /// The same, but only while the broker counts the consumer among its queue's.
    pub fn interruptions_if_subscribed(&mut self, channel: ChannelId) -> Option<u64> {
        self.consumer(channel).filter(|it| it.is_subscribed()).map(|it| it.interruptions)
    }

    /// Returns whether the consumer is cancelled.
    pub fn cancel_if_drained(
        &mut self,
        channel: ChannelId,
        interruptions: u64,
        consumers: u32,
        now: Instant,
    ) -> bool {
        self.wake_driver();
        self.consumer(channel).is_none_or(|it| it.cancel_if_drained(interruptions, consumers, now))
    }

    pub fn renew_prefetch(&mut self, channel: ChannelId) {
        self.wake_driver();
        self.consumer(channel).into_iter().for_each(ConsumeChannel::renew_prefetch);
    }

    pub fn cancel(&mut self, channel: ChannelId, id: ConsumerId) {
        self.wake_driver();
        match self.consumer(channel) {
            Some(consumer) => consumer.cancel(),
            None => self.plain(channel).cancel(id),
        }
    }

    pub fn unsubscribe(&mut self, channel: ChannelId, id: ConsumerId) {
        self.wake_driver();
        match self.consumer(channel) {
            Some(consumer) => consumer.unsubscribe(),
            None => self.plain(channel).unsubscribe(id),
        }
    }

    /// Asks about the settlements of a consumer's channel.
    pub fn flush(&mut self, channel: ChannelId, flush: Flush, now: Instant) -> Result<Reply<()>> {
        let (caller, reply) = self.new_call(now)?;
        match self.consumer(channel) {
            Some(consumer) => consumer.flush(flush, caller),
            None => self.plain(channel).flush(flush, caller),
        }
        Ok(reply)
    }

    pub fn is_stale(&mut self, channel: ChannelId, receipt: Receipt) -> bool {
        !self.channels.get(channel).unacked().is_current(receipt)
    }

    /// A stale delivery is an error only where nothing goes on that it could come to again.
    #[inline]
    pub fn settle(&mut self, channel: ChannelId, receipt: Receipt, how: Settlement) -> Result<()> {
        self.wake_driver();
        let role = self.channels.touch(channel);
        if !role.unacked().is_current(receipt) {
            return self.settle_stale(channel, how);
        }
        match how {
            Settlement::Ack => self.counters.acked += 1,
            Settlement::Reject => self.counters.rejected += 1,
            Settlement::Hold => {}
            _ => self.counters.requeued += 1,
        }
        match role {
            Role::Consume(consumer) => consumer.settle(receipt, how),
            Role::Get(getter) => getter.unacked.settle(receipt, how),
            Role::Plain(plain) => plain.settle(receipt, how)?,
        }
        Ok(())
    }

    #[cold]
    fn settle_stale(&mut self, channel: ChannelId, how: Settlement) -> Result<()> {
        self.counters.stale += 1;
        let goes_on = match self.channels.get(channel) {
            Role::Consume(consumer) => consumer.settle_stale(how),
            Role::Get(_) => true,
            Role::Plain(_) => false,
        };
        let text = "the delivery is stale: its channel is gone, and the broker has taken it back";
        (goes_on && self.check_open().is_ok())
            .then_some(())
            .ok_or_else(|| Error::new(ErrorKind::Stale, text))
    }

    /// A delivery was dropped, and is to come again at `time`.
    pub fn redeliver_at(&mut self, channel: ChannelId, arrival: Arrival, time: Instant) {
        let Some(receipt) = arrival.receipt else { return };
        self.settle(channel, receipt, Settlement::RequeueAt(time)).ok();
        let role = self.channels.get(channel);
        if !matches!(role, Role::Plain(_)) && role.unacked().is_current(receipt) {
            role.unacked().keep_if_worn(arrival, time);
        }
    }

    fn new_call<T: Send + 'static>(&mut self, now: Instant) -> Result<(Caller<T>, Reply<T>)> {
        self.check_open()?;
        self.wake_driver();
        Ok(self.callers.add(now))
    }

    #[inline]
    fn check_open(&self) -> Result<()> {
        match self.connection.end() {
            Some((cause, _)) => Err(cause.clone()),
            None if self.connection.is_closing() => Err(Error::client_closed()),
            None => Ok(()),
        }
    }

    fn consumer(&mut self, channel: ChannelId) -> Option<&mut ConsumeChannel> {
        if let Role::Consume(consumer) = self.channels.touch(channel) {
            Some(consumer)
        } else {
            None
        }
    }

    #[inline]
    fn plain(&mut self, channel: ChannelId) -> &mut PlainChannel {
        match self.channels.touch(channel) {
            Role::Plain(plain) => plain,
            _ => unreachable!("only a plain channel is asked that"),
        }
    }

    #[inline]
    fn usable(&mut self, channel: ChannelId) -> Result<&mut PlainChannel> {
        let plain = self.plain(channel);
        plain.check_usable().map(|()| plain)
    }

    #[inline]
    fn slots(&mut self, channel: Option<ChannelId>) -> &mut Slots {
        match channel {
            Some(channel) => &mut self.plain(channel).slots,
            None => &mut self.publisher.slots,
        }
    }
}
