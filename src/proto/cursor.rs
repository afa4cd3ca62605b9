//! Where a consumer goes on in a stream.
//!
//! AMQP cannot ask for a queue's type. So a queue opened by its bare name is taken for a stream
//! until a message comes without an offset, or the broker refuses to start at one.

use super::assembly::Content;
use crate::wire::Value;

/// The consume argument that says where to start, and the header that says where a message lies.
pub const STREAM_OFFSET: &str = "x-stream-offset";

/// Why a queue is taken for a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// The user has said so.
    Declared,
    /// The broker has started the consumer at an offset.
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

#[derive(Clone, Debug)]
pub struct Cursor {
    pub evidence: Evidence,
    /// Where to start again if nothing was received before an interruption.
    origin: Value,
    next_offset: Option<u64>,
    /// That of the queue, when the consumer last started.
    generation: Option<u64>,
}

impl Cursor {
    pub fn new(origin: Value, evidence: Evidence) -> Self {
        Self { evidence, origin, next_offset: None, generation: None }
    }

    /// Moves past a message, if it has an offset.
    #[inline]
    pub fn pass(&mut self, content: &Content) -> Option<Place> {
        let offset = content.count_header(STREAM_OFFSET)?;
        self.next_offset = Some(offset + 1);
        Some(Place { offset, evidence: self.evidence })
    }

    /// Moves back to the oldest unsettled message, and returns where to start.
    pub fn rewind(&mut self, oldest_unsettled: Option<u64>) -> Value {
        self.next_offset = oldest_unsettled.or(self.next_offset);
        let offset = self.next_offset.map(|offset| Value::I64(offset.cast_signed()));
        offset.unwrap_or_else(|| self.origin.clone())
    }

    /// Moves to the beginning if the stream has been made anew, since its offsets then start again.
    /// Returns whether it has.
    pub fn follow(&mut self, generation: u64) -> bool {
        let is_new = self.generation.replace(generation).is_some_and(|old| old != generation);
        if is_new {
            (self.origin, self.next_offset) = ("first".into(), None);
        }
        is_new
    }

    pub fn is_likely_a_stream(&self) -> bool {
        self.evidence != Evidence::Assumed || self.next_offset.is_some()
    }

    pub fn note_accepted(&mut self) {
        if self.evidence == Evidence::Assumed {
            self.evidence = Evidence::Proved;
        }
    }
}
