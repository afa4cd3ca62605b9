//! Where a consumer goes on in a stream.
//!
//! AMQP cannot ask for a queue's type. So a queue opened by its bare name is taken for a stream
//! until a message comes without an offset, or the broker refuses to start at one.

use std::time::{Instant, SystemTime};

use super::assembly::Content;
use super::landmarks::{Identity, Landmarks};
use crate::wire::Value;

/// The consume argument that says where to start, and the header that says where a message lies.
pub const STREAM_OFFSET: &str = "x-stream-offset";

pub const BEGINNING: &str = "first";

/// Why a queue is taken for a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// The user has said so.
    Declared,
    /// The broker has shown it.
    Proved,
    /// Nothing speaks against it. Messages that were moved out of a stream carry offsets too.
    Assumed,
}

/// Where a message lies in a stream.
#[derive(Clone, Copy)]
pub struct Place {
    pub offset: u64,
    pub evidence: Evidence,
}

/// Where to start again if nothing was received before an interruption.
#[derive(Clone, Debug)]
pub enum Origin {
    Offset(Value),
    /// When the consumer began. Asking for "next" again would skip what came during the outage.
    Moment {
        began: (Instant, SystemTime),
        clock: fn() -> SystemTime,
    },
}

impl Origin {
    /// A moment is sent as an age, since the broker's clock may differ from ours. The broker
    /// counts back from when it reads the request, so this errs by over a second.
    fn offset(&self, now: Instant) -> Value {
        match self {
            Self::Offset(offset) => offset.clone(),
            Self::Moment { began: (instant, time), clock } => {
                // One clock stops while the machine sleeps, and the other can be set back.
                let age = clock().duration_since(*time).unwrap_or_default().max(now - *instant);
                format!("{}s", age.as_secs() + 2).into()
            }
        }
    }
}

/// Where the consumer starts next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Start {
    AsAsked,
    WhereItWas,
    /// The broker has cancelled it, so the stream was deleted, unless only its replica here was.
    Anew,
}

#[derive(Clone, Debug)]
pub struct Cursor {
    pub evidence: Evidence,
    pub landmarks: Landmarks,
    start: Start,
    origin: Origin,
    next_offset: Option<u64>,
    /// That of the queue, when the consumer last started.
    generation: Option<u64>,
}

impl Cursor {
    pub fn new(origin: Origin, evidence: Evidence) -> Self {
        let (landmarks, start) = (Landmarks::default(), Start::AsAsked);
        Self { evidence, landmarks, start, origin, next_offset: None, generation: None }
    }

    pub fn is_likely_a_stream(&self) -> bool {
        self.evidence != Evidence::Assumed || self.next_offset.is_some()
    }

    /// Whether a start names an offset that the user did not ask for.
    pub fn is_resuming(&self) -> bool {
        self.start != Start::AsAsked
    }

    /// Moves past a message, if it has an offset.
    #[inline]
    pub fn pass(&mut self, content: &Content) -> Option<Place> {
        let offset = content.count_header(STREAM_OFFSET)?;
        self.next_offset = Some(offset + 1);
        self.landmarks.pass(offset, content);
        Some(Place { offset, evidence: self.evidence })
    }

    /// Moves back to the oldest unsettled message.
    pub fn interrupt(&mut self, oldest_unsettled: Option<u64>, was_cancelled: bool) {
        if self.landmarks.identity == Identity::Replaced {
            return self.begin_again();
        }
        self.landmarks.interrupt();
        self.next_offset = oldest_unsettled.or(self.next_offset);
        self.start = if was_cancelled { Start::Anew } else { Start::WhereItWas };
    }

    /// The offset to ask for in place of the user's. Those of a new stream start again.
    pub fn offset(&mut self, generation: u64, now: Instant) -> Option<Value> {
        if self.generation.replace(generation).is_some_and(|old| old != generation) {
            self.begin_again();
        }
        match (self.start, self.next_offset) {
            (Start::AsAsked, _) => None,
            (Start::WhereItWas, Some(offset)) => Some(Value::I64(offset.cast_signed())),
            (Start::WhereItWas, None) => Some(self.origin.offset(now)),
            (Start::Anew, _) => Some(BEGINNING.into()),
        }
    }

    pub fn note_started(&mut self) {
        if self.is_resuming() {
            self.prove();
        }
        if self.start == Start::Anew {
            self.begin_again();
        }
        // Such a place belongs to this stream before any message has come.
        if matches!(&self.origin, Origin::Offset(offset) if offset.as_i64() > Some(0)) {
            self.landmarks.seek_oldest();
        }
    }

    pub fn note_missing_replica(&mut self) {
        if self.start == Start::Anew {
            self.start = Start::WhereItWas;
        }
    }

    pub fn prove(&mut self) {
        if self.evidence == Evidence::Assumed {
            self.evidence = Evidence::Proved;
        }
    }

    fn begin_again(&mut self) {
        (self.start, self.origin) = (Start::WhereItWas, Origin::Offset(BEGINNING.into()));
        (self.next_offset, self.landmarks) = (None, Landmarks::default());
    }
}
