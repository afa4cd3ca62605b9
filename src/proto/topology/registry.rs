//! The exchanges, queues and bindings that a client's live handles describe.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::proto::entity::{Binding, Blueprint, Entity, EntityId, EntityKind};
use crate::wire::Name;

/// Both of a client's sessions restore from this.
#[derive(Debug, Default)]
pub struct Registry(Mutex<Entities>);

#[derive(Debug, Default)]
struct Entities {
    /// Several handles may describe one entity. Private queues have the name `None`.
    handles: BTreeMap<(EntityKind, Option<Name>), Vec<Weak<Entity>>>,
    issued: u64,
    inserts_until_prune: usize,
    is_in_doubt: bool,
}

impl Entities {
    fn named(&self, kind: EntityKind, name: &Name) -> impl Iterator<Item = Arc<Entity>> {
        let handles = self.handles.get(&(kind, Some(name.clone())));
        handles.into_iter().flatten().filter_map(Weak::upgrade)
    }

    fn all(&self) -> impl Iterator<Item = Arc<Entity>> {
        self.handles.values().flatten().filter_map(Weak::upgrade)
    }

    /// `entity`, and what the other handles to its name hold.
    fn with_namesakes(&self, entity: &Arc<Entity>) -> Vec<Arc<Entity>> {
        let namesakes = entity.fixed_name.iter().flat_map(|name| self.named(entity.kind, name));
        namesakes.chain([entity.clone()]).collect()
    }
}

impl Registry {
    /// A new entity, which is not restored until it has been declared once.
    pub fn describe(&self, mut blueprint: Blueprint) -> Arc<Entity> {
        let mut entities = self.lock();
        entities.issued += 1;
        let namesake =
            blueprint.name.as_ref().and_then(|it| entities.named(blueprint.kind, it).next());
        let generation = namesake.map(|it| it.generation.clone()).unwrap_or_default();
        let bindings = std::mem::take(&mut blueprint.bindings);
        let entity = Entity::new(EntityId(entities.issued), blueprint, generation);
        drop(entities);
        bindings.into_iter().for_each(|binding| _ = self.bind(&entity, binding));
        Arc::new(entity)
    }

    /// Records a binding, and returns whether it is new.
    pub fn bind(&self, entity: &Entity, binding: Binding) -> bool {
        let source = (self.lock().named(EntityKind::Exchange, &binding.source))
            .find(|source| entity.kind == EntityKind::Queue && source.can_create());
        entity.state().bindings.insert(binding, source).is_none()
    }

    /// Forgets a binding, through whichever handle it was made.
    pub fn unbind(&self, entity: &Arc<Entity>, binding: &Binding) {
        self.lock().with_namesakes(entity).iter().for_each(|entity| entity.unbind(binding));
    }

    /// Stops, or resumes, the restoring of `entity` through any handle.
    pub fn set_deleted(&self, entity: &Arc<Entity>, is_deleted: bool) {
        for entity in self.lock().with_namesakes(entity) {
            entity.state().is_deleted = is_deleted;
        }
    }

    /// Forgets the bindings that the broker has deleted with `exchange`.
    pub fn unbind_all_from(&self, exchange: &Name) {
        for entity in self.lock().all() {
            entity.state().bindings.retain(|binding, _| binding.source != *exchange);
        }
    }

    pub(super) fn register(&self, entity: &Arc<Entity>) {
        let entities = &mut *self.lock();
        // Pruning as rarely as the registry could double keeps the cost per insert constant.
        if entities.inserts_until_prune == 0 {
            entities.handles.retain(|_, handles| {
                handles.retain(|entity| entity.strong_count() > 0);
                entities.inserts_until_prune += handles.len();
                !handles.is_empty()
            });
        }
        entities.inserts_until_prune = entities.inserts_until_prune.saturating_sub(1);
        let handles = entities.handles.entry((entity.kind, entity.fixed_name.clone()));
        handles.or_default().push(Arc::downgrade(entity));
    }

    /// A connection was lost, so the broker may have lost entities too.
    pub(super) fn note_loss(&self) {
        self.lock().is_in_doubt = true;
    }

    /// What a new connection has to make sure of, exchanges first.
    pub(super) fn in_doubt(&self) -> Vec<Arc<Entity>> {
        let entities = self.lock();
        if entities.is_in_doubt { entities.all().collect() } else { Vec::new() }
    }

    fn lock(&self) -> MutexGuard<'_, Entities> {
        // Nothing can panic half-way through a change.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
