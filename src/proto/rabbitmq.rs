//! What the client reads in RabbitMQ's reply texts, and every rule that depends on its version.
//! A name in brackets is the source: `[channel]` is the server's `rabbit_channel.erl`.

use crate::config::MIN_FRAME_MAX;
use crate::error::{Error, ErrorKind, ReplyCode};
use crate::wire::{Message, Name, Properties, ShortStr, Table};

pub const QUEUE_TYPE: &str = "x-queue-type";
pub const ALTERNATE_EXCHANGE: &str = "alternate-exchange";
pub const CONSUMER_PRIORITY: &str = "x-priority";

/// The consume argument that says where to start, and the header that says where a message lies.
pub const STREAM_OFFSET: &str = "x-stream-offset";

/// A channel is blocked once a quorum queue owes it this many confirms [fifo_client]. It then takes
/// at least this many more messages before the broker stops reading the socket [credit_flow].
pub const PENDING_BEFORE_BLOCKING: usize = 32;
pub const CREDIT_WHEN_BLOCKED: u64 = 160;

/// A channel passes this many settlements to a quorum queue, and keeps later ones back until the
/// queue has stored those. If it closes first, it forgets them [fifo_client].
pub const SETTLEMENTS_PASSED_ON: usize = 32;

/// The broker notices a dead connection after at most this many heartbeats [heartbeat].
pub const HEARTBEATS_UNTIL_DEAD: u32 = 3;

/// No broker is expected to refuse a body of this size. The usual limits are powers of two.
pub const SAFE_BODY: usize = 64 << 10;

/// Headers that the broker strips from a returned message, or that its interceptors add.
pub const REWRITTEN_HEADERS: [&str; 3] = ["BCC", "timestamp_in_ms", "x-routed-by"];

/// The major and minor version of a broker that is RabbitMQ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Version(Option<[u32; 2]>);

impl Version {
    pub fn of(server_properties: &Table) -> Self {
        let text = |name| server_properties.get(name).and_then(|value| value.as_str());
        let version = text("version").filter(|_| text("product") == Some("RabbitMQ"));
        let mut numbers = version.unwrap_or_default().split('.').map(|number| number.parse().ok());
        Self(numbers.next().flatten().zip(numbers.next().flatten()).map(Into::into))
    }

    /// Only RabbitMQ is known to refuse the consumer that gives a queue's type away.
    pub fn tells_queue_types(self) -> bool {
        self.0.is_some()
    }

    /// The broker silently drops a client that asks for less [reader].
    pub fn least_frame_max(self) -> u32 {
        if self.0 >= Some([4, 1]) { 8192 } else { MIN_FRAME_MAX }
    }

    /// Whether a quorum queue's consumer timeout takes back only the overdue messages, and comes as
    /// a `basic.cancel`. Before, it closed the channel [channel].
    pub fn cancels_at_a_timeout(self) -> bool {
        self.0 >= Some([4, 3])
    }
}

/// How often a quorum queue has charged a redelivered message to its delivery limit [fifo_client].
pub fn charges(properties: &Properties) -> u64 {
    properties.count("x-delivery-count").unwrap_or(0)
}

/// How often a redelivered message was delivered before. From 4.3 a nack is counted apart.
pub fn earlier_deliveries(properties: &Properties) -> u64 {
    charges(properties).max(properties.count("x-acquired-count").unwrap_or(0)).max(1)
}

/// A reply text that quotes a name, by the most bytes that it has beside the name.
#[derive(Clone, Copy)]
pub enum Wording {
    NotFound = 55,
    RefusedOffset = 155,
}

/// The broker cuts a reply text to 255 characters rather than bytes, and drops the connection if it
/// then does not fit [binary_generator].
pub fn can_quote(name: &Name, wording: Wording) -> bool {
    name.as_str().is_ascii() || name.as_str().len() + wording as usize <= 255
}

/// How a queue stores its messages, from [`Queue::detect_type`](crate::Queue::detect_type).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueType {
    /// A queue on one node.
    Classic,
    /// A replicated queue.
    Quorum,
    /// A log, which keeps its messages when they are acked.
    Stream,
    /// Another type, another broker than RabbitMQ, or a name too long for the broker's answer.
    Unknown,
}

impl QueueType {
    /// An offset that every type refuses: a stream for its value, and the others for being one.
    pub(super) const BAD_OFFSET: &str = "1?";

    const NAMES: [(Self, &str); 3] =
        [(Self::Classic, "classic"), (Self::Quorum, "quorum"), (Self::Stream, "stream")];

    /// The type with this `x-queue-type`.
    pub(super) fn named(name: &str) -> Self {
        Self::NAMES.into_iter().find(|known| known.1 == name).map_or(Self::Unknown, |known| known.0)
    }

    pub(super) fn name(self) -> Option<&'static str> {
        Self::NAMES.into_iter().find(|known| known.0 == self).map(|known| known.1)
    }

    /// The type that the refusal of [`BAD_OFFSET`](Self::BAD_OFFSET) gives away [amqqueue].
    pub(super) fn from_refusal(error: Error) -> Result<Self, Error> {
        let Some(text) = error.broker_text().filter(|_| error.denies_offset()) else {
            return if error.cost_the_connection() { Ok(Self::Unknown) } else { Err(error) };
        };
        // What follows the names of the queue and its virtual host.
        Ok(match text.rsplit('\'').next().unwrap_or_default() {
            " of queue type rabbit_classic_queue" => Self::Classic,
            " of queue type rabbit_quorum_queue" => Self::Quorum,
            reason if reason.starts_with(": {invalid_stream_offset_arg") => Self::Stream,
            _ => Self::Unknown,
        })
    }
}

