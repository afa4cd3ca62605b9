//! An exchange or a queue as a handle describes it, and the requests that concern it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::channel::Request;
use super::rabbitmq::{QUEUE_TYPE, QueueType, STREAM_OFFSET};
use crate::error::Result;
use crate::wire::method::{
    BasicConsume, ExchangeBind, ExchangeDeclare, ExchangeDelete, ExchangeUnbind, QueueBind,
    QueueDeclare, QueueDelete, QueuePurge, QueueUnbind,
};
use crate::wire::{EncodedTable, Name, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntityId(pub(super) u64);

/// Exchanges sort first, which is the order in which they are restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EntityKind {
    Exchange,
    Queue,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Binding {
    pub source: Name,
    pub key: Name,
    pub arguments: EncodedTable,
}

/// What a declaration says beside the name.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Only for an exchange.
    pub exchange_type: Name,
    pub internal: bool,
    /// Only for a queue, which then belongs to, and ends with, the connection that consumes.
    pub exclusive: bool,
    pub durable: bool,
    pub auto_delete: bool,
    pub arguments: Table,
}

#[derive(Clone, Debug)]
pub enum Operation {
    /// A passive declare.
    Check,
    Create(Box<Settings>),
    Bind(Binding),
    Unbind(Binding),
    Purge,
    Delete {
        if_unused: bool,
        if_empty: bool,
    },
    /// A consumer that the broker refuses in words that give the queue's type away.
    ProbeType,
}

impl Operation {
    pub const DELETE: Self = Self::Delete { if_unused: false, if_empty: false };

    /// Whether doing it twice is harmless. A second delete could take a queue that was made anew.
    pub(super) fn can_be_repeated(&self) -> bool {
        !matches!(self, Self::Purge | Self::Delete { .. })
    }

    pub fn request(&self, kind: EntityKind, name: &Name) -> Result<Request> {
        match kind {
            EntityKind::Exchange => self.on_exchange(name),
            EntityKind::Queue => self.on_queue(name),
        }
    }

    fn on_exchange(&self, name: &Name) -> Result<Request> {
        let exchange = name.short();
        Ok(match self {
            Self::Check => Request::new(&ExchangeDeclare { exchange, passive: true, ..default() }),
            Self::Create(settings) => Request::new(&ExchangeDeclare {
                exchange,
                kind: settings.exchange_type.short(),
                durable: settings.durable,
                auto_delete: settings.auto_delete,
                internal: settings.internal,
                arguments: EncodedTable::new("exchange argument", &settings.arguments)?.raw(),
                ..default()
            }),
            Self::Bind(Binding { source, key, arguments }) => Request::new(&ExchangeBind {
                destination: exchange,
                source: source.short(),
                routing_key: key.short(),
                arguments: arguments.raw(),
                ..default()
            }),
            Self::Unbind(Binding { source, key, arguments }) => Request::new(&ExchangeUnbind {
                destination: exchange,
                source: source.short(),
                routing_key: key.short(),
                arguments: arguments.raw(),
                ..default()
            }),
            &Self::Delete { if_unused, .. } => {
                Request::new(&ExchangeDelete { exchange, if_unused, ..default() })
            }
            Self::Purge | Self::ProbeType => unreachable!("only a queue is asked that"),
        })
    }

    fn on_queue(&self, name: &Name) -> Result<Request> {
        let queue = name.short();
        Ok(match self {
            Self::Check => Request::new(&QueueDeclare { queue, passive: true, ..default() }),
            Self::Create(settings) => Request::new(&QueueDeclare {
                queue,
                durable: settings.durable,
                exclusive: settings.exclusive,
                auto_delete: settings.auto_delete,
                arguments: EncodedTable::new("queue argument", &settings.arguments)?.raw(),
                ..default()
            }),
            Self::Bind(Binding { source, key, arguments }) => Request::new(&QueueBind {
                queue,
                exchange: source.short(),
                routing_key: key.short(),
                arguments: arguments.raw(),
                ..default()
            }),
            Self::Unbind(Binding { source, key, arguments }) => Request::new(&QueueUnbind {
                queue,
                exchange: source.short(),
                routing_key: key.short(),
                arguments: arguments.raw(),
                ..default()
            }),
            Self::Purge => Request::new(&QueuePurge { queue, ..default() }),
            &Self::Delete { if_unused, if_empty } => {
                Request::new(&QueueDelete { queue, if_unused, if_empty, ..default() })
            }
            Self::ProbeType => {
                let offset = Table::new().with(STREAM_OFFSET, QueueType::BAD_OFFSET);
                let offset = EncodedTable::new("argument", &offset)?;
                Request::new(&BasicConsume { queue, arguments: offset.raw(), ..default() })
            }
        })
    }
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
    pub checks: bool,
    pub creates: bool,
    pub settings: Settings,
    pub bindings: Vec<Binding>,
}

