//! Declaring what the live handles describe: the first time, after a lost connection, and for a
//! consumer whose queue has gone. The handles' other requests go the same way.

mod build;
mod registry;
mod requests;
mod restores;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use self::build::{Build, Goal, Step};
pub use self::registry::Registry;
use self::requests::{Fate, Group, Job, POOL_SIZE, Requests};
use self::restores::Restores;
use super::caller::Caller;
use super::channel::{ChannelId, Conditions, Loss, Writer};
use super::entity::{Entity, EntityId, EntityKind, Operation};
use super::event::Event;
use super::rabbitmq::{QueueType, Wording, can_quote};
use super::timer::{RETRY, Timer, earliest, later};
use crate::error::Result;
use crate::wire::{Frame, Name, Outbox};

/// Restores that nothing waits for leave some of the pool to those that something does.
const BACKGROUND_RESTORES: usize = POOL_SIZE * 3 / 4;

/// A build's bindings are spread over the pool in groups of this many.
const BINDINGS_IN_A_GROUP: usize = 32;

/// What the session has to pass on.
pub enum Report {
    Repaired(ChannelId, Result<()>),
    Typed(ChannelId, QueueType),
    Event(Event),
}

/// Who waits for a call's reply.
pub enum Recipient {
    Caller(Caller<Bytes>),
    TypeCaller(Caller<QueueType>),
    /// It wants the queue's type.
    Consumer(ChannelId),
}

struct Call {
    entity: Arc<Entity>,
    operation: Operation,
    recipient: Recipient,
    is_suspect: bool,
}

impl Call {
    fn is_wanted(&self) -> bool {
        match &self.recipient {
            Recipient::Caller(caller) => caller.is_waiting(),
            Recipient::TypeCaller(caller) => caller.is_waiting(),
            Recipient::Consumer(_) => true,
        }
    }
}

enum Asker {
    Call(Call),
    /// With the source of a binding.
    Build(EntityId, Option<Name>),
    Nobody,
}

pub struct Topology {
    registry: Arc<Registry>,
    requests: Requests<Asker>,
    /// Calls that wait for a connection, or for their entity to be restored.
    calls: VecDeque<Call>,
    builds: BTreeMap<EntityId, Build>,
    /// The builds that have taken a step, and have yet to make its request.
    due: BTreeSet<EntityId>,
    /// The builds that may have cost the last connection.
    suspects: BTreeSet<EntityId>,
    restores: Restores,
    timer: Timer,
    reports: VecDeque<Report>,
}

impl Topology {
    pub fn new(registry: Arc<Registry>) -> Self {
        let (requests, calls, builds, due, suspects, restores, timer, reports) = Default::default();
        Self { registry, requests, calls, builds, due, suspects, restores, timer, reports }
    }

    pub fn next_report(&mut self) -> Option<Report> {
        self.reports.pop_front()
    }

    pub fn deadline(&self) -> Option<Instant> {
        earliest([self.timer.next(), self.restores.deadline(), self.requests.deadline()])
    }

    pub fn is_idle(&self) -> bool {
        self.requests.is_idle() && !self.calls.iter().any(Call::is_wanted)
    }

    pub fn is_restoring(&self) -> bool {
        !self.restores.is_done()
            || self.builds.values().any(|it| matches!(it.goal, Goal::Restore(_)))
    }

    /// Whether publishes to this destination must wait for restores, which then go first.
    #[inline]
    pub fn holds(&mut self, kind: EntityKind, name: &[u8]) -> bool {
        self.restores.holds(kind, name)
    }

    /// The same for work on an entity.
    pub fn holds_entity(&mut self, entity: &Entity) -> bool {
        !self.restores.is_done() && self.restores.holds_entity(entity)
    }

    /// Builds `entity` for the first time. If that works, it is restored after each loss.
    pub fn declare(&mut self, entity: &Arc<Entity>, caller: Caller<()>) {
        self.start(entity, Build::new(entity, Goal::Declare(caller)));
    }

    /// Makes sure of `entity`, and then tells `consumer`.
    pub fn repair(&mut self, entity: &Arc<Entity>, consumer: ChannelId) {
        if !self.builds.contains_key(&entity.id) {
            self.restart(entity, Build::new(entity, Goal::Repair));
        }
        self.builds.entry(entity.id).and_modify(|build| build.consumers.push(consumer));
    }

