//! The application: it uses a session as the client's handles do, and notes what it is told.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use leveret::Result;
use leveret::internals::method::*;
use leveret::internals::*;

use crate::broker::{FANOUT, FULL, MAX_BODY, SINK, STALLED, TWINS, serial_of, text};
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
    Declare(QueueHandle, Reply<()>),
    Subscribe(Consumer, Reply<()>),
    Get(Rc<ChannelId>, QueueHandle, Reply<Option<Arrival>>),
    Depth(QueueHandle, Reply<Bytes>),
}

pub struct Consumer {
    pub queue: QueueHandle,
    channel: Rc<ChannelId>,
    waiter: Waiter,
}

struct Delivery {
    channel: Rc<ChannelId>,
    receipt: Receipt,
    serial: u64,
}

pub struct App {
    pub session: Session,
    pub now: Instant,
    /// How many channels the client has opened, as seen on the wire.
    pub channels_opened: u64,
    registry: Arc<Registry>,
    /// How many channels it has, and may have.
    channels: usize,
    most_channels: usize,
    _fanout: Arc<Entity>,
    declared: u64,
    pub queues: Vec<QueueHandle>,
    pub consumers: Vec<Consumer>,
    deliveries: Vec<Delivery>,
    publishes: Vec<Pending<(u64, PublishId)>>,
    calls: Vec<Pending<Question>>,
    pub published: BTreeMap<u64, Published>,
    pub acked: BTreeSet<u64>,
}

