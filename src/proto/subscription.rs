//! One consumer: its place on the broker, and the deliveries that it has not yet taken.

use std::collections::VecDeque;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::assembly::Content;
use super::callers::{CallerId, Reply};
use super::calls::{OnLoss, Request};
use super::context::{Context, remember};
use super::cursor::{Cursor, Evidence, Place, STREAM_OFFSET};
use super::landmarks::{Identity, Landmarks};
use super::later;
use super::ledger::Receipt;
use super::recovery::RETRY;
use super::topology::Entity;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::method::{BasicCancel, BasicConsume, BasicQos};
use crate::wire::{EncodedTable, Name, ShortStr, Table, Value};

/// The header in which a quorum queue counts a message's earlier deliveries.
pub const DELIVERY_COUNT: &str = "x-delivery-count";

/// What may pile up for a consumer that the broker sends to without a prefetch limit.
const UNLIMITED_MESSAGES: usize = 65_536;
const UNLIMITED_BYTES: usize = 256 << 20;

/// How long a consumer waits for a stream to start, or for another connection to let go of its
/// queue. The broker drops a dead one after three heartbeats, and its own default is a minute.
const PATIENCE: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SubscriptionId(pub(super) u64);

/// What to ask the broker for.
#[derive(Clone, Debug, Default)]
pub struct Consume {
    /// Unused on a lane that has an entity, whose name can change.
    pub queue: Name,
    pub tag: Option<Name>,
    /// `None` takes the channel's.
    pub prefetch: Option<u16>,
    pub no_ack: bool,
    pub exclusive: bool,
    pub arguments: Table,
    /// `None` if the queue is no stream.
    pub cursor: Option<Cursor>,
}

impl Consume {
    /// The optional `basic.qos`, and the `basic.consume`. An `offset` replaces the user's.
    pub(super) fn requests(
        &self,
        queue: &Name,
        consumer_tag: ShortStr<'_>,
        offset: Option<Value>,
    ) -> Result<(Option<Request>, Request)> {
        let Self { prefetch, no_ack, exclusive, .. } = *self;
        let qos = prefetch.map(|prefetch_count| BasicQos { prefetch_count, ..Default::default() });
        let mut arguments = self.arguments.clone();
        if let Some(offset) = offset {
            arguments.insert(STREAM_OFFSET, offset);
        }
        let arguments = EncodedTable::new("consume argument", &arguments)?;
        let (queue, arguments) = (queue.short(), arguments.raw());
        let consume = BasicConsume {
            queue,
            consumer_tag,
            no_ack,
            exclusive,
            arguments,
            ..Default::default()
        };
        Ok((qos.map(|qos| Request::new(&qos, OnLoss::Moot)), Request::new(&consume, OnLoss::Moot)))
    }
}

pub fn cancel_request(consumer_tag: ShortStr<'_>) -> Request {
    Request::new(&BasicCancel { consumer_tag, no_wait: false }, OnLoss::Moot)
}

#[derive(Debug)]
pub struct Arrival {
    pub content: Content,
    /// `None` if the broker expects no settlement.
    pub receipt: Option<Receipt>,
    pub redelivered: bool,
}

#[derive(Clone, Debug)]
pub enum State {
    /// To be started when there is a channel.
    Wanted,
    Starting,
    Active,
    /// Cancelled by the broker, and about to lose its channel.
    Revoked,
    Paused(Instant),
    /// Has timed out with messages that the user never took, and waits to be asked for one.
    Unattended,
    /// Waits for its queue to be made sure of.
    Repairing,
    Cancelling,
    Ended(Result<()>),
}

pub struct Subscription {
    pub id: SubscriptionId,
    pub tag: Name,
    pub state: State,
    /// Whether the user's handle is gone.
    pub dropped: bool,
    pub interruptions: u64,
    consume: Consume,
    /// Who waits for the first start.
    starter: Option<CallerId>,
    failures: u32,
    failing_since: Option<Instant>,
    inbox: VecDeque<Arrival>,
    inbox_bytes: usize,
    waker: Option<Waker>,
}

