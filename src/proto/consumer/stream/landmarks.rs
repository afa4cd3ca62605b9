//! Telling a stream from another that has taken its name, whose offsets start again.
//!
//! AMQP gives a stream no identity, so two of its messages stand in for one. After an interruption
//! each is looked up by a second consumer, and deliveries wait until neither has proved different.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

use super::cursor::BEGINNING;
use crate::proto::channel::Content;
use crate::proto::rabbitmq::STREAM_OFFSET;
use crate::proto::timer::later;
use crate::wire::{ShortStr, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    /// A stream of any length answers this.
    Oldest,
    /// For streams that are trimmed, or all begin with the same message.
    Recent,
    /// Tells a stream that is too short for [`Recent`](Self::Recent) from a slow link. It waits out
    /// a request's deadline first, since a replica that is catching up is short too.
    End,
}

impl Lookup {
    pub fn tagged(tag: ShortStr<'_>) -> Option<Self> {
        [Self::Oldest, Self::Recent, Self::End].into_iter().find(|lookup| lookup.tag() == tag)
    }

    pub fn tag(self) -> ShortStr<'static> {
        match self {
            Self::Oldest => ShortStr::literal("leveret-lookup-oldest"),
            Self::Recent => ShortStr::literal("leveret-lookup-recent"),
            Self::End => ShortStr::literal("leveret-lookup-end"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Landmark {
    offset: u64,
    fingerprint: u64,
}

impl Landmark {
    /// Headers are left out, since an upgraded broker may write them differently.
    fn of(offset: u64, Content { body, properties, .. }: &Content) -> Self {
        let identity = (body, properties.message_id(), properties.timestamp());
        Self { offset, fingerprint: BuildHasherDefault::<DefaultHasher>::new().hash_one(identity) }
    }

    /// Another offset proves nothing: each replica drops old messages in its own time.
    fn contradicts(self, other: Option<Self>) -> bool {
        other.is_some_and(|it| it.offset == self.offset && it.fingerprint != self.fingerprint)
    }
}

/// Whether the stream is the one that was read before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Identity {
    #[default]
    Same,
    InDoubt,
    Replaced,
    /// The broker allows a channel no second consumer.
    Unknowable,
}

#[derive(Clone, Debug, Default)]
pub struct Landmarks {
    pub identity: Identity,
    oldest: Option<Landmark>,
    recent: Option<Landmark>,
    passed: u64,
    /// The next lookup, and the time that it waits for.
    planned: Option<(Lookup, Option<Instant>)>,
    running: Vec<Lookup>,
}

impl Landmarks {
    pub fn seek_oldest(&mut self) {
        if self.identity == Identity::Same && self.oldest.is_none() && self.running.is_empty() {
            self.planned = Some((Lookup::Oldest, None));
        }
    }

    /// Ever fewer messages become landmarks, so that hashing them costs nothing.
    #[inline]
    pub fn pass(&mut self, offset: u64, content: &Content) {
        self.passed += 1;
        if self.passed.is_power_of_two() && self.identity == Identity::Same {
            self.recent = Some(Landmark::of(offset, content));
            self.oldest = self.oldest.or(self.recent.filter(|_| offset == 0));
            self.seek_oldest();
        }
    }

    pub fn interrupt(&mut self) {
        self.running.clear();
        if self.oldest.or(self.recent).is_some() {
            (self.identity, self.planned) = (Identity::InDoubt, Some((Lookup::Oldest, None)));
        }
    }

    /// The broker has closed the connection over a `basic.consume`, which may have been a lookup's.
    pub fn note_refusal(&mut self) {
        if !self.running.is_empty() {
            *self = Self { identity: Identity::Unknowable, ..Self::default() };
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.planned?.1
    }

    /// The next lookup and its offset, if one is due. `patience` is the deadline of a request.
    pub fn look_up(&mut self, now: Instant, patience: Duration) -> Option<(Lookup, Value)> {
        let is_due = |time: Instant| time <= now;
        let (lookup, _) = self.planned.take_if(|(_, time)| time.is_none_or(is_due))?;
        self.running.push(lookup);
        let offset = match (lookup, self.recent) {
            (Lookup::Recent, Some(recent)) => {
                self.planned = Some((Lookup::End, Some(later(now, patience))));
                recent.offset.cast_signed().into()
            }
            (Lookup::End, _) => "last".into(),
            _ => BEGINNING.into(),
        };
        Some((lookup, offset))
    }

    /// Takes a delivery to a lookup, and returns whether it is the first, which ends it.
    pub fn found(&mut self, lookup: Lookup, content: &Content) -> bool {
        if self.running.extract_if(.., |running| *running == lookup).next().is_none() {
            return false;
        }
        let found = Landmark::of(content.properties.count(STREAM_OFFSET).unwrap_or(0), content);
        if lookup == Lookup::Oldest {
            self.oldest.get_or_insert(found);
        }
        if self.identity == Identity::InDoubt {
            self.planned = None;
            match lookup {
                _ if found.contradicts(self.oldest) || found.contradicts(self.recent) => {
                    self.identity = Identity::Replaced;
                }
                Lookup::Oldest if self.recent.is_some() => {
                    self.planned = Some((Lookup::Recent, None));
                }
                Lookup::End if self.recent.is_some_and(|recent| found.offset < recent.offset) => {
                    self.identity = Identity::Replaced;
                }
                _ => self.identity = Identity::Same,
            }
        }
        true
    }
}
