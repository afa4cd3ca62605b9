//! The queues and exchanges that messages are on their way to.

use std::collections::{HashMap, VecDeque};
use std::ops::{Index, IndexMut};

use super::backlog::Backlog;
use super::refusals::Halving;
use crate::proto::entity::EntityKind;
use crate::proto::slab::Slab;
use crate::wire::method::BasicPublish;

/// So many are remembered although nothing is on its way to them.
const REMEMBERED: usize = 1024;

/// An exchange, or a queue by way of the default exchange. Its messages keep their order, since all
/// that are in flight are on one channel.
pub struct Destination {
    pub kind: EntityKind,
    pub name: Box<[u8]>,
    pub backlog: Backlog,
    /// The place in the pool of the channel that it used last.
    pub channel: usize,
    /// Whether the broker has accepted a message for it.
    pub is_proven: bool,
    /// Whether the message in flight is one that nothing may follow.
    pub is_on_trial: bool,
    pub halving: Halving,
    is_listed: bool,
}

#[derive(Default)]
pub struct Destinations {
    all: Slab<Destination>,
    /// By kind, and then by name.
    named: [HashMap<Box<[u8]>, usize>; 2],
    /// Spares the lookup while the destination stays the same.
    latest: Option<usize>,
    /// How many there were after the last pruning.
    kept: usize,
    /// Those that may have messages to write, in the order of their turns.
    listed: VecDeque<usize>,
}

impl Destinations {
    #[inline]
    pub fn of(&mut self, route: &BasicPublish<'_>) -> usize {
        let (kind, name) = match route.exchange.as_bytes() {
            [] => (EntityKind::Queue, route.routing_key.as_bytes()),
            exchange => (EntityKind::Exchange, exchange),
        };
        match self.latest {
            Some(latest) if self.all[latest].kind == kind && *self.all[latest].name == *name => {
                latest
            }
            _ => {
                let known = self.named[kind as usize].get(name).copied();
                let index = known.unwrap_or_else(|| self.add(kind, name));
                *self.latest.insert(index)
            }
        }
    }

    fn add(&mut self, kind: EntityKind, name: &[u8]) -> usize {
        if self.len() >= REMEMBERED + 2 * self.kept {
            self.prune();
        }
        let index = self.all.insert(Destination {
            kind,
            name: name.into(),
            backlog: Backlog::default(),
            channel: 0,
            // The default exchange always exists.
            is_proven: kind == EntityKind::Queue,
            is_on_trial: false,
            halving: Halving::default(),
            is_listed: false,
        });
        self.named[kind as usize].insert(name.into(), index);
        index
    }

    fn len(&self) -> usize {
        self.named.iter().map(HashMap::len).sum()
    }

    fn prune(&mut self) {
        for named in &mut self.named {
            named.retain(|_, index| {
                let is_busy =
                    self.all[*index].is_listed || self.all[*index].backlog.in_flight() > 0;
                if !is_busy {
                    self.all.remove(*index);
                }
                is_busy
            });
        }
        self.kept = self.len();
    }

    /// Gives the destination a turn.
    #[inline]
    pub fn list(&mut self, index: usize) -> &mut Destination {
        let destination = &mut self.all[index];
        if !std::mem::replace(&mut destination.is_listed, true) {
            self.listed.push_back(index);
        }
        destination
    }

    /// Lets each listed destination take its turn. Those that have messages left stay listed, and
    /// those for which `turn` returns true go behind the others.
    pub fn take_turns(&mut self, mut turn: impl FnMut(&mut Destination) -> bool) {
        let mut last_served = None;
        let mut left = 0;
        self.listed.retain(|index| {
            let destination = &mut self.all[*index];
            let was_served = turn(destination);
            destination.is_listed = !destination.backlog.is_empty();
            left += usize::from(destination.is_listed);
            last_served = was_served.then_some(left).or(last_served);
            destination.is_listed
        });
        self.listed.rotate_left(last_served.unwrap_or(0));
    }
}

impl Index<usize> for Destinations {
    type Output = Destination;

    #[inline]
    fn index(&self, index: usize) -> &Destination {
        &self.all[index]
    }
}

impl IndexMut<usize> for Destinations {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut Destination {
        &mut self.all[index]
    }
}
