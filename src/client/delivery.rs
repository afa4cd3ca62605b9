//! One received message, and its settlement.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;

use super::lane::Lane;
use crate::error::{Error, ErrorKind, Result};
use crate::io::now;
use crate::proto::{
    Arrival, Content, DELIVERY_COUNT, Receipt, Reply, STREAM_OFFSET, Settlement, SubscriptionId,
};
use crate::wire::method::BasicDeliver;
use crate::wire::{Encode, Message, Properties, ShortStr, Table, Value};

/// A dropped delivery waits this long, and as long again for each earlier delivery, so that a
/// handler that always fails does not spin. The longest is well within a consumer timeout.
const DROP_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_DROP_PAUSE: Duration = Duration::from_secs(30);

/// A message from the broker, which keeps it until it is settled.
///
/// Settling takes `self` and does not wait: the frame goes out with the connection's next write,
/// and [`Client::close`](crate::Client::close) waits for it. It fails only with
/// [`Stale`](ErrorKind::Stale), if the channel that brought the delivery is gone; nothing is sent
/// then, and the broker delivers the message again.
///
/// A delivery that is dropped unsettled is [requeued](Self::requeue) after a second, and a second
/// more for each [earlier delivery](Self::delivery_count), up to 30.
///
/// ```compile_fail,E0382
/// fn twice(delivery: leveret::Delivery) {
///     delivery.ack();
///     delivery.ack();
/// }
/// ```
#[must_use = "a delivery that is not settled is requeued"]
pub struct Delivery {
    content: Content,
    redelivered: bool,
    debt: Option<Debt>,
}

/// Who is owed a settlement.
enum Debt {
    Broker { lane: Arc<Lane>, receipt: Receipt, consumer: Option<SubscriptionId> },
    Test(Arc<OnceLock<Settlement>>),
}

impl Delivery {
    #[inline]
    pub(super) fn new(
        lane: &Arc<Lane>,
        arrival: Arrival,
        consumer: Option<SubscriptionId>,
    ) -> Self {
        let Arrival { content, receipt, redelivered } = arrival;
        let debt = receipt.map(|receipt| Debt::Broker { lane: lane.clone(), receipt, consumer });
        Self { content, redelivered, debt }
    }

    pub(super) fn fetched(lane: &Arc<Lane>, reply: Reply) -> Option<Self> {
        let Reply::Message(arrival) = reply else { return None };
        Some(Self::new(lane, *arrival, None))
    }

    /// An empty delivery that is only to be read, like a snapshot.
    pub(super) fn blank(redelivered: bool) -> Self {
        let (method, body) = Default::default();
        let content = Content { method, properties: Properties::from_encoded(Bytes::new()), body };
        Self { content, redelivered, debt: None }
    }

    pub(super) fn reporting_to(mut self, outcome: Arc<OnceLock<Settlement>>) -> Self {
        self.debt = Some(Debt::Test(outcome));
        self
    }

