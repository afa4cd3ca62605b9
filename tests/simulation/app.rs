//! The application: it uses a session as the client's handles do, and notes what it is told.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use leveret::internals::method::*;
use leveret::internals::*;
use leveret::{ErrorKind, Result};

use crate::broker::{FANOUT, FULL, MAX_BODY, SINK, number_in, text};
use crate::script::{Act, Kind, Target, Verdict, among};
use crate::waiter::Waiter;

/// The `Rc` counts the application's handles, since the session holds the `Arc` too.
type QueueHandle = Rc<Arc<Entity>>;

pub const TIMEOUT: Duration = Duration::from_secs(3);

/// The session takes deadlines in steps, so it may be this late.
const LATENESS: Duration = Duration::from_millis(20);

pub struct Published {
    pub target: Target,
    /// `None` while it is pending, and if it was abandoned.
    pub result: Option<Result<()>>,
    /// How many channels had been opened when it failed or was withdrawn. No later one may carry it.
    pub given_up_at: Option<u64>,
}

struct Pending<T> {
    what: T,
    waiter: Waiter,
    since: Instant,
}

impl<T> Pending<T> {
    fn new(what: T, since: Instant) -> Self {
        Self { what, waiter: Waiter::new(), since }
    }
}

enum Question {
    Declare(QueueHandle),
    Subscribe(Consumer),
    Get(Rc<LaneId>),
    Depth(QueueHandle),
}

pub struct Consumer {
    pub queue: QueueHandle,
    lane: Rc<LaneId>,
    id: SubscriptionId,
    waiter: Waiter,
}

struct Delivery {
    lane: Rc<LaneId>,
    consumer: Option<SubscriptionId>,
    receipt: Receipt,
    serial: u64,
}

pub struct App {
    pub session: Session,
    pub now: Instant,
    /// How many channels the client has opened, as seen on the wire.
    pub channels_opened: u64,
    topology: Arc<Topology>,
    publishing: LaneId,
    _fanout: Arc<Entity>,
    declared: u64,
    pub queues: Vec<QueueHandle>,
    pub consumers: Vec<Consumer>,
    deliveries: Vec<Delivery>,
    publishes: Vec<Pending<(u64, PublishId)>>,
    calls: Vec<Pending<(CallerId, Question)>>,
    pub published: BTreeMap<u64, Published>,
    pub acked: BTreeSet<u64>,
}

impl App {
    /// Also returns the caller that waits for the exchange.
    pub fn new(mut session: Session, topology: Arc<Topology>, now: Instant) -> (Self, CallerId) {
        let declare = ExchangeDeclare { exchange: text(FANOUT), ..Default::default() };
        let create = Some(Request::new(&declare, OnLoss::Repeat));
        let fanout = topology.describe(Blueprint {
            create,
            ..Blueprint::assumed(EntityKind::Exchange, name(FANOUT))
        });
        let caller = session.declare(&fanout, now).unwrap();
        let app = Self {
            publishing: session.add_lane(Purpose::Publishing),
            session,
            now,
            channels_opened: 0,
            topology,
            _fanout: fanout,
            declared: 0,
            queues: Vec::new(),
            consumers: Vec::new(),
            deliveries: Vec::new(),
            publishes: Vec::new(),
            calls: Vec::new(),
            published: BTreeMap::new(),
            acked: BTreeSet::new(),
        };
        (app, caller)
    }

    pub fn is_waiting(&self) -> bool {
        !self.publishes.is_empty() || !self.calls.is_empty()
    }

