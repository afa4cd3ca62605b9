//! The model's queues, and its exchanges.

use std::collections::BTreeMap;

use crate::script::Route;

pub const SINK: &str = "sink";
pub const FULL: &str = "full";
pub const STALLED: &str = "stalled";
pub const TWINS: &str = "twins";
pub const FANOUT: &str = "fanout";

pub type Refusal = (u16, String);

#[derive(Default)]
pub struct Queue {
    pub durable: bool,
    /// The connection of an exclusive queue.
    pub owner: Option<u64>,
    pub is_bound: bool,
    pub depth: u32,
}

#[derive(Default)]
pub struct Store {
    pub queues: BTreeMap<String, Queue>,
    /// The exchange is transient, so a restart takes it and its bindings.
    pub has_fanout: bool,
    pub twins: Route,
    named: u64,
}

impl Store {
    pub fn queue(&mut self, name: &str, connection: u64) -> Result<&mut Queue, Refusal> {
        match self.queues.get_mut(name) {
            None => Err((404, format!("NOT_FOUND - no queue '{name}'"))),
            Some(queue) if queue.owner.is_some_and(|owner| owner != connection) => {
                Err((405, "RESOURCE_LOCKED".into()))
            }
            Some(queue) => Ok(queue),
        }
    }

    /// Returns the queue's name.
    pub fn declare(&mut self, mut name: String, queue: Queue) -> String {
        if name.is_empty() {
            self.named += 1;
            name = format!("amq.gen-{}", self.named);
        }
        self.queues.entry(name.clone()).or_insert(queue);
        name
    }

    pub fn check_exchange(&self, name: &str) -> Result<(), Refusal> {
        let exists = ["", TWINS].contains(&name) || name == FANOUT && self.has_fanout;
        exists
            .then_some(())
            .ok_or_else(|| (404, format!("NOT_FOUND - no exchange '{name}' in vhost '/'")))
    }

    /// Where the message has gone.
    pub fn route(&mut self, exchange: &str, key: &str) -> Route {
        let bound = self.queues.values_mut().filter(|queue| exchange == FANOUT && queue.is_bound);
        match (exchange, key) {
            _ if bound.map(|queue| queue.depth += 1).count() > 0 => Route::Sink,
            (TWINS, _) => self.twins,
            ("", SINK | STALLED) => Route::Sink,
            ("", FULL) => Route::FullQueue,
            _ => Route::Nowhere,
        }
    }

    pub fn delete(&mut self, name: &str) {
        self.queues.remove(name);
    }

    pub fn reap(&mut self, alive: Option<u64>) {
        self.queues.retain(|_, queue| queue.owner.is_none() || queue.owner == alive);
    }

    pub fn restart(&mut self) {
        self.has_fanout = false;
        self.queues.retain(|_, queue| queue.durable && queue.owner.is_none());
        self.queues.values_mut().for_each(|queue| queue.is_bound = false);
    }
}
