//! What queue and exchange handles have in common.

use std::sync::Arc;

use super::Client;
use super::lane::call;
use super::links::Role;
use crate::error::{ErrorKind, Result};
use crate::io::{Link, now};
use crate::proto::{Binding, Blueprint, Entity, EntityKind, LaneId, Reply, Request, Topology};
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
    /// Whether to check, and the request to create with.
    pub fn steps(self, create: Request) -> (bool, Option<Request>) {
        let check = matches!(self, Self::IfMissing | Self::CheckOnly);
        (check, matches!(self, Self::IfMissing | Self::Strict).then_some(create))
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
        let entity = client.links().setup.topology.describe(blueprint);
        Self { client: client.clone(), entity }
    }

    pub async fn build(client: &Client, blueprint: Blueprint) -> Result<Self> {
        let declared = Self::assume(client, blueprint);
        let link = declared.link();
        let caller = link.with(|session| session.declare(&declared.entity, now()))?;
        link.reply(LaneId::REQUESTS, caller).await?;
        Ok(declared)
    }

    /// Makes the request that `request` builds from the entity's name.
    pub async fn call(&self, request: impl Fn(&Name) -> Request) -> Result<Reply> {
        self.call_on(self.link(), LaneId::REQUESTS, request).await
    }

    pub async fn call_on(
        &self,
        link: &Link,
        lane: LaneId,
        request: impl Fn(&Name) -> Request,
    ) -> Result<Reply> {
        loop {
            let name = self.entity.name();
            match call(link, lane, request(&name)).await {
                // A private queue has come back under a new name in the meantime.
                Err(error) if error.kind() == ErrorKind::Refused && name != self.entity.name() => {}
                result => return result,
            }
        }
    }

    pub async fn bind(&self, binding: Binding) -> Result<()> {
        // Recorded first, so that no reconnect can fall between the reply and the record.
        let is_new = self.topology().bind(&self.entity, binding.clone());
        let mut unless_bound = Undo(is_new.then_some(|| self.entity.unbind(&binding)));
        self.call(|name| binding.bind(self.entity.kind, name)).await?;
        unless_bound.0 = None;
        Ok(())
    }

    pub async fn unbind(&self, binding: Binding) -> Result<()> {
        self.topology().unbind(&self.entity, &binding);
        self.call(|name| binding.unbind(self.entity.kind, name)).await.map(drop)
    }

    pub async fn delete(&self) -> Result<Reply> {
        // Marked first, or a consumer that the broker cancels would create the queue anew.
        self.topology().set_deleted(&self.entity, true);
        let result = self.call(|name| self.entity.kind.delete(name, false, false)).await;
        match &result {
            Err(error) if error.kind() == ErrorKind::Refused => {
                self.topology().set_deleted(&self.entity, false);
            }
            _ if self.entity.kind == EntityKind::Exchange => {
                self.topology().unbind_all_from(&self.entity.name());
            }
            _ => {}
        }
        result
    }

    fn link(&self) -> &Arc<Link> {
        let links = self.client.links();
        if self.entity.exclusive { links.for_role(Role::Consuming) } else { links.for_requests() }
    }

    fn topology(&self) -> &Topology {
        &self.client.links().setup.topology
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
