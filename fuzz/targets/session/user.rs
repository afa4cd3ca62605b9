//! What the client's handles ask of a session, and their waits. A waiter is polled only once it has
//! been woken, so a lost wake-up shows as a wait that never ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Wake, Waker};
use std::time::{Duration, Instant};

use arbitrary::Arbitrary;
use bytes::Bytes;
use leveret::Message;
use leveret::internals::method::*;
use leveret::internals::{
    Abandon, Binding, Blueprint, CallerId, Consume, Cursor, Entity, EntityKind, Evidence, LaneId,
    Name, OnLoss, Origin, PublishId, Purpose, Receipt, Reply, Request, Session, Settlement,
    SubscriptionId,
};

use crate::broker::short;
use crate::driver::Driver;
use crate::{SLACK, TIMEOUT};

/// Each `u8` picks one of the lanes, entities, waiters or deliveries that there are.
#[derive(Arbitrary, Debug)]
pub enum Action {
    Publish { lane: u8, size: u8, has_exchange: bool, unconfirmed: bool },
    Call { lane: u8, request: u8 },
    Declare { is_exchange: bool, is_private: bool, check: bool, is_bound: bool },
    DropEntity(u8),
    OpenChannel,
    CloseChannel(u8),
    Fetch,
    Consume { entity: u8, style: Style },
    ConsumePlain { lane: u8, style: Style },
    Cancel(u8),
    Settle { delivery: u8, how: u8 },
    Abandon { waiter: u8, detach: bool },
    DropLane(u8),
    Sync(u8),
    UpdateSecret,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Style {
    Usual,
    NoAck,
    Stream,
    PerhapsStream,
}

#[derive(Clone, Copy, Debug)]
enum Wait {
    Reply(CallerId),
    Confirm(PublishId),
    Arrival(SubscriptionId),
    Closed,
}

#[derive(Debug)]
struct Waiter {
    lane: LaneId,
    wait: Wait,
    since: Instant,
    woken: Arc<Woken>,
}

#[derive(Debug)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub struct User {
    publishing: LaneId,
    /// The lanes that can be dropped.
    lanes: Vec<(LaneId, Purpose)>,
    entities: Vec<Arc<Entity>>,
    waiters: Vec<Waiter>,
    consumers: Vec<(LaneId, SubscriptionId)>,
    deliveries: Vec<(LaneId, Receipt, Option<SubscriptionId>)>,
}

impl User {
    pub fn new(driver: &mut Driver) -> Self {
        Self {
            publishing: driver.session.add_lane(Purpose::Publishing),
            lanes: Vec::new(),
            entities: Vec::new(),
            waiters: Vec::new(),
            consumers: Vec::new(),
            deliveries: Vec::new(),
        }
    }

    pub fn act(&mut self, action: Action, driver: &mut Driver) {
        if let Some((lane, wait)) = self.begin(action, driver) {
            self.wait(lane, wait, driver.now);
        }
    }

    pub fn close(&mut self, driver: &mut Driver) {
        driver.session.close(driver.now);
        self.wait(LaneId::REQUESTS, Wait::Closed, driver.now);
    }

    pub fn poll(&mut self, Driver { session, now, .. }: &mut Driver) {
        session.take_wakeups().into_iter().for_each(|wakeups| wakeups.wake());
        for waiter in std::mem::take(&mut self.waiters) {
            let is_woken = waiter.woken.0.swap(false, Ordering::Relaxed);
            if !is_woken || self.poll_one(&waiter, session).is_pending() {
                let has_deadline = !matches!(waiter.wait, Wait::Arrival(_));
                assert!(!has_deadline || *now <= waiter.since + TIMEOUT + SLACK, "{waiter:?}");
                self.waiters.push(waiter);
            }
        }
    }

    pub fn assert_all_ended(&self) {
        assert!(self.waiters.is_empty(), "{:?} outlived the close", self.waiters);
    }

