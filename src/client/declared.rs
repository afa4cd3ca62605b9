//! What queue and exchange handles have in common.

use std::sync::Arc;

use bytes::Bytes;

use super::Client;
use super::links::Role;
use super::replies::{QueueInfo, queue_info};
use crate::error::{ErrorKind, Result};
use crate::io::{Link, now};
use crate::proto::{Binding, Blueprint, Entity, EntityKind, Operation, QueueType, Registry};
use crate::wire::{EncodedTable, Name, Table};

/// Whether, and how, a spec is sent to the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Declaration {
    /// Use what exists, or else create it.
    IfMissing,
    Strict,
    CheckOnly,
    Skip,
}

impl Declaration {
    /// Whether to check, and whether to create.
    pub fn steps(self) -> (bool, bool) {
        (
            matches!(self, Self::IfMissing | Self::CheckOnly),
            matches!(self, Self::IfMissing | Self::Strict),
        )
    }
}

pub fn binding(exchange: &str, key: &str, arguments: &Table) -> Result<Binding> {
    Ok(Binding {
        source: Name::of_entity("exchange name", exchange)?,
        key: Name::new("binding key", key)?,
        arguments: EncodedTable::new("binding argument", arguments)?,
    })
}

/// An exchange or a queue that is kept on the broker while this lives.
pub struct Declared {
    pub client: Client,
    pub entity: Arc<Entity>,
}

impl Declared {
    /// Describes the entity without telling the broker.
    pub fn assume(client: &Client, blueprint: Blueprint) -> Self {
        let entity = client.links().setup.registry.describe(blueprint);
        Self { client: client.clone(), entity }
    }

    pub async fn build(client: &Client, blueprint: Blueprint) -> Result<Self> {
        let declared = Self::assume(client, blueprint);
        declared.link().with(|session| session.declare(&declared.entity, now()))?.await?;
        Ok(declared)
    }

    pub async fn call(&self, operation: Operation) -> Result<Bytes> {
        self.link().with(|session| session.call(&self.entity, operation, now()))?.await
    }

    pub async fn info(&self) -> Result<QueueInfo> {
        queue_info(&self.call(Operation::Check).await?)
    }

    pub async fn detect_type(&self) -> Result<QueueType> {
        match self.entity.detected_type() {
            Some(known) => Ok(known),
            None => self.link().with(|session| session.detect_type(&self.entity, now()))?.await,
        }
    }

    /// Whether this is a quorum queue in which messages wait, which a prefetch could wear out.
    ///
    /// The type is asked for last, since the broker logs that as an error. If it refuses to tell,
    /// the consumer will learn why.
    pub async fn has_quorum_backlog(&self) -> Result<bool> {
        fn unless_refused<T>(result: Result<T>) -> Result<Option<T>> {
            let is_refused = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Refused);
            if is_refused { Ok(None) } else { result.map(Some) }
        }
        if !matches!(self.entity.known_type(), None | Some(QueueType::Quorum)) {
            return Ok(false);
        }
        let depth = unless_refused(self.info().await)?.map(|info| info.messages);
        Ok(depth != Some(0)
            && (self.entity.known_type().is_some()
                || unless_refused(self.detect_type().await)? == Some(QueueType::Quorum)))
    }

    pub async fn bind(&self, binding: Binding) -> Result<()> {
        // Recorded first, so that no reconnect can fall between the reply and the record.
        let is_new = self.registry().bind(&self.entity, binding.clone());
        let mut unless_bound = Undo(is_new.then_some(|| self.entity.unbind(&binding)));
        self.call(Operation::Bind(binding.clone())).await?;
        unless_bound.0 = None;
        Ok(())
    }

    pub async fn unbind(&self, binding: Binding) -> Result<()> {
        self.registry().unbind(&self.entity, &binding);
        self.call(Operation::Unbind(binding)).await.map(drop)
    }

    pub async fn delete(&self) -> Result<Bytes> {
        // Marked first, or a consumer that the broker cancels would create the queue anew.
        self.registry().set_deleted(&self.entity, true);
        let result = self.call(Operation::DELETE).await;
        match &result {
            Err(error) if error.kind() == ErrorKind::Refused => {
                self.registry().set_deleted(&self.entity, false);
            }
            _ if self.entity.kind == EntityKind::Exchange => {
                self.registry().unbind_all_from(&self.entity.name());
            }
            _ => {}
        }
        result
    }

    fn link(&self) -> &Arc<Link> {
        let links = self.client.links();
        if self.entity.settings.exclusive {
            links.for_role(Role::Consuming)
        } else {
            links.for_requests()
        }
    }

    fn registry(&self) -> &Registry {
        &self.client.links().setup.registry
    }
}

impl Drop for Declared {
    fn drop(&mut self) {
        if self.entity.is_private() {
            self.link().with(|session| session.discard(&self.entity));
        }
    }
}

/// Runs its closure when dropped, unless that was taken out.
struct Undo<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> Drop for Undo<F> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|undo| undo());
    }
}
