//! Where a consumer goes on in a stream.

use std::time::{Instant, SystemTime};

use crate::wire::Value;

pub const BEGINNING: &str = "first";

/// Where to start again if nothing was received before an interruption.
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
#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    AsAsked,
    WhereItWas,
    /// The broker has cancelled it, so the stream was deleted, unless only its replica here was.
    Anew,
}

pub struct Cursor {
    next: Next,
    origin: Origin,
    next_offset: Option<u64>,
}

impl Cursor {
    pub fn new(origin: Origin) -> Self {
        Self { next: Next::AsAsked, origin, next_offset: None }
    }

    /// For a stream that has replaced the one before.
    pub fn at_the_beginning() -> Self {
        Self { next: Next::WhereItWas, ..Self::new(Origin::Offset(BEGINNING.into())) }
    }

    /// Whether a start names an offset that the user did not ask for.
    pub fn is_resuming(&self) -> bool {
        self.next != Next::AsAsked
    }

    pub fn starts_anew(&self) -> bool {
        self.next == Next::Anew
    }

    /// Whether it began at a place that belongs to this stream before any message has come.
    pub fn began_at_an_offset(&self) -> bool {
        matches!(&self.origin, Origin::Offset(offset) if offset.as_i64() > Some(0))
    }

    #[inline]
    pub fn pass(&mut self, offset: u64) {
        self.next_offset = Some(offset + 1);
    }

    /// Moves back to the oldest unsettled message.
    pub fn interrupt(&mut self, oldest_unsettled: Option<u64>, was_cancelled: bool) {
        self.next_offset = oldest_unsettled.or(self.next_offset);
        self.next = if was_cancelled { Next::Anew } else { Next::WhereItWas };
    }

    /// The offset to ask for in place of the user's.
    pub fn offset(&self, now: Instant) -> Option<Value> {
        match (self.next, self.next_offset) {
            (Next::AsAsked, _) => None,
            (Next::WhereItWas, Some(offset)) => Some(Value::I64(offset.cast_signed())),
            (Next::WhereItWas, None) => Some(self.origin.offset(now)),
            (Next::Anew, _) => Some(BEGINNING.into()),
        }
    }

    pub fn note_missing_replica(&mut self) {
        if self.next == Next::Anew {
            self.next = Next::WhereItWas;
        }
    }
}