impl Subscription {
    pub fn new(id: SubscriptionId, tag: Name, consume: Consume, starter: CallerId) -> Self {
        Self {
            id,
            tag,
            state: State::Wanted,
            dropped: false,
            interruptions: 0,
            consume,
            starter: Some(starter),
            failures: 0,
            failing_since: None,
            inbox: VecDeque::new(),
            inbox_bytes: 0,
            waker: None,
        }
    }

    pub fn is_new(&self) -> bool {
        self.starter.is_some()
    }

    pub fn is_ended(&self) -> bool {
        matches!(self.state, State::Ended(_))
    }

    pub fn no_ack(&self) -> bool {
        self.consume.no_ack
    }

    pub fn reads_stream(&self) -> bool {
        self.consume.cursor.as_ref().is_some_and(Cursor::is_likely_a_stream)
    }

    #[inline]
    pub fn identity(&self) -> Identity {
        self.consume.cursor.as_ref().map_or(Identity::Same, |cursor| cursor.landmarks.identity)
    }

    /// Those of a queue that is known to be a stream.
    pub fn landmarks(&mut self) -> Option<&mut Landmarks> {
        let cursor = self.consume.cursor.as_mut().filter(|it| it.evidence != Evidence::Assumed);
        cursor.map(|cursor| &mut cursor.landmarks)
    }

    /// Whether its deliveries may be from the middle of a stream that it has not read.
    #[inline]
    fn withholds(&self) -> bool {
        matches!(self.identity(), Identity::InDoubt | Identity::Replaced)
    }

    /// What starts it, where it left off.
    pub fn requests(
        &mut self,
        entity: Option<&Entity>,
        cx: &Context,
    ) -> Result<(Option<Request>, Request)> {
        let offset = (self.consume.cursor.as_mut().zip(entity))
            .and_then(|(cursor, entity)| cursor.offset(entity.generation(), cx.now));
        let queue = entity.map_or(self.consume.queue.clone(), |entity| entity.name().into_owned());
        let (qos, consume) = self.consume.requests(&queue, self.tag.short(), offset)?;
        cx.frame_limit.check("the consume arguments", consume.payload.len())?;
        Ok((qos, consume))
    }

    pub fn started(&mut self, cx: &mut Context) {
        if matches!(self.state, State::Starting) {
            (self.state, self.failures, self.failing_since) = (State::Active, 0, None);
        }
        self.consume.cursor.iter_mut().for_each(Cursor::note_started);
        if let Some(starter) = self.starter.take() {
            cx.answer(starter, Ok(Reply::Done));
        }
    }

    /// The place of a message from a stream.
    #[inline]
    pub fn note_offset(&mut self, content: &Content) -> Option<Place> {
        let place = self.consume.cursor.as_mut()?.pass(content);
        if place.is_none() {
            self.give_up_guess();
        }
        place
    }

    #[inline]
    pub fn push(&mut self, arrival: Arrival, cx: &mut Context) {
        self.inbox_bytes += arrival.content.size();
        self.inbox.push_back(arrival);
        self.wake(cx);
    }

    /// The error with which to cancel a consumer that has no prefetch limit and does not keep up.
    #[inline]
    pub fn overflow(&self, has_shared_prefetch: bool) -> Option<Error> {
        let has_prefetch = has_shared_prefetch || self.consume.prefetch.is_some_and(|it| it > 0);
        let is_limited = has_prefetch && !self.consume.no_ack;
        let is_full = self.inbox.len() > UNLIMITED_MESSAGES || self.inbox_bytes > UNLIMITED_BYTES;
        let text = "the consumer was cancelled: it has no prefetch limit, and over 65,536 messages \
                    or 256 MiB were waiting for it";
        (!is_limited && is_full && !self.is_ended()).then(|| Error::new(ErrorKind::Limit, text))
    }

    /// The next delivery for the user.
    #[inline]
    pub fn take(&mut self) -> Option<Arrival> {
        if self.withholds() { None } else { self.pop() }
    }