    pub fn act(&mut self, act: Act) -> Option<()> {
        let queue = |which| among(which, self.queues.len()).map(|index| self.queues[index].clone());
        match act {
            Act::Publish(target, padding) => self.publish(target, padding),
            Act::AbandonPublish(which, how) => {
                let (number, id) = take(&mut self.publishes, which)?.what;
                self.session.abandon_publish(self.publishing, id, how);
                self.published.get_mut(&number)?.given_up_at =
                    (how == Abandon::Withdraw).then_some(self.channels_opened);
            }
            Act::Declare(kind) => self.declare(kind),
            Act::DropQueue(which) => {
                let queue = take(&mut self.queues, which)?;
                self.drop_queue(queue);
            }
            Act::Subscribe(which) => {
                let queue = queue(which)?;
                let lane = Rc::new(self.session.add_lane(Purpose::Consuming(Arc::clone(&queue))));
                let consume = Consume { prefetch: Some(5), ..Consume::default() };
                let (id, caller) = self.session.subscribe(*lane, consume, self.now).unwrap();
                self.ask(
                    caller,
                    Question::Subscribe(Consumer { queue, lane, id, waiter: Waiter::new() }),
                );
            }
            Act::Unsubscribe(which) => {
                let consumer = take(&mut self.consumers, which)?;
                self.drop_consumer(consumer);
            }
            Act::Take(count) => (0..count).for_each(|_| self.take_deliveries()),
            Act::Settle(which, verdict) => {
                let delivery = take(&mut self.deliveries, which)?;
                self.settle(delivery, verdict);
            }
            Act::Get(which) => {
                let queue = queue(which)?;
                let lane = Rc::new(self.session.add_lane(Purpose::Fetching));
                let get = Request::new(
                    &BasicGet { queue: queue.name().short(), ..Default::default() },
                    OnLoss::Repeat,
                );
                let caller = self.session.call(*lane, get, self.now).unwrap();
                self.ask(caller, Question::Get(lane));
            }
            Act::Depth(which) => {
                let queue = queue(which).filter(|queue| !queue.is_private())?;
                let check = EntityKind::Queue.check(&queue.name());
                let caller = self.session.call(LaneId::REQUESTS, check, self.now).unwrap();
                self.ask(caller, Question::Depth(queue));
            }
            Act::AbandonCall(which) => {
                let (caller, question) = take(&mut self.calls, which)?.what;
                let lane =
                    if let Question::Get(lane) = &question { **lane } else { LaneId::REQUESTS };
                self.session.abandon_call(lane, caller);
                self.conclude(question, None);
            }
        }
        Some(())
    }

    /// Polls the waiters that were woken. None may outlast its deadline.
    pub fn poll(&mut self) {
        let is_late = |since: Instant| self.now > since + TIMEOUT + LATENESS;
        self.publishes.retain(|Pending { what: (number, id), waiter, since }| {
            let result =
                waiter.poll(|waker| self.session.poll_confirm(self.publishing, *id, waker));
            assert!(result.is_some() || !is_late(*since), "publish {number} hangs");
            let published = self.published.get_mut(number).unwrap();
            published.given_up_at = matches!(result, Some(Err(_))).then_some(self.channels_opened);
            published.result = result;
            published.result.is_none()
        });
        for call in std::mem::take(&mut self.calls) {
            match call.waiter.poll(|waker| self.session.poll_reply(call.what.0, waker)) {
                Some(reply) => self.conclude(call.what.1, reply.ok()),
                None if self.now > call.since + TIMEOUT + LATENESS => panic!("a call hangs"),
                None => self.calls.push(call),
            }
        }
    }

    /// Acks everything within reach, and returns whether there was anything.
    pub fn ack_all(&mut self) -> bool {
        self.take_deliveries();
        let deliveries = std::mem::take(&mut self.deliveries);
        deliveries.into_iter().map(|delivery| self.settle(delivery, Verdict::Ack)).count() > 0
    }

    /// Whether every consumer has seen its end.
    pub fn consumers_have_ended(&mut self) -> bool {
        self.consumers.iter().all(|Consumer { lane, id, waiter, .. }| {
            std::iter::from_fn(|| {
                waiter.poll(|waker| self.session.poll_arrival(**lane, *id, waker))
            })
            .any(|arrival| matches!(arrival, Ok(None)))
        })
    }

    fn publish(&mut self, target: Target, padding: usize) {
        let number = self.published.len() as u64 + 1;
        let (exchange, key, padding) = match target {
            Target::Sink => ("", SINK, padding),
            Target::Fanout => (FANOUT, "", padding),
            Target::Unroutable => ("", "nowhere", padding),
            Target::FullQueue => ("", FULL, padding),
            Target::MissingExchange => ("missing", "", padding),
            Target::TooLarge => ("", SINK, MAX_BODY),
        };
        let body = [&number.to_be_bytes()[..], &vec![number as u8; padding]].concat();
        let route = BasicPublish {
            exchange: text(exchange),
            routing_key: text(key),
            mandatory: true,
            ..Default::default()
        };
        let id = self.session.submit(self.publishing, route, body.into(), true).unwrap().id;
        self.published.insert(number, Published { target, result: None, given_up_at: None });
        self.publishes.push(Pending::new((number, id), self.now));
    }