    /// The body.
    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.content.body
    }

    /// The body, to keep after the delivery is settled. A small one is copied, so that it does not
    /// pin the buffer that it was read into.
    pub fn bytes(&self) -> Bytes {
        self.content.detached_body()
    }

    /// The body as text, or [`Malformed`](ErrorKind::Malformed) if it is not UTF-8.
    pub fn text(&self) -> Result<&str> {
        str::from_utf8(self.body()).map_err(|error| {
            Error::new(ErrorKind::Malformed, format!("the body is not text: {error}"))
        })
    }

    /// The content type, correlation id and the other properties.
    #[inline]
    pub fn properties(&self) -> &Properties {
        &self.content.properties
    }

    /// One header; see [`Properties::header`].
    pub fn header(&self, name: impl AsRef<[u8]>) -> Result<Option<Value>> {
        self.properties().header(name)
    }

    /// One header as text. It is `None` if it is missing, is of another type or is not UTF-8.
    pub fn header_text(&self, name: impl AsRef<[u8]>) -> Option<String> {
        Some(self.header(name).ok()??.as_str()?.to_owned())
    }

    /// All headers; see [`Properties::headers`].
    pub fn headers(&self) -> Result<Table> {
        self.properties().headers()
    }

    /// The exchange that the message was published to; empty for the default one.
    pub fn exchange(&self) -> ShortStr<'_> {
        self.content.route().0
    }

    /// The routing key that the message was published with.
    pub fn routing_key(&self) -> ShortStr<'_> {
        self.content.route().1
    }

    /// Whether the message may have been delivered before, to this consumer or another.
    pub fn redelivered(&self) -> bool {
        self.redelivered
    }

    /// How often the message was delivered before. Only quorum queues count; for others it is 0
    /// or, if [redelivered](Self::redelivered), 1.
    pub fn delivery_count(&self) -> u64 {
        // On a first delivery, the header can only be left over from another queue.
        let counted = || self.content.count_header(DELIVERY_COUNT).unwrap_or(0).max(1);
        if self.redelivered { counted() } else { 0 }
    }

    /// The message's place in its stream, if it came from one.
    pub fn stream_offset(&self) -> Option<u64> {
        self.content.count_header(STREAM_OFFSET)
    }

    /// The message with its body and properties unchanged, to publish elsewhere. The broker acts
    /// on `CC`, `expiration` and `user_id` again.
    pub fn to_message(&self) -> Message {
        self.content.to_message()
    }

    /// A copy to read, which may be kept for any time. Settling or dropping it does nothing.
    pub fn snapshot(&self) -> Self {
        Self { content: self.content.detached(), redelivered: self.redelivered, debt: None }
    }

    /// Has the delivery read as `message` would, had it come by this route. It is settled as
    /// before. This suits a layer that unwraps what it has wrapped.
    ///
    /// # Errors
    ///
    /// [`Invalid`](ErrorKind::Invalid) where a publish would be. Nothing is changed then.
    pub fn read_as(
        &mut self,
        message: &Message,
        exchange: impl AsRef<[u8]>,
        routing_key: impl AsRef<[u8]>,
    ) -> Result<()> {
        message.validate()?;
        let exchange = ShortStr::new("exchange name", &exchange)?;
        let routing_key = ShortStr::new("routing key", &routing_key)?;
        self.content = Content {
            method: BasicDeliver { exchange, routing_key, ..Default::default() }.to_bytes(),
            properties: message.properties().clone(),
            body: message.body().clone(),
        };
        Ok(())
    }

    /// Whether the channel that brought the delivery is gone, so that the broker has taken the
    /// message back and settling it sends nothing.
    pub fn is_stale(&self) -> bool {
        matches!(&self.debt, Some(Debt::Broker { lane, receipt, .. })
            if lane.with(|session, lane| session.is_stale(lane, *receipt)))
    }

    /// Tells the broker that the message is dealt with, and can be forgotten.
    #[inline]
    pub fn ack(mut self) -> Result<()> {
        self.settle(Settlement::Ack)
    }

    /// Puts the message back in its queue at once, as a failure (`basic.reject`). This counts
    /// toward a quorum queue's delivery limit, unlike
    /// [`Queue::send_to_back`](crate::Queue::send_to_back).
    pub fn requeue(mut self) -> Result<()> {
        self.settle(Settlement::Requeue)
    }

    /// Puts the message back in its queue at once, as work that was not started (`basic.nack`).
    /// From RabbitMQ 4.3 this does not count toward a delivery limit.
    pub fn hand_back(mut self) -> Result<()> {
        self.settle(Settlement::HandBack)
    }

    /// Refuses the message for good. It goes to the queue's dead-letter exchange, or is
    /// **discarded** if there is none.
    pub fn reject(mut self) -> Result<()> {
        self.settle(Settlement::Reject)
    }

    /// Leaves the message unacknowledged until its consumer ends, or, after a `get`, until the
    /// queue's handle or the channel goes. It keeps its place in the prefetch meanwhile.
    pub fn hold(mut self) {
        let consumer = match &self.debt {
            Some(Debt::Broker { consumer, .. }) => *consumer,
            _ => None,
        };
        self.settle(Settlement::Hold(consumer)).ok();
    }

    #[inline]
    fn settle(&mut self, how: Settlement) -> Result<()> {
        match self.debt.take() {
            Some(Debt::Broker { lane, receipt, .. }) => {
                return lane.with(|session, lane| session.settle(lane, receipt, how));
            }
            Some(Debt::Test(outcome)) => _ = outcome.set(how),
            None => {}
        }
        Ok(())
    }

    #[cold]
    fn requeue_later(&mut self) {
        let times = u32::try_from(self.delivery_count()).unwrap_or(u32::MAX).saturating_add(1);
        let pause = DROP_PAUSE.saturating_mul(times).min(LONGEST_DROP_PAUSE);
        self.settle(Settlement::RequeueAt(now() + pause)).ok();
    }
}

impl Drop for Delivery {
    #[inline]
    fn drop(&mut self) {
        if self.debt.is_some() {
            self.requeue_later();
        }
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("exchange", &self.exchange())
            .field("routing_key", &self.routing_key())
            .field("redelivered", &self.redelivered)
            .field("properties", self.properties())
            .field("body_len", &self.body().len())
            .finish()
    }
}
