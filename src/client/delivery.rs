//! One received message, and its settlement.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;

use super::channel_handle::ChannelHandle;
use crate::error::{Error, ErrorKind, Result};
use crate::io::now;
use crate::proto::{Arrival, Content, Receipt, STREAM_OFFSET, Settlement, earlier_deliveries};
use crate::wire::method::BasicDeliver;
use crate::wire::{Encode, Message, Properties, ShortStr, Table, Value};

/// A dropped delivery waits this long, and as long again for each earlier delivery, so that a
/// handler that always fails does not spin. The longest is well within a consumer timeout.
const DROP_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_DROP_PAUSE: Duration = Duration::from_secs(30);

/// Parts of a `content_encoding` that name a compression. Others name a character set.
const COMPRESSIONS: [&str; 9] =
    ["zip", "deflate", "compress", "zlib", "zstd", "br", "lz4", "xz", "snappy"];

/// A message from the broker, which keeps it until it is settled.
///
/// Settling takes `self` and does not wait: the frame goes out with the connection's next write.
/// [`Consumer::flush`](crate::Consumer::flush) and [`Client::close`](crate::Client::close) wait for it.
///
/// If the channel that brought the delivery is gone, the delivery is [stale](Self::is_stale): nothing
/// is sent, and the broker delivers the message again. That is an error, [`Stale`](ErrorKind::Stale),
/// only where no consumer goes on: on a plain channel, or once the consumer has failed or the client
/// is closed.
///
/// A delivery that is dropped unsettled comes again after a second, and a second more for each
/// [earlier delivery](Self::delivery_count), up to 30. Once a quorum queue has counted it twice, it
/// comes again without going back to the broker, so drops never reach the queue's delivery limit.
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
    drops: u16,
    ack_target: Option<AckTarget>,
}

/// Who is owed a settlement.
enum AckTarget {
    Broker { channel: Arc<ChannelHandle>, receipt: Receipt },
    Test(Arc<OnceLock<Settlement>>),
}

impl Delivery {
    #[inline]
    pub(super) fn new(channel: &Arc<ChannelHandle>, arrival: Arrival) -> Self {
        let Arrival { content, receipt, redelivered, drops } = arrival;
        let ack_target =
            receipt.map(|receipt| AckTarget::Broker { channel: channel.clone(), receipt });
        Self { content, redelivered, drops, ack_target }
    }

    /// An empty delivery that is only to be read, like a snapshot.
    pub(super) fn blank(redelivered: bool) -> Self {
        let (method, body) = Default::default();
        let content = Content { method, properties: Properties::from_encoded(Bytes::new()), body };
        Self { content, redelivered, drops: 0, ack_target: None }
    }

    pub(super) fn reporting_to(mut self, outcome: Arc<OnceLock<Settlement>>) -> Self {
        self.ack_target = Some(AckTarget::Test(outcome));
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
            let encoding = self.properties().content_encoding().unwrap_or_default();
            let name = encoding.to_string().to_lowercase();
            let why = match COMPRESSIONS.iter().any(|known| name.contains(known)) {
                true => format!("is compressed ({encoding:?}), so decompress `body()` first"),
                false => format!("is not text: {error}"),
            };
            Error::new(ErrorKind::Malformed, format!("the body {why}"))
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
        let counted = || earlier_deliveries(self.properties()) + u64::from(self.drops);
        if self.redelivered { counted() } else { 0 }
    }

    /// The message's place in its stream, if it came from one.
    pub fn stream_offset(&self) -> Option<u64> {
        self.properties().count(STREAM_OFFSET)
    }

    /// The message with its body and properties unchanged, to publish elsewhere. The broker acts
    /// on `CC`, `expiration` and `user_id` again.
    pub fn to_message(&self) -> Message {
        self.content.to_message()
    }

    /// A copy to read, which may be kept for any time. Settling or dropping it does nothing.
    pub fn snapshot(&self) -> Self {
        Self { content: self.content.detached(), ack_target: None, ..*self }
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
        matches!(&self.ack_target, Some(AckTarget::Broker { channel, receipt })
            if channel.with(|session, id| session.is_stale(id, *receipt)))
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
        self.settle(Settlement::Hold).ok();
    }

    #[inline]
    fn settle(&mut self, how: Settlement) -> Result<()> {
        match self.ack_target.take() {
            Some(AckTarget::Broker { channel, receipt }) => {
                return channel.with(|session, id| session.settle(id, receipt, how));
            }
            Some(AckTarget::Test(outcome)) => _ = outcome.set(how),
            None => {}
        }
        Ok(())
    }

    #[cold]
    fn requeue_later(&mut self) {
        let times = u32::try_from(self.delivery_count()).unwrap_or(u32::MAX).saturating_add(1);
        let pause = DROP_PAUSE.saturating_mul(times).min(LONGEST_DROP_PAUSE);
        let Some(AckTarget::Broker { channel, receipt }) = &self.ack_target else {
            self.settle(Settlement::RequeueAt(now() + pause)).ok();
            return;
        };
        let (content, redelivered, drops) = (self.content.clone(), self.redelivered, self.drops);
        let arrival = Arrival { content, receipt: Some(*receipt), redelivered, drops };
        channel.with(|session, id| session.redeliver_at(id, arrival, now() + pause));
    }
}

impl Drop for Delivery {
    #[inline]
    fn drop(&mut self) {
        if self.ack_target.is_some() {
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