    #[inline]
    pub fn wake(&mut self, cx: &mut Context) {
        cx.wakeups.add(&mut self.waker);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Arrival> {
        let arrival = self.inbox.pop_front()?;
        self.inbox_bytes -= arrival.content.size();
        Some(arrival)
    }

    /// With an empty inbox: how the consumer ended, if it has.
    pub fn poll_end(&mut self, waker: &Waker) -> Poll<Result<()>> {
        if let State::Ended(result) = &self.state {
            return Poll::Ready(result.clone());
        }
        remember(&mut self.waker, waker);
        Poll::Pending
    }

    pub fn end(&mut self, result: Result<()>, cx: &mut Context) {
        if let Some(starter) = self.starter.take() {
            cx.answer(starter, Err(result.clone().err().unwrap_or_else(Error::client_closed)));
        }
        if self.withholds() {
            self.forget_deliveries();
        }
        if !self.is_ended() {
            self.state = State::Ended(result);
            self.wake(cx);
        }
    }

    /// Drops the waiting deliveries that the broker takes back with their channel.
    pub fn forget_deliveries(&mut self) {
        self.inbox.retain(|arrival| arrival.receipt.is_none());
        self.inbox_bytes = self.inbox.iter().map(|arrival| arrival.content.size()).sum();
    }

    /// Keeps the waiting deliveries of a queue that has ended with its connection: these are the
    /// only copies. Beyond the prefetch count, those from earlier connections go.
    pub fn rescue_deliveries(&mut self) {
        self.inbox.iter_mut().for_each(|arrival| arrival.receipt = None);
        while self.inbox.len() > usize::from(self.consume.prefetch.unwrap_or(u16::MAX)) {
            self.pop();
        }
    }

    /// Makes the next start of a stream consumer continue with the oldest unsettled message.
    pub fn bookmark(&mut self, oldest_unsettled: Option<u64>) {
        if let Some(cursor) = &mut self.consume.cursor {
            cursor.interrupt(oldest_unsettled, matches!(self.state, State::Revoked));
        }
    }

    /// Whether a message that the user has not taken has been charged to a delivery limit before.
    pub fn is_wearing_out_messages(&self) -> bool {
        let is_worn = |it: &Arrival| it.content.count_header(DELIVERY_COUNT).is_some();
        self.inbox.iter().filter(|arrival| arrival.redelivered).any(is_worn)
    }

    /// Each consumer timeout charges all that was prefetched, so a user who is slow or stuck would
    /// lose messages unseen. This takes fewer, and none until the user is back.
    pub fn ease_off(&mut self) {
        self.consume.prefetch = self.consume.prefetch.map(|prefetch| prefetch.div_ceil(2));
        self.state = State::Unattended;
    }

    /// Stops taking the queue for a stream, if that was a mere guess.
    pub fn give_up_guess(&mut self) {
        self.consume.cursor.take_if(|cursor| cursor.evidence == Evidence::Assumed);
    }

    /// Returns why the queue is now taken for a stream, if it is.
    pub fn learn_type(&mut self, is_stream: bool) -> Option<Evidence> {
        if !is_stream {
            self.give_up_guess();
        }
        let cursor = self.consume.cursor.as_mut()?;
        cursor.prove();
        Some(cursor.evidence)
    }

    /// Tries again after a pause, during which the queue may settle.
    pub fn pause(&mut self, cx: &mut Context) {
        self.failures += 1;
        let until = later(cx.now, RETRY.delay(self.failures));
        cx.timer.wake_at(until);
        self.state = State::Paused(until);
    }

    /// The broker has refused a start, or a repair. Either tries again or ends with `error`.
    pub fn refused(&mut self, error: Error, entity: &Entity, cx: &mut Context) {
        let is_guess = |it: &mut Cursor| it.is_resuming() && it.evidence != Evidence::Declared;
        if error.denies_offset() && self.consume.cursor.take_if(is_guess).is_some() {
            return self.state = State::Wanted;
        }
        if error.lacks_replica() {
            self.consume.cursor.iter_mut().for_each(Cursor::note_missing_replica);
        }
        let can_repair = error.is_missing() && entity.can_create();
        let since = *self.failing_since.get_or_insert(cx.now);
        let retry = match self.starter {
            // An auto-delete queue goes with its last consumer, while its handle lives on.
            Some(_) => can_repair && self.failures == 0,
            None if error.is_locked() || error.lacks_replica() => cx.now < later(since, PATIENCE),
            None => can_repair || error.is_retryable(),
        };
        if retry { self.pause(cx) } else { self.end(Err(error), cx) }
    }
}