impl App {
    /// Also returns the reply to the declaration of the exchange.
    pub fn new(
        mut session: Session,
        registry: Arc<Registry>,
        most_channels: usize,
        now: Instant,
    ) -> (Self, Reply<()>) {
        let blueprint = Blueprint::assumed(EntityKind::Exchange, name(FANOUT));
        let settings = Settings { exchange_type: name("fanout"), ..Settings::default() };
        let fanout = registry.describe(Blueprint { creates: true, settings, ..blueprint });
        let reply = session.declare(&fanout, now).unwrap();
        let app = Self {
            session,
            now,
            channels_opened: 0,
            registry,
            channels: 0,
            most_channels,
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
        (app, reply)
    }

    pub fn is_waiting(&self) -> bool {
        !self.publishes.is_empty() || !self.calls.is_empty()
    }

    pub fn act(&mut self, act: Act) -> Option<()> {
        let queue = |which| among(which, self.queues.len()).map(|index| self.queues[index].clone());
        match act {
            Act::Publish(target, padding) => self.publish(target, padding),
            Act::PublishTwins(count) => (0..count).for_each(|_| self.publish(Target::Twins, 0)),
            Act::AbandonPublish(which, how) => {
                let (number, id) = take(&mut self.publishes, which)?.what;
                self.session.abandon_publish(None, id, how);
                self.published.get_mut(&number)?.given_up_at =
                    (how == Abandon::Withdraw).then_some(self.channels_opened);
            }
            Act::Declare(kind) => self.declare(kind),
            Act::DropQueue(which) => {
                let queue = take(&mut self.queues, which)?;
                self.drop_queue(queue);
            }
            Act::Subscribe(_) | Act::Get(_) if self.channels == self.most_channels => {}
            Act::Subscribe(which) => {
                let queue = queue(which)?;
                let start = Start {
                    queue: Arc::clone(&queue),
                    consume: Consume { prefetch: Some(5), ..Consume::default() },
                    has_backlog: false,
                    stream_refusal: None,
                    clock: || SystemTime::UNIX_EPOCH,
                };
                let (channel, reply) = self.session.consume(start, self.now).unwrap();
                let consumer =
                    Consumer { queue, channel: self.hold(channel), waiter: Waiter::new() };
                self.ask(Question::Subscribe(consumer, reply));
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
                let channel = self.session.add_getter(Arc::clone(&queue));
                let reply = self.session.get(channel, &queue.name(), self.now).unwrap();
                let channel = self.hold(channel);
                self.ask(Question::Get(channel, queue, reply));
            }
            Act::Depth(which) => {
                let queue = queue(which).filter(|queue| !queue.is_private())?;
                let reply = self.session.call(&queue, Operation::Check, self.now).unwrap();
                self.ask(Question::Depth(queue, reply));
            }
            Act::AbandonCall(which) => {
                let question = take(&mut self.calls, which)?.what;
                self.give_up(question);
            }
        }
        Some(())
    }

    /// Polls the waiters that were woken. None may outlast its deadline.
    pub fn poll(&mut self) {
        let is_late = |since: Instant| self.now > since + TIMEOUT + LATENESS;
        self.publishes.retain(|Pending { what: (number, id), waiter, since }| {
            let result = waiter.poll(|waker| self.session.poll_confirm(None, *id, waker));
            assert!(result.is_some() || !is_late(*since), "publish {number} hangs");
            let published = self.published.get_mut(number).unwrap();
            published.given_up_at = matches!(result, Some(Err(_))).then_some(self.channels_opened);
            published.result = result;
            published.result.is_none()
        });
        for Pending { what, waiter, since } in std::mem::take(&mut self.calls) {
            if let Some(what) = self.poll_call(what, &waiter) {
                assert!(self.now <= since + TIMEOUT + LATENESS, "a call hangs");
                self.calls.push(Pending { what, waiter, since });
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
        self.consumers.iter().all(|Consumer { channel, waiter, .. }| {
            std::iter::from_fn(|| {
                waiter.poll(|waker| {
                    self.session.poll_arrival(**channel, ConsumerId::default(), waker)
                })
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
            Target::Stalled => ("", STALLED, padding),
            Target::Twins => (TWINS, "", 0),
            Target::TooLarge => ("", SINK, MAX_BODY),
        };
        let mark = if target == Target::Twins { 0 } else { number };
        let body = [&mark.to_be_bytes()[..], &vec![mark as u8; padding]].concat();
        let route = BasicPublish {
            exchange: text(exchange),
            routing_key: text(key),
            mandatory: true,
            ..Default::default()
        };
        let id = self.session.submit(None, route, body.into(), true).unwrap().id;
        self.published.insert(number, Published { target, result: None, given_up_at: None });
        self.publishes.push(Pending::new((number, id), self.now));
    }

    fn declare(&mut self, kind: Kind) {
        self.declared += 1;
        let own_name = (kind != Kind::Private).then(|| name(&format!("queue-{}", self.declared)));
        let exclusive = matches!(kind, Kind::Exclusive | Kind::Private);
        let mut settings =
            Settings { durable: kind == Kind::Durable, exclusive, ..Settings::default() };
        settings.arguments.insert(QUEUE_TYPE, "classic");
        let entity = self.registry.describe(Blueprint {
            kind: EntityKind::Queue,
            name: own_name,
            checks: matches!(kind, Kind::Durable | Kind::Private),
            creates: true,
            settings,
            bindings: vec![Binding {
                source: name(FANOUT),
                key: name(""),
                arguments: Default::default(),
            }],
        });
        let reply = self.session.declare(&entity, self.now).unwrap();
        self.ask(Question::Declare(Rc::new(entity), reply));
    }

    fn ask(&mut self, question: Question) {
        self.calls.push(Pending::new(question, self.now));
    }

    fn hold(&mut self, channel: ChannelId) -> Rc<ChannelId> {
        self.channels += 1;
        Rc::new(channel)
    }

    /// Gives the question back if it has no answer yet.
    fn poll_call(&mut self, mut question: Question, waiter: &Waiter) -> Option<Question> {
        let is_granted = match &mut question {
            Question::Declare(_, reply) | Question::Subscribe(_, reply) => {
                waiter.poll_reply(reply).map(|reply| reply.is_ok())
            }
            Question::Get(channel, _, reply) => waiter.poll_reply(reply).map(|reply| {
                reply.into_iter().flatten().for_each(|it| self.keep(channel.clone(), &it));
                false
            }),
            Question::Depth(queue, reply) => waiter.poll_reply(reply).map(|reply| {
                for payload in reply.iter() {
                    let Ok(Method::QueueDeclareOk(ok)) = Method::parse(payload) else {
                        panic!("a wrong reply")
                    };
                    assert_eq!(ok.queue, queue.name().short(), "another caller's reply");
                }
                false
            }),
        };
        match (is_granted, question) {
            (None, question) => return Some(question),
            (Some(true), Question::Declare(queue, _)) => self.queues.push(queue),
            (Some(true), Question::Subscribe(consumer, _)) => self.consumers.push(consumer),
            (_, question) => self.give_up(question),
        }
        None
    }

    /// Lets go of all that the question holds.
    fn give_up(&mut self, question: Question) {
        match question {
            Question::Subscribe(consumer, _) => self.drop_consumer(consumer),
            Question::Get(channel, queue, mut reply) => {
                if let Some(receipt) = reply.abandon().flatten().and_then(|it| it.receipt) {
                    self.session.settle(*channel, receipt, Settlement::HandBack).unwrap();
                }
                self.drop_channel(channel);
                self.drop_queue(queue);
            }
            Question::Declare(queue, _) | Question::Depth(queue, _) => self.drop_queue(queue),
        }
    }

    fn take_deliveries(&mut self) {
        for index in 0..self.consumers.len() {
            let Consumer { channel, waiter, .. } = &self.consumers[index];
            let id = ConsumerId::default();
            if let Some(arrival) =
                waiter.poll(|waker| self.session.poll_arrival(**channel, id, waker))
            {
                let arrival =
                    arrival.expect("a consumer that can go on").expect("a consumer that goes on");
                self.keep(channel.clone(), &arrival);
            }
        }
    }

    fn keep(&mut self, channel: Rc<ChannelId>, arrival: &Arrival) {
        let serial = serial_of(arrival);
        self.deliveries.extend(arrival.receipt.map(|receipt| Delivery {
            channel,
            receipt,
            serial,
        }));
    }

    fn settle(&mut self, Delivery { channel, receipt, serial }: Delivery, verdict: Verdict) {
        let how = match verdict {
            Verdict::Ack => Settlement::Ack,
            Verdict::Requeue => Settlement::Requeue,
            Verdict::HandBack => Settlement::HandBack,
            Verdict::Drop => Settlement::RequeueAt(self.now + Duration::from_secs(1)),
            Verdict::Hold => Settlement::Hold,
        };
        let is_sent = !self.session.is_stale(*channel, receipt);
        self.session.settle(*channel, receipt, how).expect("no error while the client goes on");
        self.acked.extend((is_sent && verdict == Verdict::Ack).then_some(serial));
        self.drop_channel(channel);
    }

    fn drop_consumer(&mut self, consumer: Consumer) {
        self.session.unsubscribe(*consumer.channel, ConsumerId::default());
        self.drop_channel(consumer.channel);
        self.drop_queue(consumer.queue);
    }

    fn drop_channel(&mut self, channel: Rc<ChannelId>) {
        if let Some(channel) = Rc::into_inner(channel) {
            self.channels -= 1;
            self.session.release(channel);
        }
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