    /// Returns what to wait for, if anything.
    fn begin(&mut self, action: Action, driver: &mut Driver) -> Option<(LaneId, Wait)> {
        let (session, now) = (&mut driver.session, driver.now);
        let (lane, caller) = match action {
            Action::Publish { lane, size, has_exchange, unconfirmed } => {
                let plain = self.plain_lane(lane);
                let lane = plain.unwrap_or(self.publishing);
                let exchange = short(if has_exchange { "x" } else { "" });
                let route =
                    BasicPublish { exchange, routing_key: short("q"), ..Default::default() };
                let body =
                    Bytes::from_static(&[0; 9000]).slice(..[0, 5, 9000][usize::from(size % 3)]);
                let confirmed = plain.is_none() || !unconfirmed;
                let submitted =
                    session.submit(lane, route, Message::bytes(body), confirmed).ok()?;
                if confirmed || !submitted.admitted {
                    return Some((lane, Wait::Confirm(submitted.id)));
                }
                session.abandon_publish(lane, submitted.id, Abandon::Detach);
                return None;
            }
            Action::Call { lane, request } => {
                let (lane, request) = match self.plain_lane(lane) {
                    Some(lane) => (lane, plain_request(request)),
                    None => (LaneId::REQUESTS, shared_request(request)),
                };
                (lane, session.call(lane, request, now).ok()?)
            }
            Action::Declare { is_exchange, is_private, check, is_bound } => {
                let entity =
                    driver.topology.describe(blueprint(is_exchange, is_private, check, is_bound));
                self.entities.push(entity.clone());
                (LaneId::REQUESTS, session.declare(&entity, now).ok()?)
            }
            Action::DropEntity(entity) => {
                let entity = take(&mut self.entities, entity)?;
                entity.is_private().then(|| session.discard(&entity));
                return None;
            }
            Action::OpenChannel => {
                let (lane, caller) = session.open_channel(now).ok()?;
                self.lanes.push((lane, Purpose::Plain));
                (lane, caller)
            }
            Action::CloseChannel(lane) => {
                let lane = self.plain_lane(lane)?;
                (lane, session.close_channel(lane, now)?)
            }
            Action::Fetch => {
                let known = self.lanes.iter().find(|(_, it)| matches!(it, Purpose::Fetching));
                let known = known.map(|(lane, _)| *lane);
                let lane = known.unwrap_or_else(|| self.add_lane(Purpose::Fetching, session));
                (lane, session.call(lane, get(), now).ok()?)
            }
            Action::Consume { entity, style } => {
                let queue = pick(&self.entities, entity).filter(|it| it.kind == EntityKind::Queue);
                let assumed = Blueprint::assumed(EntityKind::Queue, name("q"));
                let queue = queue.unwrap_or_else(|| driver.topology.describe(assumed));
                let lane = self.add_lane(Purpose::Consuming(queue), session);
                (lane, self.subscribe(lane, style, driver)?)
            }
            Action::ConsumePlain { lane, style } => {
                let lane = self.plain_lane(lane)?;
                (lane, self.subscribe(lane, style, driver)?)
            }
            Action::Cancel(consumer) => {
                let (lane, id) = pick(&self.consumers, consumer)?;
                session.cancel(lane, id);
                return None;
            }
            Action::Settle { delivery, how } => {
                let (lane, receipt, consumer) = take(&mut self.deliveries, delivery)?;
                let later = Settlement::RequeueAt(now + Duration::from_secs(1));
                use Settlement::{Ack, HandBack, Hold, Reject, Requeue};
                let how = pick(&[Ack, Requeue, later, HandBack, Reject, Hold(consumer)], how)?;
                session.settle(lane, receipt, how).ok();
                return None;
            }
            Action::Abandon { waiter, detach } => {
                let waiter = take(&mut self.waiters, waiter)?;
                self.abandon(
                    &waiter,
                    if detach { Abandon::Detach } else { Abandon::Withdraw },
                    session,
                );
                return None;
            }
            Action::DropLane(lane) => {
                let (lane, _) = take(&mut self.lanes, lane)?;
                self.drop_lane(lane, session);
                return None;
            }
            Action::Sync(lane) => {
                let (lane, _) = pick(&self.lanes, lane)?;
                (lane, session.sync(lane, now)?)
            }
            Action::UpdateSecret => (LaneId::REQUESTS, session.update_secret("new", now).ok()??),
        };
        Some((lane, Wait::Reply(caller)))
    }

    fn wait(&mut self, lane: LaneId, wait: Wait, since: Instant) {
        self.waiters.push(Waiter { lane, wait, since, woken: Arc::new(Woken(true.into())) });
    }

    fn poll_one(&mut self, waiter: &Waiter, session: &mut Session) -> Poll<()> {
        let (lane, waker) = (waiter.lane, &Waker::from(waiter.woken.clone()));
        match waiter.wait {
            Wait::Confirm(id) => session.poll_confirm(lane, id, waker).map(drop),
            Wait::Closed => session.poll_closed(waker).map(drop),
            Wait::Reply(caller) => session.poll_reply(caller, waker).map(|reply| {
                if let Ok(Reply::Message(arrival)) = reply {
                    self.deliveries.extend(arrival.receipt.map(|receipt| (lane, receipt, None)));
                }
            }),
            Wait::Arrival(id) => {
                while let Ok(Some(arrival)) =
                    std::task::ready!(session.poll_arrival(lane, id, waker))
                {
                    self.deliveries
                        .extend(arrival.receipt.map(|receipt| (lane, receipt, Some(id))));
                }
                Poll::Ready(())
            }
        }
    }