    pub fn call(&mut self, entity: Arc<Entity>, operation: Operation, recipient: Recipient) {
        // Pruning only when the list would grow keeps an outage from piling up abandoned calls.
        if self.calls.len() == self.calls.capacity() {
            self.calls.retain(Call::is_wanted);
            self.calls.reserve(self.calls.len());
        }
        self.calls.push_back(Call { entity, operation, recipient, is_suspect: false });
    }

    /// Deletes a private queue that no handle holds any more.
    pub fn discard(&mut self, queue: &Name) {
        if let Ok(request) = Operation::DELETE.request(EntityKind::Queue, queue) {
            self.requests.push(Job {
                request,
                asker: Asker::Nobody,
                group: None,
                is_suspect: false,
            });
        }
    }

    /// A connection has opened. Only the one that `consumes` may own exclusive queues.
    pub fn connected(&mut self, consumes: bool, now: Instant) {
        let mut entities = self.registry.in_doubt();
        entities.retain(|entity| consumes || !entity.settings.exclusive);
        self.restores = Restores::of(&entities, now);
    }

    /// Only first builds and calls carry over. The next connection restores everything else.
    pub fn disconnected(&mut self, loss: &Loss, now: Instant) {
        self.registry.note_loss();
        let (mut calls, mut guilty) = (VecDeque::new(), Vec::new());
        for (Job { asker, is_suspect, .. }, fate) in self.requests.disconnected(loss) {
            match (asker, fate) {
                (asker, Fate::Guilty) => guilty.push(asker),
                (Asker::Call(call), Fate::InDoubt) if !call.operation.can_be_repeated() => {
                    self.answer(call, Err(loss.unknown()));
                }
                (Asker::Call(call), _) => calls.push_back(Call { is_suspect, ..call }),
                (Asker::Build(id, _), _) => self.suspects.extend(is_suspect.then_some(id)),
                (Asker::Nobody, _) => {}
            }
        }
        calls.append(&mut self.calls);
        self.calls = calls;
        for asker in guilty {
            let error = loss.refusal("request");
            match asker {
                Asker::Call(call) => self.answer(call, Err(error)),
                Asker::Build(id, _) => {
                    self.builds.entry(id).and_modify(|build| build.failure = Some(error));
                    self.finish(id, now);
                }
                Asker::Nobody => {}
            }
        }
        (self.restores, self.due) = Default::default();
        for build in mem::take(&mut self.builds).into_values().filter(Build::is_first) {
            if let Some(entity) = build.entity.upgrade() {
                self.start(&entity, build);
            }
        }
    }

    /// Takes a frame for the channel at `place` in the pool, and returns whether that has closed.
    pub fn receive(
        &mut self,
        place: usize,
        frame: Frame<Bytes>,
        urgent: &mut Outbox,
        now: Instant,
    ) -> Result<bool> {
        match self.requests.receive(place, frame, urgent)? {
            Some((Asker::Call(call), reply)) => self.answer(call, reply),
            Some((Asker::Build(id, source), reply)) => self.build_replied(id, source, reply, now),
            Some((Asker::Nobody, _)) | None => {}
        }
        Ok(self.requests.is_closed(place))
    }

    /// Acts on the time and, with a `writer`, makes the requests that can be made now. Returns
    /// whether a restore has ended without one, so that others may go on.
    pub fn advance(&mut self, conditions: &Conditions, writer: Option<&mut Writer<'_>>) -> bool {
        let now = conditions.now;
        let untried = self.restores.untried();
        self.restores.advance(now);
        if self.timer.fires(now) {
            self.resume_paused(now);
        }
        match writer {
            Some(writer) => {
                self.send_calls(conditions);
                self.start_restores(now);
                self.take_steps(conditions);
                let is_wanted = |it: &Asker| !matches!(it, Asker::Call(call) if !call.is_wanted());
                self.requests.stage(writer, now, is_wanted);
            }
            // While connected, the reply to an abandoned declare is needed to delete a private queue.
            None if conditions.outage.is_some() => {
                self.builds.retain(|_, build| build.entity.strong_count() > 0);
            }
            None => self.requests.forget_expiries(),
        }
        self.restores.untried() < untried
    }

    fn send_calls(&mut self, conditions: &Conditions) {
        for call in mem::take(&mut self.calls) {
            let name = call.entity.name().into_owned();
            let can_tell_type =
                conditions.version.tells_queue_types() && can_quote(&name, Wording::RefusedOffset);
            if self.holds_entity(&call.entity) {
                self.calls.push_back(call);
                continue;
            }
            let request = call.operation.request(call.entity.kind, &name);
            match request.and_then(|request| request.within(conditions.frame_limit)) {
                _ if matches!(call.operation, Operation::ProbeType) && !can_tell_type => {
                    self.answer(call, Ok(Bytes::new()));
                }
                Ok(request) => {
                    let (group, is_suspect) = (Some(Group(call.entity.id, 0)), call.is_suspect);
                    self.requests.push(Job {
                        request,
                        asker: Asker::Call(call),
                        group,
                        is_suspect,
                    });
                }
                Err(error) => self.answer(call, Err(error)),
            }
        }
    }

