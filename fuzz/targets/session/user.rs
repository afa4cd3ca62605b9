//! What the client's handles ask of a session, and their waits. A waiter is polled only once it has
//! been woken, so a lost wake-up shows as a wait that never ends.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::{Duration, Instant, SystemTime};

use arbitrary::Arbitrary;
use bytes::Bytes;
use leveret::internals::method::{BasicPublish, TxRollback};
use leveret::internals::{
    Abandon, Arrival, Binding, Blueprint, ChannelId, Command, Consume, ConsumerId, Entity,
    EntityKind, Flush, Mode, Name, Operation, PublishId, QUEUE_TYPE, Receipt, Reply, Request,
    STREAM_OFFSET, Session, Settings, Settlement, Start,
};
use leveret::{Message, Value};

use crate::broker::short;
use crate::driver::Driver;
use crate::{SLACK, TIMEOUT};

/// Each `u8` picks one of the channels, entities, waiters or deliveries that there are.
#[derive(Arbitrary, Debug)]
pub enum Action {
    Publish { channel: u8, size: u8, route: u8, has_bcc: bool, unconfirmed: bool },
    Call { channel: u8, request: u8 },
    Declare { is_exchange: bool, is_private: bool, check: bool, is_bound: bool },
    DropEntity(u8),
    OpenChannel,
    CloseChannel(u8),
    Fetch(u8),
    Consume { entity: u8, style: Style },
    ConsumePlain { channel: u8, style: Style },
    Cancel(u8),
    RenewPrefetch(u8),
    Settle { delivery: u8, how: u8 },
    Abandon { waiter: u8, detach: bool },
    DropChannel(u8),
    Flush(u8),
    UpdateSecret,
}

#[derive(Arbitrary, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Usual,
    /// Without acks on a plain channel, and otherwise on a quorum queue's backlog.
    Unusual,
    Stream,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Consume,
    Get,
    Plain,
}

enum Wait {
    Reply(Pin<Box<dyn Future<Output = ()>>>),
    Fetch(ChannelId, Reply<Option<Arrival>>),
    Confirm(Option<ChannelId>, PublishId),
    Arrival(ChannelId, ConsumerId),
    Closed,
}

impl Wait {
    fn reply<T: 'static>(reply: Reply<T>) -> Self {
        Self::Reply(Box::pin(async { _ = reply.await }))
    }

    fn channel(&self) -> Option<ChannelId> {
        match self {
            Self::Fetch(channel, _) | Self::Arrival(channel, _) => Some(*channel),
            Self::Confirm(channel, _) => *channel,
            Self::Reply(_) | Self::Closed => None,
        }
    }
}

struct Waiter {
    wait: Wait,
    since: Instant,
    woken: Arc<Woken>,
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[derive(Default)]
pub struct User {
    channels: Vec<(ChannelId, Role)>,
    entities: Vec<Arc<Entity>>,
    waiters: Vec<Waiter>,
    consumers: Vec<(ChannelId, ConsumerId)>,
    deliveries: Vec<(ChannelId, Arrival)>,
}

impl User {
    pub fn act(&mut self, action: Action, driver: &mut Driver) {
        if let Some(wait) = self.begin(action, driver) {
            self.wait(wait, driver.now);
        }
    }

    pub fn close(&mut self, driver: &mut Driver) {
        driver.session.close(driver.now);
        self.wait(Wait::Closed, driver.now);
    }

    pub fn poll(&mut self, Driver { session, now, .. }: &mut Driver) {
        session.take_wakeups().into_iter().for_each(|wakeups| wakeups.wake());
        for mut waiter in std::mem::take(&mut self.waiters) {
            let is_woken = waiter.woken.0.swap(false, Ordering::Relaxed);
            if !is_woken || self.poll_one(&mut waiter, session).is_pending() {
                let has_deadline = !matches!(waiter.wait, Wait::Arrival(..));
                assert!(!has_deadline || *now <= waiter.since + TIMEOUT + SLACK, "a wait is late");
                self.waiters.push(waiter);
            }
        }
    }

    pub fn assert_all_ended(&self) {
        assert!(self.waiters.is_empty(), "{} waits outlived the close", self.waiters.len());
    }

