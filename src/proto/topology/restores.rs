//! Which entities a new connection has yet to restore, and which work has to wait for them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::proto::entity::{Entity, EntityId, EntityKind};
use crate::proto::rabbitmq::ALTERNATE_EXCHANGE;

/// How long other work waits for restores that make no progress, as when a quorum queue has lost
/// its majority.
const STALL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Restores {
    /// The queues that nothing has waited for so far.
    unstarted: BTreeMap<EntityId, Weak<Entity>>,
    /// Those that something waits for, to be started at once.
    wanted: Vec<(EntityId, Weak<Entity>)>,
    /// Those that have not had their first try.
    untried: BTreeSet<EntityId>,
    /// By kind and then by name, the entities that a message sent there can pass or reach.
    needs: [HashMap<Box<[u8]>, Vec<EntityId>>; 2],
    stalls_at: Option<Instant>,
}

impl Restores {
    pub fn of(entities: &[Arc<Entity>], now: Instant) -> Self {
        let mut restores = Self::default();
        let sources = |entity: &Entity| -> BTreeSet<Box<[u8]>> {
            entity.state().bindings.keys().map(|it| it.source.short().as_bytes().into()).collect()
        };
        // By exchange, those that pass messages on to it.
        let mut upstream = HashMap::<Box<[u8]>, Vec<Box<[u8]>>>::new();
        for exchange in entities.iter().filter(|it| it.kind == EntityKind::Exchange) {
            let name: Box<[u8]> = exchange.name().short().as_bytes().into();
            let alternate = exchange.settings.arguments.get(ALTERNATE_EXCHANGE);
            if let Some(alternate) = alternate.and_then(|it| it.as_str()) {
                upstream.entry(alternate.as_bytes().into()).or_default().push(name.clone());
            }
            upstream.entry(name).or_default().extend(sources(exchange));
        }
        for entity in entities {
            let name: Box<[u8]> = entity.name().short().as_bytes().into();
            let mut unvisited = match entity.kind {
                EntityKind::Exchange => {
                    restores.wanted.push((entity.id, Arc::downgrade(entity)));
                    vec![name]
                }
                EntityKind::Queue => {
                    restores.unstarted.insert(entity.id, Arc::downgrade(entity));
                    restores.needs[entity.kind as usize].entry(name).or_default().push(entity.id);
                    sources(entity).into_iter().collect()
                }
            };
            while let Some(exchange) = unvisited.pop() {
                let sources = upstream.get(&exchange);
                let needs =
                    restores.needs[EntityKind::Exchange as usize].entry(exchange).or_default();
                if needs.last() != Some(&entity.id) {
                    needs.push(entity.id);
                    unvisited.extend(sources.into_iter().flatten().cloned());
                }
            }
            restores.untried.insert(entity.id);
        }
        restores.note_progress(now);
        restores
    }

    pub fn is_done(&self) -> bool {
        self.untried.is_empty() && self.unstarted.is_empty() && self.wanted.is_empty()
    }

    pub fn untried(&self) -> usize {
        self.untried.len()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.stalls_at
    }

    /// Whether work for this destination must wait, lest it miss a queue that is about to come back.
    /// What it waits for goes ahead of the other restores.
    #[inline]
    pub fn holds(&mut self, kind: EntityKind, name: &[u8]) -> bool {
        if self.untried.is_empty() {
            return false;
        }
        let Some(needs) = self.needs[kind as usize].get_mut(name) else { return false };
        needs.retain(|id| self.untried.contains(id));
        self.wanted.extend(needs.iter().filter_map(|id| self.unstarted.remove_entry(id)));
        !needs.is_empty()
    }

    /// The same for work on an entity itself. A private queue's name changes as it is restored.
    pub fn holds_entity(&mut self, entity: &Entity) -> bool {
        self.wanted.extend(self.unstarted.remove_entry(&entity.id));
        self.untried.contains(&entity.id)
            || entity.kind == EntityKind::Queue
                && self.holds(entity.kind, entity.name().short().as_bytes())
    }

    pub fn has_unstarted(&self) -> bool {
        !self.unstarted.is_empty() || !self.wanted.is_empty()
    }

    /// The next entity to start on: one that is waited for or, if there `is_room`, any other.
    pub fn next(&mut self, is_room: bool) -> Option<(EntityId, Weak<Entity>)> {
        self.wanted.pop().or_else(|| is_room.then(|| self.unstarted.pop_first())?)
    }

    pub fn note_tried(&mut self, id: EntityId, now: Instant) {
        if self.untried.remove(&id) {
            self.note_progress(now);
        }
    }

    pub fn note_progress(&mut self, now: Instant) {
        self.stalls_at = (!self.untried.is_empty()).then_some(now + STALL);
    }

    pub fn advance(&mut self, now: Instant) {
        if self.stalls_at.take_if(|time| *time <= now).is_some() {
            self.untried.clear();
            self.wanted.extend(std::mem::take(&mut self.unstarted));
        }
    }
}