    fn answer(&mut self, Call { entity, recipient, .. }: Call, reply: Result<Bytes>) {
        let queue_type = |reply: Result<Bytes>| {
            let told = reply.map_or_else(QueueType::from_refusal, |_| Ok(QueueType::Unknown));
            told.inspect(|told| entity.state().detected_type = Some(*told))
        };
        match recipient {
            Recipient::Caller(caller) => _ = caller.answer(reply),
            Recipient::TypeCaller(caller) => _ = caller.answer(queue_type(reply)),
            Recipient::Consumer(consumer) => {
                let told = queue_type(reply).unwrap_or(QueueType::Unknown);
                self.reports.push_back(Report::Typed(consumer, told));
            }
        }
    }

    fn start_restores(&mut self, now: Instant) {
        if !self.restores.has_unstarted() {
            return;
        }
        let mut active = self.builds.values().filter(|build| build.is_active()).count();
        while let Some((id, entity)) = self.restores.next(active < BACKGROUND_RESTORES) {
            match (entity.upgrade(), self.builds.get_mut(&id)) {
                (None, _) => self.restores.note_tried(id, now),
                // It is being repaired already.
                (Some(_), Some(build)) => build.goal = Goal::Restore(0),
                (Some(entity), None) => self.start(&entity, Build::new(&entity, Goal::Restore(0))),
            }
            active += 1;
        }
    }

    fn resume_paused(&mut self, now: Instant) {
        let is_due = |_: &_, build: &mut Build| matches!(build.step, Step::Pause(until) if self.timer.is_due(until, now));
        for (id, build) in self.builds.extract_if(.., is_due).collect::<Vec<_>>() {
            match build.entity.upgrade() {
                Some(entity) => self.restart(&entity, build),
                None => self.restores.note_tried(id, now),
            }
        }
    }

    /// An auto-delete exchange goes with the queue that had its last binding, so it is built too.
    fn restart(&mut self, entity: &Arc<Entity>, build: Build) {
        let sources: Vec<_> = entity.state().bindings.values().flatten().cloned().collect();
        for source in sources {
            if !entity.state().is_deleted && !self.builds.contains_key(&source.id) {
                self.start(&source, Build::new(&source, Goal::Repair));
            }
        }
        self.start(entity, build);
    }

    fn start(&mut self, entity: &Entity, mut build: Build) {
        build.start(entity);
        self.builds.insert(entity.id, build);
        self.due.insert(entity.id);
    }

    /// Makes the requests for the steps that builds have come to.
    fn take_steps(&mut self, conditions: &Conditions) {
        if self.due.is_empty() {
            return;
        }
        let undeclared = self.undeclared_exchanges();
        let newest = self.builds.last_key_value().map(|(id, _)| *id);
        for id in mem::take(&mut self.due) {
            let Some(build) = self.builds.get_mut(&id) else { continue };
            let Some(entity) = build.entity.upgrade().filter(|it| !it.state().is_deleted) else {
                self.finish(id, conditions.now);
                continue;
            };
            let operations = match build.step {
                Step::Check => vec![Operation::Check],
                Step::Create => vec![entity.creation()],
                _ => {
                    let state = entity.state();
                    build.awaits_up_to = build.awaits_up_to.or(newest);
                    let is_awaited =
                        |name| undeclared.get(name).is_some_and(|it| *it <= build.awaits_up_to);
                    if state.bindings.keys().any(|binding| is_awaited(&binding.source)) {
                        self.due.insert(id);
                        continue;
                    }
                    (build.step, build.exists) = (Step::Bind(state.bindings.len()), true);
                    state.bindings.keys().cloned().map(Operation::Bind).collect()
                }
            };
            self.request(&entity, operations, conditions);
        }
    }

    /// The exchanges that are on their way, each with the oldest handle that is being opened for it,
    /// or `None` if it is being put back.
    fn undeclared_exchanges(&self) -> BTreeMap<Name, Option<EntityId>> {
        let mut undeclared = BTreeMap::new();
        for build in self.builds.values().filter(|it| matches!(it.step, Step::Check | Step::Create))
        {
            if let Some(entity) = build.entity.upgrade()
                && entity.kind == EntityKind::Exchange
                && !entity.state().is_deleted
            {
                let opener = build.is_first().then_some(entity.id);
                let oldest = undeclared.entry(entity.name().into_owned()).or_insert(opener);
                *oldest = opener.min(*oldest);
            }
        }
        undeclared
    }