    /// Returns what to wait for, if anything.
    fn begin(&mut self, action: Action, driver: &mut Driver) -> Option<Wait> {
        let (session, now) = (&mut driver.session, driver.now);
        let any_queue =
            || driver.registry.describe(Blueprint::assumed(EntityKind::Queue, name("q")));
        let queue = |which| {
            pick(&self.entities, which)
                .filter(|it| it.kind == EntityKind::Queue)
                .unwrap_or_else(any_queue)
        };
        match action {
            Action::Publish { channel, size, route, has_bcc, unconfirmed } => {
                let plain = self.plain(channel);
                let (exchange, key) = pick(&[("", "q"), ("x", "q"), ("", "r")], route)?;
                let (exchange, routing_key) = (short(exchange), short(key));
                let route =
                    BasicPublish { exchange, routing_key, mandatory: true, ..Default::default() };
                let message = Message::bytes(
                    Bytes::from_static(&[0; 9000]).slice(..pick(&[0, 5, 9000], size)?),
                );
                let message =
                    if has_bcc { message.header("BCC", vec![Value::from("r")]) } else { message };
                let confirmed = plain.is_none() || !unconfirmed;
                let submitted = session.submit(plain, route, message, confirmed).ok()?;
                if confirmed || !submitted.admitted {
                    return Some(Wait::Confirm(plain, submitted.id));
                }
                session.abandon_publish(plain, submitted.id, Abandon::Detach);
            }
            Action::Call { channel, request } => {
                let reply = match self.plain(channel) {
                    Some(channel) => session.command(channel, command(request)?, now),
                    None => session.call(
                        &queue(channel),
                        pick(&[Operation::Check, Operation::DELETE], request)?,
                        now,
                    ),
                };
                return reply.ok().map(Wait::reply);
            }
            Action::Declare { is_exchange, is_private, check, is_bound } => {
                let entity =
                    driver.registry.describe(blueprint(is_exchange, is_private, check, is_bound));
                self.entities.push(entity.clone());
                return session.declare(&entity, now).ok().map(Wait::reply);
            }
            Action::DropEntity(entity) => {
                let entity = take(&mut self.entities, entity)?;
                entity.is_private().then(|| session.discard(&entity));
            }
            Action::OpenChannel => {
                let (channel, reply) = session.open_channel(now).ok()?;
                self.channels.push((channel, Role::Plain));
                return Some(Wait::reply(reply));
            }
            Action::CloseChannel(channel) => {
                return session.close_channel(self.plain(channel)?, now).map(Wait::reply);
            }
            Action::Fetch(channel) => {
                let known = pick(&self.channels, channel).filter(|it| it.1 != Role::Consume);
                let (channel, _) = known.unwrap_or_else(|| {
                    *self.channels.push_mut((session.add_getter(any_queue()), Role::Get))
                });
                return Some(Wait::Fetch(channel, session.get(channel, &name("q"), now).ok()?));
            }
            Action::Consume { entity, style } => {
                let start = Start {
                    queue: queue(entity),
                    consume: Consume { no_ack: false, ..consume(style) },
                    has_backlog: style == Style::Unusual,
                    stream_refusal: None,
                    clock: || SystemTime::UNIX_EPOCH,
                };
                let (channel, reply) = session.consume(start, now).ok()?;
                self.channels.push((channel, Role::Consume));
                return Some(self.started(channel, ConsumerId::default(), reply, now));
            }
            Action::ConsumePlain { channel, style } => {
                let channel = self.plain(channel)?;
                let (id, reply) =
                    session.subscribe(channel, &name("q"), consume(style), now).ok()?;
                return Some(self.started(channel, id, reply, now));
            }
            Action::Cancel(consumer) => {
                let (channel, id) = pick(&self.consumers, consumer)?;
                session.cancel(channel, id);
            }
            Action::RenewPrefetch(consumer) => {
                session.renew_prefetch(pick(&self.consumers, consumer)?.0)
            }
            Action::Settle { delivery, how } => {
                let (channel, arrival) = take(&mut self.deliveries, delivery)?;
                use Settlement::{Ack, HandBack, Hold, Reject, Requeue};
                match [Ack, Requeue, HandBack, Reject, Hold].get(usize::from(how % 6)) {
                    Some(how) => _ = session.settle(channel, arrival.receipt?, *how),
                    None => session.redeliver_at(channel, arrival, now + Duration::from_secs(1)),
                }
            }
            Action::Abandon { waiter, detach } => {
                let waiter = take(&mut self.waiters, waiter)?;
                self.abandon(
                    waiter.wait,
                    if detach { Abandon::Detach } else { Abandon::Withdraw },
                    session,
                );
            }
            Action::DropChannel(channel) => {
                let (channel, _) = take(&mut self.channels, channel)?;
                self.drop_channel(channel, session);
            }
            Action::Flush(consumer) => {
                let (channel, _) = pick(&self.consumers, consumer)?;
                return session.flush(channel, Flush::Acks, now).ok().map(Wait::reply);
            }
            Action::UpdateSecret => return session.update_secret("new", now).ok().map(Wait::reply),
        }
        None
    }

    fn wait(&mut self, wait: Wait, since: Instant) {
        self.waiters.push(Waiter { wait, since, woken: Arc::new(Woken(true.into())) });
    }

