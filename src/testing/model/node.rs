//! The whole broker: its connections, its store and its clock.

use std::collections::BTreeMap;
use std::time::Instant;

use super::channel::Channel;
use super::connection::Connection;
use super::journal::Journal;
use super::scope::{Scope, Settings};
use super::store::Store;
use super::topology::Topology;
use crate::wire::Outbox;

#[derive(Debug)]
pub struct Model {
    settings: Settings,
    pub(super) store: Store,
    pub(super) connections: BTreeMap<u64, Connection>,
    pub(super) channels_opened: u64,
    alarm: bool,
}

impl Model {
    pub fn new(settings: Settings, now: Instant, unix_time: u64) -> Self {
        let store = Store::new(now, unix_time, Journal(settings.keeps_journal.then(Vec::new)));
        Self { settings, store, connections: BTreeMap::new(), channels_opened: 0, alarm: false }
    }

    pub fn topology(&self) -> &Topology {
        &self.store.topology
    }

    pub fn connections(&self) -> Vec<u64> {
        self.connections.keys().copied().collect()
    }

    /// Returns the new connection.
    pub fn accept(&mut self) -> u64 {
        let id = self.store.next_serial();
        self.connections.insert(id, Connection::new(id, self.settings));
        id
    }

    pub fn receive(&mut self, connection: u64, bytes: &[u8]) {
        self.connections.entry(connection).and_modify(|it| it.input.extend_from_slice(bytes));
        while let Some(it) = self.connections.get_mut(&connection)
            && it.step(&mut self.store, self.alarm, &mut self.channels_opened)
        {
            self.run();
        }
    }

    /// The bytes for a connection's client, or `None` if it is gone.
    pub fn output(&mut self, connection: u64) -> Option<&mut Outbox> {
        Some(&mut self.connections.get_mut(&connection)?.peer.output)
    }

    /// Ends a connection with no goodbye. Its exclusive queues stay until [`reap`](Self::reap).
    pub fn hang_up(&mut self, connection: u64) {
        if let Some(mut connection) = self.connections.remove(&connection) {
            connection.each_channel(&mut self.store, Channel::revoke);
            self.run();
        }
    }

    /// Deletes the exclusive queues of connections that are gone.
    pub fn reap(&mut self) {
        let is_gone = |owner| !self.connections.contains_key(&owner);
        self.store.topology.remove_queues(|queue| queue.declaration.owner.is_some_and(is_gone));
    }

    /// While there is an alarm, a connection that publishes is not read.
    pub fn set_alarm(&mut self, alarm: bool) {
        self.alarm = alarm;
        self.connections().into_iter().for_each(|connection| self.receive(connection, &[]));
    }

    /// When [`advance`](Self::advance) next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        self.connections
            .values()
            .filter_map(Connection::deadline)
            .chain(self.store.deadline())
            .min()
    }

    /// Stops at each deadline on the way, so that a leap in time ends as small steps would.
    pub fn advance(&mut self, now: Instant) {
        while let Some(deadline) = self.deadline().filter(|deadline| *deadline <= now) {
            self.store.now = self.store.now.max(deadline);
            self.connections.values_mut().for_each(|connection| connection.tick(&mut self.store));
            self.run();
        }
        self.store.now = self.store.now.max(now);
    }

    pub(super) fn run(&mut self) {
        for (consumer, outgoing) in self.store.run() {
            self.on_channel(consumer.channel, |it, scope| it.deliver(&consumer, &outgoing, scope));
        }
        for consumer in std::mem::take(&mut self.store.topology.cancelled) {
            self.on_channel(consumer.channel, |it, scope| it.tell_cancelled(&consumer, scope));
        }
    }

    pub(super) fn on_channel(
        &mut self,
        serial: u64,
        action: impl Fn(&mut Channel, &mut Scope<'_>),
    ) {
        self.each_channel(|channel, scope| {
            if channel.serial == serial {
                action(channel, scope);
            }
        });
    }

    pub(super) fn each_channel(&mut self, mut action: impl FnMut(&mut Channel, &mut Scope<'_>)) {
        self.connections.values_mut().for_each(|it| it.each_channel(&mut self.store, &mut action));
    }
}