    fn request(&mut self, entity: &Entity, operations: Vec<Operation>, conditions: &Conditions) {
        let (id, is_suspect) = (entity.id, self.suspects.contains(&entity.id));
        if operations.is_empty() {
            self.finish(id, conditions.now);
        }
        for (index, operation) in operations.into_iter().enumerate() {
            let name = match operation {
                Operation::Create(_) => entity.fixed_name.clone().unwrap_or_default(),
                _ => entity.name().into_owned(),
            };
            let request = operation.request(entity.kind, &name);
            let source = if let Operation::Bind(it) = operation { Some(it.source) } else { None };
            let group = source.is_some().then_some(Group(id, index / BINDINGS_IN_A_GROUP));
            match request.and_then(|request| request.within(conditions.frame_limit)) {
                Ok(request) => {
                    let is_suspect = is_suspect && index == 0;
                    self.requests.push(Job {
                        request,
                        asker: Asker::Build(id, source),
                        group,
                        is_suspect,
                    });
                }
                Err(error) => self.build_replied(id, None, Err(error), conditions.now),
            }
        }
    }

    fn build_replied(
        &mut self,
        id: EntityId,
        source: Option<Name>,
        reply: Result<Bytes>,
        now: Instant,
    ) {
        let Some(mut build) = self.builds.remove(&id) else { return };
        let entity = build.entity.upgrade();
        match (build.new_name(&reply), &entity) {
            (Some(name), Some(entity)) if !entity.state().is_deleted => {
                entity.state().given_name = name
            }
            (Some(name), _) => self.discard(&name),
            (None, _) => {}
        }
        let Some(entity) = entity else { return self.restores.note_tried(id, now) };
        // The other bindings from a missing exchange would each cost a channel too.
        if let (Step::Bind(unanswered), Err(error)) = (&mut build.step, &reply)
            && error.is_missing()
        {
            let is_doomed =
                |it: &Asker| matches!(it, Asker::Build(by, from) if *by == id && *from == source);
            *unanswered -= self.requests.forget(is_doomed);
        }
        if matches!(build.goal, Goal::Restore(0)) {
            self.restores.note_progress(now);
        }
        build.replied(&entity, reply, now);
        let step = build.step;
        self.builds.insert(id, build);
        match step {
            Step::Bind(0) | Step::Done => self.finish(id, now),
            Step::Bind(_) => {}
            Step::Pause(until) => self.timer.wake_at(until),
            Step::Check | Step::Create | Step::AwaitSources => _ = self.due.insert(id),
        }
    }

    fn finish(&mut self, id: EntityId, now: Instant) {
        self.restores.note_tried(id, now);
        self.suspects.remove(&id);
        let Some(mut build) = self.builds.remove(&id) else { return };
        let Some(entity) = build.entity.upgrade() else { return };
        let result = build.failure.take().map_or(Ok(()), Err);
        // A missing exchange may yet be put back by its owner.
        let will_retry =
            result.as_ref().is_err_and(|it| it.is_retryable() || it.is_missing() && build.exists);
        let for_consumers = if build.exists && will_retry { &Ok(()) } else { &result };
        let repaired = |consumer| Report::Repaired(consumer, for_consumers.clone());
        self.reports.extend(build.consumers.drain(..).map(repaired));
        let (failures, error) = match (&build.goal, result) {
            (Goal::Declare(caller), result) => {
                if result.is_ok() {
                    self.registry.register(&entity);
                }
                caller.answer(result);
                return;
            }
            (Goal::Restore(failures), Err(error)) => (failures + 1, error),
            (Goal::Repair, Err(error)) if build.exists => (1, error),
            (Goal::Restore(_) | Goal::Repair, _) => return,
        };
        if will_retry {
            let until = later(now, RETRY.delay(failures));
            self.timer.wake_at(until);
            (build.step, build.goal) = (Step::Pause(until), Goal::Restore(failures));
            self.builds.insert(id, build);
        } else if error.cost_the_connection() {
            // It would cost every later one too.
            entity.state().is_deleted = true;
        }
        let name = entity.name().as_str().into();
        self.reports.push_back(Report::Event(Event::RestoreFailed { name, error }));
    }
}