    fn poll_one(&mut self, waiter: &mut Waiter, session: &mut Session) -> Poll<()> {
        let waker = &Waker::from(waiter.woken.clone());
        let cx = &mut Context::from_waker(waker);
        match &mut waiter.wait {
            Wait::Confirm(channel, id) => session.poll_confirm(*channel, *id, waker).map(drop),
            Wait::Closed => session.poll_closed(waker).map(drop),
            Wait::Reply(reply) => reply.as_mut().poll(cx),
            Wait::Fetch(channel, reply) => Pin::new(reply).poll(cx).map(|reply| {
                self.deliveries.extend(reply.into_iter().flatten().map(|it| (*channel, it)));
            }),
            Wait::Arrival(channel, id) => {
                while let Ok(Some(arrival)) = ready!(session.poll_arrival(*channel, *id, waker)) {
                    self.deliveries.push((*channel, arrival));
                }
                Poll::Ready(())
            }
        }
    }

    fn started(
        &mut self,
        channel: ChannelId,
        id: ConsumerId,
        reply: Reply<()>,
        now: Instant,
    ) -> Wait {
        self.consumers.push((channel, id));
        self.wait(Wait::Arrival(channel, id), now);
        Wait::reply(reply)
    }

    fn abandon(&mut self, wait: Wait, how: Abandon, session: &mut Session) {
        match wait {
            Wait::Fetch(channel, mut reply) => {
                let fetched = reply.abandon().flatten().and_then(|arrival| arrival.receipt);
                fetched
                    .map(|receipt: Receipt| session.settle(channel, receipt, Settlement::HandBack));
            }
            Wait::Confirm(channel, id) => session.abandon_publish(channel, id, how),
            Wait::Arrival(channel, id) => {
                self.consumers.retain(|consumer| *consumer != (channel, id));
                session.unsubscribe(channel, id);
            }
            Wait::Reply(_) | Wait::Closed => {}
        }
    }

    /// Every handle on a channel holds it, so they go first.
    fn drop_channel(&mut self, channel: ChannelId, session: &mut Session) {
        let is_on_it = |waiter: &mut Waiter| waiter.wait.channel() == Some(channel);
        for waiter in self.waiters.extract_if(.., is_on_it).collect::<Vec<_>>() {
            self.abandon(waiter.wait, Abandon::Detach, session);
        }
        for (_, id) in self.consumers.extract_if(.., |(on, _)| *on == channel) {
            session.unsubscribe(channel, id);
        }
        for (_, arrival) in self.deliveries.extract_if(.., |(on, _)| *on == channel) {
            arrival.receipt.map(|receipt| session.settle(channel, receipt, Settlement::Ack));
        }
        session.release(channel);
    }

    fn plain(&self, index: u8) -> Option<ChannelId> {
        let (channel, role) = self.channels.get(usize::from(index % 4))?;
        (*role == Role::Plain).then_some(*channel)
    }
}

fn blueprint(is_exchange: bool, is_private: bool, checks: bool, is_bound: bool) -> Blueprint {
    let binding = Binding { source: name("x"), key: name("#"), arguments: Default::default() };
    let bindings = is_bound.then_some(binding).into_iter().collect();
    if is_exchange {
        let assumed = Blueprint::assumed(EntityKind::Exchange, name("x"));
        return Blueprint { checks, creates: true, bindings, ..assumed };
    }
    let mut settings = Settings { exclusive: is_private, ..Settings::default() };
    if is_bound && !is_private {
        settings.arguments.insert(QUEUE_TYPE, "stream");
    }
    let (name, checks) = ((!is_private).then(|| name("q")), checks && !is_private);
    Blueprint { kind: EntityKind::Queue, name, checks, creates: true, settings, bindings }
}

fn consume(style: Style) -> Consume {
    let mut consume =
        Consume { prefetch: Some(2), no_ack: style == Style::Unusual, ..Consume::default() };
    if style == Style::Stream {
        consume.arguments.insert(STREAM_OFFSET, "first");
    }
    consume
}

fn command(index: u8) -> Option<Command> {
    let commands = [
        Command::Select(Mode::Confirms),
        Command::Select(Mode::Transactions),
        Command::Recover,
        Command::Qos { prefetch: 0, global: false },
        Command::Request(Request::new(&TxRollback {})),
        Command::Request(Operation::Check.request(EntityKind::Queue, &name("q")).ok()?),
    ];
    pick(&commands, index)
}

fn name(text: &str) -> Name {
    Name::new("name", text).unwrap()
}

fn pick<T: Clone>(items: &[T], index: u8) -> Option<T> {
    Some(items[usize::from(index).checked_rem(items.len())?].clone())
}

fn take<T>(items: &mut Vec<T>, index: u8) -> Option<T> {
    Some(items.remove(usize::from(index).checked_rem(items.len())?))
}
