//! All that a consumer knows of streams: whether it reads one, where it goes on after an
//! interruption, and what settling a message means.
//!
//! AMQP cannot ask for a queue's type. So a queue opened by its bare name is taken for a stream
//! until a message comes without an offset, or the broker says otherwise.

mod cursor;
mod landmarks;

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use self::cursor::{Cursor, Origin};
pub use self::landmarks::Lookup;
use self::landmarks::{Identity, Landmarks};
use super::consume::Consume;
use super::unacked::Settlement;
use crate::error::{Error, ErrorKind};
use crate::proto::channel::{Blame, Content, Loss, Scope};
use crate::proto::entity::Entity;
use crate::proto::rabbitmq::{QueueType, STREAM_OFFSET};
use crate::wire::Value;
use crate::wire::method::BasicConsume;

/// Why a queue is taken for a stream.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    /// The user has said so.
    Declared,
    /// The broker has shown it.
    Proved,
    /// Nothing speaks against it.
    Assumed,
    /// A message has come with an offset, as do those that were moved out of a stream. Deliveries
    /// wait while the broker is asked.
    InQuestion,
    /// The broker could not tell.
    Untold,
}

pub struct StreamReader {
    evidence: Evidence,
    cursor: Cursor,
    landmarks: Landmarks,
    /// The offsets of the unsettled deliveries, by tag.
    unsettled: BTreeMap<u64, u64>,
    /// A stream cannot take a message back; it has to be read again from that offset.
    wants_rewind: bool,
    /// That of the queue, when the consumer last started.
    generation: Option<u64>,
}

impl StreamReader {
    /// `None` if the queue is known to be no stream.
    pub fn new(
        queue: &Entity,
        consume: &Consume,
        now: Instant,
        clock: fn() -> SystemTime,
    ) -> Option<Self> {
        let start = consume.arguments.get(STREAM_OFFSET);
        let evidence = match (queue.declared_type(), queue.detected_type()) {
            _ if start.is_some() => Evidence::Declared,
            (Some(QueueType::Stream), _) => Evidence::Declared,
            (None, Some(QueueType::Stream)) => Evidence::Proved,
            (None, Some(QueueType::Unknown)) => Evidence::Untold,
            (None, None) => Evidence::Assumed,
            _ => return None,
        };
        let origin = match start {
            Some(start) if !matches!(start.as_str(), Some("next" | "last")) => {
                Origin::Offset(start.clone())
            }
            _ => Origin::Moment { began: (now, clock()), clock },
        };
        let (landmarks, unsettled, wants_rewind, generation) = Default::default();
        Some(Self {
            evidence,
            cursor: Cursor::new(origin),
            landmarks,
            unsettled,
            wants_rewind,
            generation,
        })
    }

    /// Whether the queue is known to be a stream.
    #[inline]
    pub fn is_certain(&self) -> bool {
        matches!(self.evidence, Evidence::Declared | Evidence::Proved)
    }

    /// Whether its deliveries must not be taken yet.
    #[inline]
    pub fn withholds(&self) -> bool {
        self.evidence == Evidence::InQuestion
            || matches!(self.landmarks.identity, Identity::InDoubt | Identity::Replaced)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.landmarks.deadline()
    }

    /// The offset to ask for in place of the user's. Those of a new stream start again.
    pub fn offset(&mut self, generation: u64, now: Instant) -> Option<Value> {
        if self.generation.replace(generation).is_some_and(|old| old != generation) {
            self.begin_again();
        }
        self.cursor.offset(now)
    }

    pub fn note_started(&mut self) {
        if self.cursor.is_resuming() {
            self.learn(QueueType::Stream);
        }
        if self.cursor.starts_anew() {
            self.begin_again();
        }
        if self.cursor.began_at_an_offset() {
            self.landmarks.seek_oldest();
        }
    }

    /// Moves past a delivery. Returns `None` if that shows the queue to be no stream, and otherwise
    /// whether the broker should be asked for its type.
    #[inline]
    pub fn pass(&mut self, tag: u64, content: &Content) -> Option<bool> {
        let Some(offset) = content.properties.count(STREAM_OFFSET) else {
            return self.is_certain().then_some(false);
        };
        self.cursor.pass(offset);
        self.landmarks.pass(offset, content);
        self.unsettled.insert(tag, offset);
        let asks = self.evidence == Evidence::Assumed;
        if asks {
            self.evidence = Evidence::InQuestion;
        }
        Some(asks)
    }

    /// Returns whether the queue may still be a stream.
    pub fn learn(&mut self, told: QueueType) -> bool {
        self.evidence = match told {
            _ if self.is_certain() => return true,
            QueueType::Stream => Evidence::Proved,
            QueueType::Unknown => Evidence::Untold,
            QueueType::Classic | QueueType::Quorum => return false,
        };
        true
    }

    /// What to tell the broker for a delivery that is settled like this, if anything.
    ///
    /// A stream skips a refused message, and up to RabbitMQ 3.12 closes the connection. A rewind
    /// also suits a queue that proves to be none, which takes its messages back with the channel.
    #[inline]
    pub fn settle(&mut self, tag: u64, how: Settlement) -> Option<Settlement> {
        match how {
            Settlement::Ack | Settlement::Reject => {
                let is_entry = self.unsettled.remove(&tag).is_some() && self.is_certain();
                Some(if is_entry { Settlement::Ack } else { how })
            }
            Settlement::Requeue | Settlement::HandBack if self.unsettled.contains_key(&tag) => {
                self.wants_rewind = true;
                None
            }
            _ => Some(how),
        }
    }

    /// Why the consumer needs a new channel.
    #[inline]
    pub fn reason_to_restart(&self) -> Option<Error> {
        let reason = match self.landmarks.identity {
            Identity::Replaced => {
                "the stream was replaced by another, which is read from its beginning"
            }
            _ if self.wants_rewind => "a message of the stream was requeued",
            _ => return None,
        };
        Some(Error::new(ErrorKind::Cancelled, reason))
    }

    /// The next lookup to start, with its offset.
    pub fn look_up(&mut self, now: Instant, patience: Duration) -> Option<(Lookup, Value)> {
        self.is_certain().then(|| self.landmarks.look_up(now, patience))?
    }

    /// Takes a delivery to a lookup, and returns whether it is the first, which ends it.
    pub fn found(&mut self, lookup: Lookup, content: &Content) -> bool {
        self.landmarks.found(lookup, content)
    }

    /// The channel has ended while the consumer was on it.
    pub fn interrupt(&mut self, loss: &Loss, was_cancelled: bool) {
        if loss.scope == Scope::Connection && loss.blames(BasicConsume::ID) == Blame::Named {
            self.landmarks.note_refusal();
        }
        let oldest = std::mem::take(&mut self.unsettled).into_values().next();
        self.wants_rewind = false;
        if self.landmarks.identity == Identity::Replaced {
            return self.begin_again();
        }
        self.landmarks.interrupt();
        self.cursor.interrupt(oldest, was_cancelled);
    }

    /// The broker has refused a start. Returns whether the queue may still be a stream.
    pub fn note_refusal(&mut self, error: &Error) -> bool {
        if error.lacks_replica() {
            self.cursor.note_missing_replica();
        }
        !(error.denies_offset() && self.cursor.is_resuming() && self.evidence != Evidence::Declared)
    }

    fn begin_again(&mut self) {
        (self.cursor, self.landmarks) = (Cursor::at_the_beginning(), Landmarks::default());
    }
}
