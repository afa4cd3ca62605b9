//! The exchanges, queues and bindings that the live handles describe.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::calls::{OnLoss, Request};
use crate::wire::method::{
    ExchangeBind, ExchangeDeclare, ExchangeDelete, ExchangeUnbind, QueueBind, QueueDeclare,
    QueueDelete, QueueUnbind,
};
use crate::wire::{EncodedTable, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntityId(u64);

/// Exchanges sort first, which is the order in which they are rebuilt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EntityKind {
    Exchange,
    Queue,
}

impl EntityKind {
    /// Asks whether `name` exists.
    pub fn check(self, name: &Name) -> Request {
        let (name, passive) = (name.short(), true);
        match self {
            Self::Exchange => repeat(&ExchangeDeclare { exchange: name, passive, ..default() }),
            Self::Queue => repeat(&QueueDeclare { queue: name, passive, ..default() }),
        }
    }

    /// A repeat could take with it a queue that someone has made anew.
    pub fn delete(self, name: &Name, if_unused: bool, if_empty: bool) -> Request {
        let name = name.short();
        match self {
            Self::Exchange => Request::new(
                &ExchangeDelete { exchange: name, if_unused, ..default() },
                OnLoss::Fail,
            ),
            Self::Queue => {
                let delete = QueueDelete { queue: name, if_unused, if_empty, ..default() };
                Request::new(&delete, OnLoss::Fail)
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Binding {
    pub source: Name,
    pub key: Name,
    pub arguments: EncodedTable,
}

impl Binding {
    pub fn bind(&self, kind: EntityKind, name: &Name) -> Request {
        let (source, routing_key) = (self.source.short(), self.key.short());
        let (name, arguments) = (name.short(), self.arguments.raw());
        match kind {
            EntityKind::Exchange => repeat(&ExchangeBind {
                destination: name,
                source,
                routing_key,
                arguments,
                ..default()
            }),
            EntityKind::Queue => repeat(&QueueBind {
                queue: name,
                exchange: source,
                routing_key,
                arguments,
                ..default()
            }),
        }
    }

    pub fn unbind(&self, kind: EntityKind, name: &Name) -> Request {
        let (source, routing_key) = (self.source.short(), self.key.short());
        let (name, arguments) = (name.short(), self.arguments.raw());
        match kind {
            EntityKind::Exchange => repeat(&ExchangeUnbind {
                destination: name,
                source,
                routing_key,
                arguments,
                ..default()
            }),
            EntityKind::Queue => repeat(&QueueUnbind {
                queue: name,
                exchange: source,
                routing_key,
                arguments,
                ..default()
            }),
        }
    }
}

fn repeat(method: &impl crate::wire::Encode) -> Request {
    Request::new(method, OnLoss::Repeat)
}

fn default<T: Default>() -> T {
    T::default()
}

/// How to make sure that an exchange or a queue is there.
#[derive(Clone, Debug)]
pub struct Blueprint {
    pub kind: EntityKind,
    /// `None` has the broker name the queue, anew on each connection.
    pub name: Option<Name>,
    /// Whether to look first, and to accept what is found whatever its settings.
    pub check: bool,
    pub create: Option<Request>,
    /// Whether the queue belongs to, and ends with, the connection that consumes.
    pub exclusive: bool,
    /// A stream is looked for before it is put back, since its readers must know if it is new.
    pub is_stream: bool,
    pub bindings: Vec<Binding>,
}

impl Blueprint {
    /// For what is taken to exist.
    pub fn assumed(kind: EntityKind, name: Name) -> Self {
        let (name, bindings) = (Some(name), Vec::new());
        Self {
            kind,
            name,
            check: false,
            create: None,
            exclusive: false,
            is_stream: false,
            bindings,
        }
    }
}

/// An exchange or a queue. It is rebuilt after a lost connection for as long as it is held.
#[derive(Debug)]
pub struct Entity {
    pub(super) id: EntityId,
    pub kind: EntityKind,
    fixed_name: Option<Name>,
    pub(super) check: bool,
    pub(super) create: Option<Request>,
    pub exclusive: bool,
    pub(super) is_stream: bool,
    /// How often it was found to have gone. All handles to its name share this.
    generation: Arc<AtomicU64>,
    state: Mutex<EntityState>,
}

#[derive(Debug, Default)]
struct EntityState {
    given_name: Name,
    /// A queue keeps the exchanges that it is bound to, so that they are rebuilt with it.
    bindings: BTreeMap<Binding, Option<Arc<Entity>>>,
    deleted: bool,
}

impl Entity {
    /// Empty until the broker has named a private queue.
    #[inline]
    pub fn name(&self) -> Cow<'_, Name> {
        match &self.fixed_name {
            Some(name) => Cow::Borrowed(name),
            None => Cow::Owned(lock(&self.state).given_name.clone()),
        }
    }

    pub fn is_private(&self) -> bool {
        self.fixed_name.is_none()
    }

    pub fn is_deleted(&self) -> bool {
        lock(&self.state).deleted
    }

    pub fn unbind(&self, binding: &Binding) {
        lock(&self.state).bindings.remove(binding);
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation.load(Ordering::Relaxed)
    }

    pub(super) fn note_gone(&self) {
        self.generation.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn can_create(&self) -> bool {
        self.create.is_some() && !self.is_deleted()
    }

    pub(super) fn rename(&self, name: Name) {
        lock(&self.state).given_name = name;
    }

    pub(super) fn set_deleted(&self, deleted: bool) {
        lock(&self.state).deleted = deleted;
    }

    pub(super) fn bindings(&self) -> Vec<Binding> {
        lock(&self.state).bindings.keys().cloned().collect()
    }

    pub(super) fn sources(&self) -> Vec<Arc<Entity>> {
        lock(&self.state).bindings.values().flatten().cloned().collect()
    }
}

/// The entities of one client. Both of its sessions rebuild from this.
#[derive(Debug, Default)]
pub struct Topology(Mutex<Registry>);

#[derive(Debug, Default)]
struct Registry {
    /// Several handles may describe one entity. Private queues have the name `None`.
    entities: BTreeMap<(EntityKind, Option<Name>), Vec<Weak<Entity>>>,
    issued: u64,
    inserts_until_prune: usize,
    disturbed: bool,
}

impl Registry {
    fn named(&self, kind: EntityKind, name: &Name) -> impl Iterator<Item = Arc<Entity>> {
        self.entities
            .get(&(kind, Some(name.clone())))
            .into_iter()
            .flatten()
            .filter_map(Weak::upgrade)
    }

    fn all(&self) -> impl Iterator<Item = Arc<Entity>> {
        self.entities.values().flatten().filter_map(Weak::upgrade)
    }

    /// `entity`, and what the other handles to its name hold.
    fn with_namesakes(&self, entity: &Arc<Entity>) -> Vec<Arc<Entity>> {
        let namesakes = entity.fixed_name.iter().flat_map(|name| self.named(entity.kind, name));
        namesakes.chain([entity.clone()]).collect()
    }
}

impl Topology {
    /// A new entity, which is not rebuilt until it has been built once.
    pub fn describe(&self, blueprint: Blueprint) -> Arc<Entity> {
        let Blueprint { kind, name, check, create, exclusive, is_stream, bindings } = blueprint;
        let (id, namesake) = {
            let mut registry = lock(&self.0);
            registry.issued += 1;
            let namesake = name.as_ref().and_then(|name| registry.named(kind, name).next());
            (EntityId(registry.issued), namesake)
        };
        let generation = namesake.map(|it| it.generation.clone()).unwrap_or_default();
        let state = Mutex::default();
        let entity = Entity {
            id,
            kind,
            fixed_name: name,
            check,
            create,
            exclusive,
            is_stream,
            generation,
            state,
        };
        for binding in bindings {
            self.bind(&entity, binding);
        }
        Arc::new(entity)
    }

    /// Records a binding, and returns whether it is new.
    pub fn bind(&self, entity: &Entity, binding: Binding) -> bool {
        let source = (lock(&self.0).named(EntityKind::Exchange, &binding.source))
            .find(|source| entity.kind == EntityKind::Queue && source.can_create());
        lock(&entity.state).bindings.insert(binding, source).is_none()
    }

    /// Forgets a binding, through whichever handle it was made.
    pub fn unbind(&self, entity: &Arc<Entity>, binding: &Binding) {
        lock(&self.0).with_namesakes(entity).iter().for_each(|entity| entity.unbind(binding));
    }

    /// Stops, or resumes, the rebuilding of `entity` through any handle.
    pub fn set_deleted(&self, entity: &Arc<Entity>, deleted: bool) {
        lock(&self.0).with_namesakes(entity).iter().for_each(|entity| entity.set_deleted(deleted));
    }

    /// Forgets the bindings that the broker has deleted with `exchange`.
    pub fn unbind_all_from(&self, exchange: &Name) {
        for entity in lock(&self.0).all() {
            lock(&entity.state).bindings.retain(|binding, _| binding.source != *exchange);
        }
    }

    pub(super) fn register(&self, entity: &Arc<Entity>) {
        let registry = &mut *lock(&self.0);
        // Pruning as rarely as the registry could double keeps the cost per insert constant.
        if registry.inserts_until_prune == 0 {
            registry.entities.retain(|_, handles| {
                handles.retain(|entity| entity.strong_count() > 0);
                registry.inserts_until_prune += handles.len();
                !handles.is_empty()
            });
        }
        registry.inserts_until_prune = registry.inserts_until_prune.saturating_sub(1);
        let handles = registry.entities.entry((entity.kind, entity.fixed_name.clone()));
        handles.or_default().push(Arc::downgrade(entity));
    }

    /// A connection was lost, so the broker may have lost entities too.
    pub(super) fn disturb(&self) {
        lock(&self.0).disturbed = true;
    }

    /// What a new connection has to make sure of, exchanges first.
    pub(super) fn in_doubt(&self) -> Vec<Arc<Entity>> {
        let registry = lock(&self.0);
        if registry.disturbed { registry.all().collect() } else { Vec::new() }
    }
}

// Nothing here can panic half-way through a change.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