    fn subscribe(&mut self, lane: LaneId, style: Style, driver: &mut Driver) -> Option<CallerId> {
        let stream = match style {
            Style::Usual | Style::NoAck => None,
            Style::Stream => Some(Evidence::Declared),
            Style::PerhapsStream => Some(Evidence::Assumed),
        };
        let consume = Consume {
            queue: name("q"),
            prefetch: Some(2),
            no_ack: matches!(style, Style::NoAck),
            cursor: stream.map(|evidence| Cursor::new(Origin::Offset("first".into()), evidence)),
            ..Consume::default()
        };
        let (id, caller) = driver.session.subscribe(lane, consume, driver.now).ok()?;
        self.consumers.push((lane, id));
        self.wait(lane, Wait::Arrival(id), driver.now);
        Some(caller)
    }

    fn abandon(&mut self, waiter: &Waiter, how: Abandon, session: &mut Session) {
        match waiter.wait {
            Wait::Reply(caller) => session.abandon_call(waiter.lane, caller),
            Wait::Confirm(id) => session.abandon_publish(waiter.lane, id, how),
            Wait::Arrival(id) => {
                self.consumers.retain(|consumer| *consumer != (waiter.lane, id));
                session.unsubscribe(waiter.lane, id);
            }
            Wait::Closed => {}
        }
    }

    fn add_lane(&mut self, purpose: Purpose, session: &mut Session) -> LaneId {
        let lane = session.add_lane(purpose.clone());
        self.lanes.push((lane, purpose));
        lane
    }

    /// Every handle on a lane holds it, so they go first.
    fn drop_lane(&mut self, lane: LaneId, session: &mut Session) {
        let waiters: Vec<_> = self.waiters.extract_if(.., |waiter| waiter.lane == lane).collect();
        waiters.iter().for_each(|waiter| self.abandon(waiter, Abandon::Detach, session));
        for (_, id) in self.consumers.extract_if(.., |(on, _)| *on == lane) {
            session.unsubscribe(lane, id);
        }
        for (_, receipt, _) in self.deliveries.extract_if(.., |(on, ..)| *on == lane) {
            session.settle(lane, receipt, Settlement::Ack).ok();
        }
        session.release_lane(lane);
    }

    fn plain_lane(&self, index: u8) -> Option<LaneId> {
        let (lane, purpose) = self.lanes.get(usize::from(index % 4))?;
        matches!(purpose, Purpose::Plain).then_some(*lane)
    }
}

fn blueprint(is_exchange: bool, is_private: bool, check: bool, is_bound: bool) -> Blueprint {
    let binding = Binding { source: name("x"), key: name("#"), arguments: Default::default() };
    let bindings = is_bound.then_some(binding).into_iter().collect();
    if is_exchange {
        let create = Some(Request::new(&ExchangeDeclare::default(), OnLoss::Repeat));
        return Blueprint {
            check,
            create,
            bindings,
            ..Blueprint::assumed(EntityKind::Exchange, name("x"))
        };
    }
    Blueprint {
        kind: EntityKind::Queue,
        name: (!is_private).then(|| name("q")),
        check: check && !is_private,
        create: Some(Request::new(&QueueDeclare::default(), OnLoss::Repeat)),
        exclusive: is_private,
        is_stream: is_bound && !is_private,
        bindings,
    }
}

fn shared_request(index: u8) -> Request {
    match index % 2 {
        0 => EntityKind::Queue.check(&name("q")),
        _ => EntityKind::Queue.delete(&name("q"), false, false),
    }
}

fn plain_request(index: u8) -> Request {
    match index % 8 {
        0 => get(),
        1 => Request::new(&ConfirmSelect::default(), OnLoss::Fail),
        2 => Request::new(&TxSelect {}, OnLoss::Fail),
        3 => Request::new(&TxRollback {}, OnLoss::Fail),
        4 => Request::new(&BasicRecover { requeue: true }, OnLoss::Fail),
        5 => Request::new(&BasicQos::default(), OnLoss::Fail),
        other => shared_request(other),
    }
}

fn get() -> Request {
    Request::new(&BasicGet::default(), OnLoss::Repeat)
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
