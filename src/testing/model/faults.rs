//! The controls that only the simulation has.

use super::channel::Channel;
use super::exchange::Destination;
use super::journal::Fact;
use super::node::Model;
use super::refusal::Refusal;
use super::topology::Topology;

impl Model {
    pub fn take_facts(&mut self) -> Vec<Fact> {
        self.store.journal.0.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn topology_mut(&mut self) -> &mut Topology {
        &mut self.store.topology
    }

    pub fn channels_opened(&self) -> u64 {
        self.channels_opened
    }

    /// On each channel, gives the held confirm whose index `pick` chooses from their count, or all
    /// up to it.
    pub fn confirm(&mut self, pick: impl Fn(usize) -> Option<usize>, multiple: bool) {
        self.each_channel(|Channel { publisher, .. }, scope| {
            let held = &publisher.unconfirmed;
            if let Some(&sequence) = pick(held.len()).and_then(|index| held.keys().nth(index)) {
                publisher.confirm(sequence, multiple, scope);
            }
        });
    }

    pub fn force_close(&mut self) {
        for connection in self.connections.values_mut() {
            connection.refuse(Refusal::new(320, "closed by an operator"), &mut self.store);
        }
    }

    /// Only what is durable stays.
    pub fn restart(&mut self) {
        self.connections().into_iter().for_each(|connection| self.hang_up(connection));
        let topology = &mut self.store.topology;
        topology.remove_queues(|queue| !queue.declaration.durable);
        let transient: Vec<_> = topology.exchanges.extract_if(.., |_, it| !it.durable).collect();
        transient.into_iter().for_each(|(name, _)| topology.remove(&Destination::Exchange(name)));
    }

    pub fn delete_queue(&mut self, name: &str) {
        self.store.topology.remove(&Destination::Queue(name.into()));
        self.run();
    }

    /// Closes a channel as a consumer timeout does.
    pub fn time_out(&mut self, channel: u64) {
        self.on_channel(channel, Channel::time_out);
        self.run();
    }
}