impl Error {
    /// Whether the same call may succeed later with nothing changed.
    /// After [`Unknown`](ErrorKind::Unknown), a retry can make a duplicate.
    pub fn is_retryable(&self) -> bool {
        use ErrorKind::*;
        match self.kind() {
            Nacked | Timeout | Connection | Cancelled | Limit => true,
            NotSent | Unknown => self.cause().is_none_or(Error::is_retryable),
            Refused => self.is_locked() || self.is_outage(),
            Invalid | Unroutable | Stale | Tls | Authentication | VirtualHost | Protocol
            | Malformed | Closed => false,
        }
    }

    /// Whether the broker said that the queue or exchange does not exist. The code alone does not
    /// tell, since RabbitMQ also answers 404 for a queue whose node is down.
    pub fn is_missing(&self) -> bool {
        // Other brokers have their own words for what is missing, so these are the others [amqqueue].
        const DOWN: [&str; 4] = [
            "- home node '",
            "- failed to perform operation on ",
            "' process is stopped by supervisor",
            "' has crashed and failed to restart",
        ];
        self.code() == Some(ReplyCode::NOT_FOUND)
            && !DOWN.iter().any(|phrase| self.says(ReplyCode::NOT_FOUND, phrase))
    }

    /// Another connection, perhaps our own dead one, holds the queue [amqqueue, channel]. A `get`
    /// from a queue with a single active consumer has the same code, for good [quorum_queue].
    pub(super) fn is_locked(&self) -> bool {
        self.code() == Some(ReplyCode::RESOURCE_LOCKED)
            && !self.says(ReplyCode::RESOURCE_LOCKED, "basic.get operations are not supported")
            || self.says(ReplyCode::ACCESS_REFUSED, "in exclusive use")
    }

    /// The user lacks a permission. From 4.2.6, even a passive declare needs one [channel].
    pub(crate) fn is_forbidden(&self) -> bool {
        self.code() == Some(ReplyCode::ACCESS_REFUSED) && !self.is_locked()
    }

    /// The stream's replica on this node is still starting, or else there is none [stream_queue].
    pub(super) fn lacks_replica(&self) -> bool {
        self.says(ReplyCode::PRECONDITION_FAILED, "replica on the local node")
    }

    /// The queue is no stream, or the offset is none [amqqueue].
    pub(super) fn denies_offset(&self) -> bool {
        self.says(ReplyCode::PRECONDITION_FAILED, "invalid arg 'x-stream-offset'")
    }

    /// The user or the node may have no more channels [reader].
    pub(super) fn is_channel_limit(&self) -> bool {
        self.says(ReplyCode::NOT_ALLOWED, "number of channels opened")
    }

    /// A channel may have no second consumer [channel].
    pub(super) fn is_consumer_limit(&self) -> bool {
        self.says(ReplyCode::NOT_ALLOWED, "of consumers per channel")
    }

    /// The user, the virtual host or the node may have no more connections [reader].
    pub(super) fn is_connection_limit(&self) -> bool {
        self.says(ReplyCode::NOT_ALLOWED, "limit (")
    }

    /// The broker gives these codes only as it closes a connection.
    pub(super) fn cost_the_connection(&self) -> bool {
        self.code().is_some_and(|code| code.0 >= 500)
    }

    /// Whether this refusal of a publish holds for such a message [channel, access_control].
    pub(super) fn refuses(&self, [exchange, key]: [ShortStr<'_>; 2], message: &Message) -> bool {
        let text = self.broker_text().unwrap_or_default();
        if let Some((_, sizes)) = text.split_once("- message size ") {
            let limit = sizes.rsplit(' ').next().and_then(|limit| limit.parse().ok());
            return limit.is_some_and(|limit: usize| message.body().len() > limit);
        }
        if let Some((_, claimed)) = text.split_once("- user_id property set to '") {
            let user = message.properties().user_id();
            return user.is_some_and(|user| claimed.starts_with(&format!("{user}' but ")));
        }
        let exchange = if exchange == "" { ShortStr::literal("amq.default") } else { exchange };
        let topic = text.split_once("access to topic '").map(|(_, topic)| topic);
        text.contains(&format!(" exchange '{exchange}' in vhost '"))
            && topic.is_none_or(|topic| topic.starts_with(&format!("{key}' in exchange ")))
    }

    /// Part of the broker is down.
    fn is_outage(&self) -> bool {
        match self.code() {
            Some(ReplyCode::NOT_FOUND) => !self.is_missing(),
            Some(ReplyCode::INTERNAL_ERROR) => !self.says(ReplyCode::INTERNAL_ERROR, "deprecated"),
            code => code == Some(ReplyCode::RESOURCE_ERROR) || self.lacks_replica(),
        }
    }

    fn says(&self, code: ReplyCode, phrase: &str) -> bool {
        self.code() == Some(code) && self.broker_text().is_some_and(|text| text.contains(phrase))
    }
}
