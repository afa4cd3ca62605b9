//! Telling a stream from another that has taken its name, whose offsets start again.
//!
//! AMQP gives a stream no identity, so two of its messages stand in for one. After an interruption
//! each is looked up by a second consumer, and deliveries wait until both are found unchanged.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::assembly::Content;
use super::calls::{OnLoss, Request};
use super::cursor::STREAM_OFFSET;
use super::topology::Entity;
use crate::wire::method::{BasicCancel, BasicConsume, BasicQos};
use crate::wire::{EncodedTable, ShortStr, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landmark {
    /// A stream of any length answers for this one.
    Oldest,
    /// For streams that all begin with the same message.
    Recent,
}

impl Landmark {
    pub fn looked_up_by(tag: ShortStr<'_>) -> Option<Self> {
        [Self::Oldest, Self::Recent].into_iter().find(|landmark| landmark.tag() == tag)
    }

    fn tag(self) -> ShortStr<'static> {
        match self {
            Self::Oldest => ShortStr::literal("leveret-oldest-landmark"),
            Self::Recent => ShortStr::literal("leveret-recent-landmark"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Sighting {
    offset: u64,
    fingerprint: u64,
}

impl Sighting {
    /// Headers are left out, since an upgraded broker may write them differently.
    fn of(offset: u64, Content { body, properties, .. }: &Content) -> Self {
        let identity = (body, properties.message_id(), properties.timestamp());
        Self { offset, fingerprint: BuildHasherDefault::<DefaultHasher>::new().hash_one(identity) }
    }

    /// A later offset shows only that the message has aged out. So may an earlier one, on another
    /// replica, but a stream that starts at 0 again is new.
    fn is_contradicted_by(self, found: Self) -> bool {
        found != self && (found.offset == self.offset || found.offset == 0)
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
    oldest: Option<Sighting>,
    recent: Option<Sighting>,
    passed: u64,
    to_look_up: Option<Landmark>,
    awaited: Option<Landmark>,
}

impl Landmarks {
    /// Ever fewer messages become landmarks, so that hashing them costs nothing.
    #[inline]
    pub fn pass(&mut self, offset: u64, content: &Content) {
        if self.identity != Identity::Same {
            return;
        }
        self.passed += 1;
        if self.passed.is_power_of_two() {
            self.recent = Some(Sighting::of(offset, content));
        }
        match (self.passed, offset) {
            (1, 0) => self.oldest = self.recent,
            (1, _) => self.to_look_up = Some(Landmark::Oldest),
            _ => {}
        }
    }

    pub fn interrupt(&mut self) {
        if self.recent.is_some() && self.identity != Identity::Unknowable {
            (self.identity, self.to_look_up) = (Identity::InDoubt, Some(Landmark::Oldest));
            self.awaited = None;
        }
    }

    /// The broker has closed the connection over a `basic.consume`, which may have been a lookup's.
    pub fn note_refusal(&mut self) {
        if self.awaited.is_some() {
            *self = Self { identity: Identity::Unknowable, ..Self::default() };
        }
    }

    /// The requests that start the next lookup, if one is due.
    pub fn look_up(&mut self, stream: &Entity) -> Option<[Request; 2]> {
        let landmark = self.to_look_up.take()?;
        self.awaited = Some(landmark);
        let recent = self.recent.filter(|_| landmark == Landmark::Recent);
        let offset = recent.map_or(0, |recent| recent.offset.cast_signed());
        let arguments = Table::new().with(STREAM_OFFSET, offset);
        let arguments = EncodedTable::new("argument", &arguments).expect("any number can be sent");
        let name = stream.name();
        let (queue, consumer_tag, arguments) = (name.short(), landmark.tag(), arguments.raw());
        let consume = BasicConsume { queue, consumer_tag, arguments, ..Default::default() };
        let qos = BasicQos { prefetch_count: 1, ..Default::default() };
        Some([Request::new(&qos, OnLoss::Moot), Request::new(&consume, OnLoss::Moot)])
    }

    /// Takes a delivery to a lookup. The first gives the request that ends it.
    pub fn found(&mut self, landmark: Landmark, content: &Content) -> Option<Request> {
        self.awaited.take_if(|awaited| *awaited == landmark)?;
        let found = Sighting::of(content.count_header(STREAM_OFFSET).unwrap_or(0), content);
        let expected = match landmark {
            Landmark::Oldest => *self.oldest.get_or_insert(found),
            Landmark::Recent => self.recent.unwrap_or(found),
        };
        match landmark {
            _ if expected.is_contradicted_by(found) => self.identity = Identity::Replaced,
            Landmark::Oldest if self.identity == Identity::InDoubt => {
                self.to_look_up = Some(Landmark::Recent);
            }
            _ => self.identity = Identity::Same,
        }
        let cancel = BasicCancel { consumer_tag: landmark.tag(), no_wait: false };
        Some(Request::new(&cancel, OnLoss::Moot))
    }
}
