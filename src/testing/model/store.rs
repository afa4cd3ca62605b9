//! The messages on their way: into queues, out to consumers, and on to dead-letter exchanges.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::journal::{Fact, Journal};
use super::letter::{Letter, Reason};
use super::queue::{Consumer, Entry, Queue, Step, Undelivered};
use super::topology::Topology;
use crate::wire::Message;

/// A quorum queue tries this many of the dead letters that it keeps, this often.
const DEAD_LETTERS_TRIED: usize = 32;
const DEAD_LETTER_PAUSE: Duration = Duration::from_secs(180);

#[derive(Debug)]
pub struct Store {
    pub topology: Topology,
    pub journal: Journal,
    pub now: Instant,
    /// An instant, and its Unix time.
    origin: (Instant, u64),
    serials: u64,
}

/// A message that leaves a queue for a client.
pub struct Outgoing {
    pub serial: u64,
    pub queue: String,
    pub message: Message,
    pub exchange: String,
    pub key: Vec<u8>,
    pub redelivered: bool,
    pub needs_ack: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Ack,
    Requeue,
    Reject,
}

impl Store {
    pub fn new(now: Instant, unix_time: u64, journal: Journal) -> Self {
        Self { topology: Topology::default(), journal, now, origin: (now, unix_time), serials: 0 }
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serials += 1;
        self.serials
    }

    /// Offers `letter` to each of `queues`, and leaves there those that took it. Returns whether
    /// all did.
    pub fn offer(&mut self, letter: &Letter, queues: &mut BTreeSet<String>) -> bool {
        let (offered, all) = (queues.len(), &mut self.topology.queues);
        queues.retain(|name| all.get_mut(name).is_some_and(|queue| queue.offer(letter, self.now)));
        queues.len() == offered
    }

    pub fn get(&mut self, name: &str, no_ack: bool) -> Option<Outgoing> {
        let entry = self.topology.queues.get_mut(name)?.take()?;
        self.hand_out(name, entry, None, no_ack)
    }

    pub fn settle(&mut self, name: &str, delivery: u64, verdict: Verdict) {
        if verdict == Verdict::Ack {
            self.journal.note(|| Fact::Acked { delivery });
        }
        let Some(queue) = self.topology.queues.get_mut(name) else { return };
        let dead = queue.settle(delivery).and_then(|entry| match verdict {
            Verdict::Ack => None,
            Verdict::Requeue => Some((queue.requeue(entry)?, Reason::DeliveryLimit)),
            Verdict::Reject => Some((entry.letter, Reason::Rejected)),
        });
        dead.into_iter().for_each(|(letter, reason)| self.dead_letter(name, letter, reason));
    }

    /// Does all that is due now, and returns the deliveries.
    pub fn run(&mut self) -> Vec<(Consumer, Outgoing)> {
        let (now, mut deliveries) = (self.now, Vec::new());
        self.topology.remove_queues(|queue| queue.expires_at().is_some_and(|at| at <= now));
        loop {
            let mut queues = self.topology.queues.iter_mut();
            match queues.find_map(|(name, queue)| queue.step(now).map(|step| (name.clone(), step)))
            {
                Some((name, Step::Die(letter, reason))) => self.dead_letter(&name, letter, reason),
                Some((name, Step::Deliver(entry, consumer))) => {
                    let outgoing =
                        self.hand_out(&name, entry, Some(consumer.serial), consumer.no_ack);
                    deliveries.extend(outgoing.map(|outgoing| (consumer, outgoing)));
                }
                None if self.retry_dead_letter().is_some() => {}
                None => return deliveries,
            }
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let of_queue = |queue: &Queue| {
            let retries = queue.undelivered.iter().take(DEAD_LETTERS_TRIED).map(|it| it.due);
            retries.chain(queue.head_expires_at()).chain(queue.expires_at()).min()
        };
        self.topology.queues.values().filter_map(of_queue).min()
    }

    fn hand_out(
        &mut self,
        name: &str,
        entry: Entry,
        consumer: Option<u64>,
        no_ack: bool,
    ) -> Option<Outgoing> {
        let serial = self.next_serial();
        let queue = self.topology.queues.get_mut(name)?;
        let outgoing = Outgoing {
            serial,
            queue: name.into(),
            message: self.journal.stamp(queue.present(&entry), serial),
            exchange: entry.letter.exchange.clone(),
            key: entry.letter.keys[0].clone(),
            redelivered: entry.returns > 0,
            needs_ack: !no_ack,
        };
        if !no_ack {
            queue.await_ack(serial, entry, consumer);
        }
        Some(outgoing)
    }

    fn dead_letter(&mut self, name: &str, letter: Letter, reason: Reason) {
        let Some(queue) = self.topology.queues.get_mut(name) else { return };
        let Some(exchange) = queue.declaration.dead_letter_exchange() else { return };
        let key = queue.declaration.text("x-dead-letter-routing-key");
        let unix_time = self.origin.1 + (self.now - self.origin.0).as_secs();
        let letter = letter.die(name, reason, unix_time, exchange, key);
        let mut dead = Undelivered { letter, reached: BTreeSet::new(), due: self.now };
        if queue.declaration.keeps_dead_letters() {
            queue.undelivered.push(dead);
        } else {
            self.forward(&mut dead);
        }
    }

    /// Tries one kept dead letter, if any is due.
    fn retry_dead_letter(&mut self) -> Option<()> {
        let now = self.now;
        let (name, index, mut dead) =
            self.topology.queues.iter_mut().find_map(|(name, queue)| {
                let mut tried = queue.undelivered.iter().take(DEAD_LETTERS_TRIED);
                let index = tried.position(|it| it.due <= now)?;
                Some((name.clone(), index, queue.undelivered.remove(index)))
            })?;
        if !self.forward(&mut dead) {
            dead.due = now + DEAD_LETTER_PAUSE;
            self.topology.queues.get_mut(&name)?.undelivered.insert(index, dead);
        }
        Some(())
    }

    /// Returns whether there is a route, and every queue on it now has the letter.
    fn forward(&mut self, dead: &mut Undelivered) -> bool {
        let mut queues = self.topology.route(&dead.letter);
        queues.retain(|name| !dead.letter.would_cycle(name) && !dead.reached.contains(name));
        let all_took_it = self.offer(&dead.letter, &mut queues);
        dead.reached.append(&mut queues);
        all_took_it && !dead.reached.is_empty()
    }
}