impl Blueprint {
    /// For what is taken to exist.
    pub fn assumed(kind: EntityKind, name: Name) -> Self {
        let (settings, bindings) = Default::default();
        Self { kind, name: Some(name), checks: false, creates: false, settings, bindings }
    }

    /// Refuses settings that cannot be sent, even if they might never be needed.
    pub fn checked(self) -> Result<Self> {
        EncodedTable::new("argument", &self.settings.arguments).map(|_| self)
    }
}

/// An exchange or a queue. It is restored after a lost connection for as long as it is held.
#[derive(Debug)]
pub struct Entity {
    pub(super) id: EntityId,
    pub kind: EntityKind,
    pub(super) fixed_name: Option<Name>,
    pub checks: bool,
    pub(super) creates: bool,
    pub settings: Settings,
    /// How often it was found to have gone. All handles to its name share this.
    pub(super) generation: Arc<AtomicU64>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub given_name: Name,
    /// A queue keeps the exchanges that it is bound to, so that they are restored with it.
    pub bindings: BTreeMap<Binding, Option<Arc<Entity>>>,
    pub is_deleted: bool,
    /// Whether it was there before us, and so may have an owner.
    pub was_found: bool,
    /// Whether the user may not even look at it.
    pub is_forbidden: bool,
    pub detected_type: Option<QueueType>,
}

impl Entity {
    pub(super) fn new(id: EntityId, blueprint: Blueprint, generation: Arc<AtomicU64>) -> Self {
        let Blueprint { kind, name: fixed_name, checks, creates, settings, .. } = blueprint;
        Self { id, kind, fixed_name, checks, creates, settings, generation, state: default() }
    }

    /// Empty until the broker has named a private queue.
    #[inline]
    pub fn name(&self) -> Cow<'_, Name> {
        match &self.fixed_name {
            Some(name) => Cow::Borrowed(name),
            None => Cow::Owned(self.state().given_name.clone()),
        }
    }

    pub fn is_private(&self) -> bool {
        self.fixed_name.is_none()
    }

    /// The type that its settings name or imply.
    pub fn declared_type(&self) -> Option<QueueType> {
        let Settings { arguments, exclusive, auto_delete, .. } = &self.settings;
        let named = arguments.get(QUEUE_TYPE).and_then(|name| name.as_str()).map(QueueType::named);
        named.or((*exclusive || *auto_delete).then_some(QueueType::Classic))
    }

    pub fn detected_type(&self) -> Option<QueueType> {
        self.state().detected_type
    }

    pub fn known_type(&self) -> Option<QueueType> {
        self.declared_type().or_else(|| self.detected_type())
    }

    pub fn unbind(&self, binding: &Binding) {
        self.state().bindings.remove(binding);
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation.load(Ordering::Relaxed)
    }

    pub(super) fn note_gone(&self) {
        self.generation.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn can_create(&self) -> bool {
        let state = self.state();
        self.creates && !state.is_deleted && !state.is_forbidden
    }

    /// What creates it, with the type that it had if the settings name none.
    pub(super) fn creation(&self) -> Operation {
        let mut settings = Box::new(self.settings.clone());
        if let (None, Some(had)) = (self.declared_type(), self.detected_type()) {
            had.name().into_iter().for_each(|name| settings.arguments.insert(QUEUE_TYPE, name));
        }
        Operation::Create(settings)
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        // Nothing can panic half-way through a change.
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