    fn declare(&mut self, kind: Kind) {
        self.declared += 1;
        let own_name = (kind != Kind::Private).then(|| name(&format!("queue-{}", self.declared)));
        let exclusive = matches!(kind, Kind::Exclusive | Kind::Private);
        let queue = own_name.as_ref().map(Name::short).unwrap_or_default();
        let declare =
            QueueDeclare { queue, durable: kind == Kind::Durable, exclusive, ..Default::default() };
        let create = Some(Request::new(&declare, OnLoss::Repeat));
        let bindings =
            vec![Binding { source: name(FANOUT), key: name(""), arguments: Default::default() }];
        let check = matches!(kind, Kind::Durable | Kind::Private);
        let entity = self.topology.describe(Blueprint {
            kind: EntityKind::Queue,
            name: own_name,
            check,
            create,
            exclusive,
            is_stream: false,
            bindings,
        });
        let caller = self.session.declare(&entity, self.now).unwrap();
        self.ask(caller, Question::Declare(Rc::new(entity)));
    }

    fn ask(&mut self, caller: CallerId, question: Question) {
        self.calls.push(Pending::new((caller, question), self.now));
    }

    /// `reply` is `None` after an error, or if the call was abandoned.
    fn conclude(&mut self, question: Question, reply: Option<Reply>) {
        match (question, reply) {
            (Question::Declare(queue), Some(_)) => self.queues.push(queue),
            (Question::Subscribe(consumer), Some(_)) => self.consumers.push(consumer),
            (Question::Subscribe(consumer), None) => self.drop_consumer(consumer),
            (Question::Get(lane), Some(Reply::Message(arrival))) => self.keep(lane, None, &arrival),
            (Question::Get(lane), _) => self.drop_lane(lane),
            (Question::Depth(queue), Some(Reply::Method(payload))) => {
                let Ok(Method::QueueDeclareOk(ok)) = Method::parse(&payload) else {
                    panic!("a wrong reply")
                };
                assert_eq!(ok.queue, queue.name().short(), "another caller's reply");
            }
            (Question::Declare(queue) | Question::Depth(queue), _) => self.drop_queue(queue),
        }
    }

    fn take_deliveries(&mut self) {
        for index in 0..self.consumers.len() {
            let Consumer { lane, id, waiter, .. } = &self.consumers[index];
            if let Some(arrival) =
                waiter.poll(|waker| self.session.poll_arrival(**lane, *id, waker))
            {
                let arrival =
                    arrival.expect("a consumer that can go on").expect("a consumer that goes on");
                self.keep(lane.clone(), Some(*id), &arrival);
            }
        }
    }

    fn keep(&mut self, lane: Rc<LaneId>, consumer: Option<SubscriptionId>, arrival: &Arrival) {
        let serial = number_in(&arrival.content.body);
        self.deliveries.extend(arrival.receipt.map(|receipt| Delivery {
            lane,
            consumer,
            receipt,
            serial,
        }));
    }

    fn settle(&mut self, delivery: Delivery, verdict: Verdict) {
        let how = match verdict {
            Verdict::Ack => Settlement::Ack,
            Verdict::Requeue => Settlement::Requeue,
            Verdict::HandBack => Settlement::HandBack,
            Verdict::Drop => Settlement::RequeueAt(self.now + Duration::from_secs(1)),
            Verdict::Hold => Settlement::Hold(delivery.consumer),
        };
        match self.session.settle(*delivery.lane, delivery.receipt, how) {
            Ok(()) => self.acked.extend((verdict == Verdict::Ack).then_some(delivery.serial)),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Stale),
        }
        self.drop_lane(delivery.lane);
    }

    fn drop_consumer(&mut self, consumer: Consumer) {
        self.session.unsubscribe(*consumer.lane, consumer.id);
        self.drop_lane(consumer.lane);
        self.drop_queue(consumer.queue);
    }

    fn drop_lane(&mut self, lane: Rc<LaneId>) {
        Rc::into_inner(lane).into_iter().for_each(|lane| self.session.release_lane(lane));
    }

    fn drop_queue(&mut self, queue: QueueHandle) {
        if let Some(queue) = Rc::into_inner(queue).filter(|queue| queue.is_private()) {
            self.session.discard(&queue);
        }
    }
}

fn take<T>(things: &mut Vec<T>, which: usize) -> Option<T> {
    among(which, things.len()).map(|index| things.remove(index))
}

fn name(text: &str) -> Name {
    Name::new("name", text).unwrap()
}
