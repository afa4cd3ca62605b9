//! The exchanges, queues and bindings, and the rules for changing them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::declaration::Declaration;
use super::exchange::{ALTERNATE, Binding, Destination, Exchange};
use super::letter::Letter;
use super::queue::{Consumer, Queue};
use super::refusal::{Refusable, Refusal, check_same, refuse, resource};

#[derive(Debug)]
pub struct Topology {
    /// Without the default exchange.
    pub exchanges: BTreeMap<String, Exchange>,
    pub queues: BTreeMap<String, Queue>,
    /// Consumers whose queues are gone, and who are yet to be told.
    pub cancelled: Vec<Consumer>,
    named: u64,
}

impl Default for Topology {
    fn default() -> Self {
        let kinds = ["direct", "fanout", "topic", "headers"].map(|kind| (kind, kind));
        let standard = kinds.into_iter().chain([("match", "headers")]);
        let exchanges =
            standard.map(|(name, kind)| (format!("amq.{name}"), Exchange::durable(kind)));
        Self {
            exchanges: exchanges.collect(),
            queues: BTreeMap::new(),
            cancelled: Vec::new(),
            named: 0,
        }
    }
}

impl Topology {
    pub fn exchange(&mut self, name: &str) -> Refusable<&mut Exchange> {
        not_default(name)?;
        self.exchanges.get_mut(name).ok_or_else(|| Refusal::missing("exchange", name))
    }

    pub fn declare_exchange(&mut self, name: &str, new: Exchange) -> Refusable {
        not_default(name)?;
        new.check_kind()?;
        let Some(old) = self.exchanges.get(name) else {
            not_reserved("exchange", name)?;
            self.exchanges.insert(name.into(), new);
            return Ok(());
        };
        let exchange = &resource("exchange", name);
        check_same(exchange, "type", Some(&new.kind), Some(&old.kind))?;
        check_same(exchange, "durable", Some(new.durable), Some(old.durable))?;
        check_same(exchange, "auto_delete", Some(new.auto_delete), Some(old.auto_delete))?;
        check_same(exchange, "internal", Some(new.internal), Some(old.internal))?;
        check_same(exchange, ALTERNATE, new.alternate.as_ref(), old.alternate.as_ref())
    }

    pub fn delete_exchange(&mut self, name: &str, if_unused: bool) -> Refusable {
        not_default(name)?;
        not_reserved("exchange", name)?;
        if if_unused && self.exchanges.get(name).is_some_and(|it| !it.bindings.is_empty()) {
            return refuse(406, format!("{} in use", resource("exchange", name)));
        }
        self.remove(&Destination::Exchange(name.into()));
        Ok(())
    }

    pub fn queue(&mut self, name: &str, connection: u64) -> Refusable<&mut Queue> {
        match self.queues.get_mut(name) {
            None => Err(Refusal::missing("queue", name)),
            Some(queue) if queue.declaration.owner.is_some_and(|it| it != connection) => {
                Err(locked(name))
            }
            Some(queue) => Ok(queue),
        }
    }

    /// Returns the queue's name.
    pub fn declare_queue(
        &mut self,
        name: &str,
        new: Declaration,
        now: Instant,
    ) -> Refusable<String> {
        not_reserved("queue", name)?;
        self.named += u64::from(name.is_empty());
        let name = if name.is_empty() { format!("amq.gen-{}", self.named) } else { name.into() };
        let queue = resource("queue", &name);
        new.check(&queue)?;
        match self.queues.get(&name) {
            Some(old) if old.declaration.owner != new.owner => return Err(locked(&name)),
            Some(old) => new.check_repeats(&old.declaration, &queue)?,
            None => _ = self.queues.insert(name.clone(), Queue::new(new, now)),
        }
        Ok(name)
    }

    pub fn bind(&mut self, source: &str, binding: Binding, connection: u64) -> Refusable {
        self.exchange(source)?;
        match &binding.destination {
            Destination::Queue(name) => _ = self.queue(name, connection)?,
            Destination::Exchange(name) => _ = self.exchange(name)?,
        }
        self.exchange(source)?.bind(binding)
    }

    pub fn unbind(&mut self, source: &str, binding: &Binding) -> Refusable {
        not_default(source)?;
        self.unbind_where(|name, other| name == source && other == binding);
        Ok(())
    }

    /// Removes a queue or an exchange, with its bindings and consumers.
    pub fn remove(&mut self, gone: &Destination) {
        match gone {
            Destination::Exchange(name) => _ = self.exchanges.remove(name),
            Destination::Queue(name) => {
                self.cancelled
                    .extend(self.queues.remove(name).into_iter().flat_map(|it| it.consumers));
            }
        }
        self.unbind_where(|_, binding| binding.destination == *gone);
    }

    pub fn remove_queues(&mut self, goes: impl Fn(&Queue) -> bool) {
        let names =
            self.queues.iter().filter(|(_, queue)| goes(queue)).map(|(name, _)| name.clone());
        names
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|name| self.remove(&Destination::Queue(name)));
    }

    pub fn cancel(&mut self, goes: impl Fn(&Consumer) -> bool, now: Instant) {
        let mut deserted = Vec::new();
        for (name, queue) in &mut self.queues {
            if queue.consumers.extract_if(.., |consumer| goes(consumer)).count() > 0 {
                queue.used_at = now;
                if queue.declaration.auto_delete && queue.consumers.is_empty() {
                    deserted.push(Destination::Queue(name.clone()));
                }
            }
        }
        deserted.iter().for_each(|queue| self.remove(queue));
    }

    /// The queues that `letter` reaches.
    pub fn route(&self, letter: &Letter) -> BTreeSet<String> {
        let (mut queues, mut seen) = (BTreeSet::new(), BTreeSet::new());
        let mut ahead = vec![Destination::Exchange(letter.exchange.clone())];
        while let Some(next) = ahead.pop() {
            match next {
                Destination::Queue(name) => {
                    queues.extend(self.queues.contains_key(&name).then_some(name))
                }
                Destination::Exchange(name) if name.is_empty() => {
                    let names = letter.all_keys().filter_map(|key| str::from_utf8(key).ok());
                    ahead.extend(names.map(|name| Destination::Queue(name.into())));
                }
                Destination::Exchange(name) => {
                    let unseen = self.exchanges.get(&name).filter(|_| seen.insert(name));
                    ahead.extend(unseen.into_iter().flat_map(|it| it.destinations(letter)));
                }
            }
        }
        queues
    }

    fn unbind_where(&mut self, goes: impl Fn(&str, &Binding) -> bool) {
        let mut deserted = Vec::new();
        for (name, exchange) in &mut self.exchanges {
            let any_went = exchange.bindings.extract_if(.., |it| goes(name, it)).count() > 0;
            if any_went && exchange.auto_delete && exchange.bindings.is_empty() {
                deserted.push(Destination::Exchange(name.clone()));
            }
        }
        deserted.iter().for_each(|exchange| self.remove(exchange));
    }
}

fn not_default(exchange: &str) -> Refusable {
    match exchange {
        "" => refuse(403, "operation not permitted on the default exchange"),
        _ => Ok(()),
    }
}

fn not_reserved(kind: &str, name: &str) -> Refusable {
    match name.starts_with("amq.") {
        true => refuse(403, format!("{kind} name '{name}' contains reserved prefix 'amq.*'")),
        false => Ok(()),
    }
}

fn locked(queue: &str) -> Refusal {
    Refusal::new(
        405,
        format!("cannot obtain exclusive access to locked {}", resource("queue", queue)),
    )
}
