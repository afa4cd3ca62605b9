//! Builds entities on the broker: when first declared, after a lost connection, and for a consumer
//! whose queue has gone.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::callers::{CallerId, Reply};
use super::calls::Asker;
use super::context::Context;
use super::event::Event;
use super::lanes::{LaneId, Lanes};
use super::later;
use super::topology::{Binding, Entity, EntityId, EntityKind, Topology};
use crate::config::Backoff;
use crate::error::{Error, Result};
use crate::wire::{Method, Name};

/// The pause before a refused queue or consumer is tried again.
pub const RETRY: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));

/// How long other work waits for a restore that makes no progress, as when a quorum queue has lost
/// its majority.
const STALL: Duration = Duration::from_secs(5);

/// The work on one entity. It has one request out at a time.
struct Build {
    /// Weak, so that a build never outlasts its handles.
    entity: Weak<Entity>,
    is_private: bool,
    step: Step,
    unbound: std::vec::IntoIter<Binding>,
    failure: Option<Error>,
    goal: Goal,
    /// Consumers that wait for the result.
    consumers: Vec<LaneId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Check,
    Create,
    Bind,
    Pause(Instant),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    /// The first build. It stops at the first refusal, which is the caller's to handle.
    Declare(CallerId),
    /// After a lost connection, with the number of failures so far.
    Restore(u32),
    /// Only for consumers.
    Repair,
}

pub struct Recovery {
    topology: Arc<Topology>,
    builds: BTreeMap<EntityId, Build>,
    /// How many restores have not had their first try, and until when they hold up other work.
    untried: usize,
    hold_until: Option<Instant>,
}

impl Recovery {
    pub fn new(topology: Arc<Topology>) -> Self {
        Self { topology, builds: BTreeMap::new(), untried: 0, hold_until: None }
    }

    /// Whether resends and consumers must wait, lest they miss a queue that is about to come back.
    pub fn holds_lanes(&self) -> bool {
        self.untried > 0 && self.hold_until.is_some()
    }

    pub fn is_restoring(&self) -> bool {
        self.builds.values().any(|build| matches!(build.goal, Goal::Restore(_)))
    }

    pub fn declare(
        &mut self,
        entity: &Arc<Entity>,
        caller: CallerId,
        lanes: &mut Lanes,
        cx: &mut Context,
    ) {
        self.start(entity, Goal::Declare(caller), Vec::new(), lanes, cx);
    }

    /// Makes sure of `entity`, then tells the consumer on `lane`.
    pub fn repair(
        &mut self,
        entity: &Arc<Entity>,
        lane: LaneId,
        lanes: &mut Lanes,
        cx: &mut Context,
    ) {
        match self.builds.get_mut(&entity.id) {
            Some(build) => build.consumers.push(lane),
            None => self.restart(entity, Goal::Repair, vec![lane], lanes, cx),
        }
    }

    /// A connection has opened. Only the one that consumes may own exclusive queues.
    pub fn connected(&mut self, consumes: bool, lanes: &mut Lanes, cx: &mut Context) {
        let waiting = std::mem::take(&mut self.builds).into_values();
        lanes.forget_builds();
        for entity in self.topology.in_doubt() {
            if consumes || !entity.exclusive {
                self.untried += 1;
                self.start(&entity, Goal::Restore(0), Vec::new(), lanes, cx);
            }
        }
        self.note_progress(cx);
        for build in waiting {
            let Some(entity) = build.entity.upgrade() else { continue };
            if let Goal::Declare(caller) = build.goal {
                self.declare(&entity, caller, lanes, cx);
            }
            for lane in build.consumers {
                self.repair(&entity, lane, lanes, cx);
            }
        }
    }

    /// The connection is lost. Only first builds carry over; the next one restores everything.
    pub fn disconnected(&mut self, lanes: &mut Lanes, cx: &mut Context) {
        self.topology.disturb();
        self.take_replies(lanes, cx);
        self.builds.retain(|_, build| matches!(build.goal, Goal::Declare(_)));
        self.untried = 0;
    }

    pub fn sweep(&mut self, lanes: &mut Lanes, cx: &mut Context) {
        self.hold_until.take_if(|until| cx.timer.is_due(*until, cx.now));
        let due = self.builds.extract_if(.., |_, build| match (build.step, build.goal) {
            (Step::Pause(until), _) => cx.timer.is_due(until, cx.now),
            // While connected, the reply is still needed, to delete a private queue.
            (_, Goal::Declare(_)) => cx.outage.is_some() && build.entity.strong_count() == 0,
            _ => false,
        });
        for (_, build) in due.collect::<Vec<_>>() {
            if let Some(entity) = build.entity.upgrade() {
                self.restart(&entity, build.goal, build.consumers, lanes, cx);
            }
        }
    }

    pub fn take_replies(&mut self, lanes: &mut Lanes, cx: &mut Context) {
        for (id, reply) in std::mem::take(&mut cx.build_replies) {
            if let Some(build) = self.builds.remove(&id) {
                self.note_progress(cx);
                self.replied(build, reply, lanes, cx);
            }
        }
    }

    fn note_progress(&mut self, cx: &mut Context) {
        if self.untried > 0 {
            cx.timer.wake_at(*self.hold_until.insert(later(cx.now, STALL)));
        }
    }

    /// An auto-delete exchange goes with the queue that had its last binding, so it is built first.
    fn restart(
        &mut self,
        entity: &Arc<Entity>,
        goal: Goal,
        consumers: Vec<LaneId>,
        lanes: &mut Lanes,
        cx: &mut Context,
    ) {
        for source in entity.sources() {
            if !entity.is_deleted() && !self.builds.contains_key(&source.id) {
                self.start(&source, Goal::Repair, Vec::new(), lanes, cx);
            }
        }
        self.start(entity, goal, consumers, lanes, cx);
    }

    fn start(
        &mut self,
        entity: &Arc<Entity>,
        goal: Goal,
        consumers: Vec<LaneId>,
        lanes: &mut Lanes,
        cx: &mut Context,
    ) {
        let is_private = entity.is_private();
        // A private queue survives a closed channel, but never a lost connection.
        let may_exist = !is_private || !matches!(goal, Goal::Declare(_) | Goal::Restore(0));
        let may_check = entity.create.is_none() || entity.name().fits_in_errors();
        let is_put_back = entity.create.is_some() && !matches!(goal, Goal::Declare(_));
        let checks = entity.check || entity.is_stream && is_put_back;
        let step = if checks && may_exist && may_check { Step::Check } else { Step::Create };
        let (weak, unbound) = (Arc::downgrade(entity), entity.bindings().into_iter());
        let build =
            Build { entity: weak, is_private, step, unbound, failure: None, goal, consumers };
        self.proceed(entity, build, lanes, cx);
    }

    /// Sends the request for the build's step, or finishes it.
    fn proceed(
        &mut self,
        entity: &Arc<Entity>,
        mut build: Build,
        lanes: &mut Lanes,
        cx: &mut Context,
    ) {
        let request = match (build.step, &entity.create) {
            _ if entity.is_deleted() => None,
            (Step::Check, _) => Some(entity.kind.check(&entity.name())),
            (Step::Create, Some(create)) => Some(create.clone()),
            _ => {
                build.step = Step::Bind;
                build.unbound.next().map(|binding| binding.bind(entity.kind, &entity.name()))
            }
        };
        match request {
            Some(request) => {
                lanes.build(request, Asker::Build(entity.id));
                self.builds.insert(entity.id, build);
            }
            None => self.finish(entity, build, lanes, cx),
        }
    }

    fn replied(
        &mut self,
        mut build: Build,
        reply: Result<Reply>,
        lanes: &mut Lanes,
        cx: &mut Context,
    ) {
        let new_name = match &reply {
            Ok(Reply::Method(ok)) if build.is_private && build.step == Step::Create => {
                queue_name(ok)
            }
            _ => None,
        };
        let Some(entity) = build.entity.upgrade() else {
            self.untried -= usize::from(build.goal == Goal::Restore(0));
            return new_name.iter().for_each(|name| discard(name, lanes));
        };
        if let Some(name) = new_name {
            if entity.is_deleted() {
                discard(&name, lanes);
            }
            entity.rename(name);
        }
        let is_absent = |error: &Error| error.is_missing() || build.is_private && error.is_locked();
        if build.step == Step::Check && reply.as_ref().is_err_and(is_absent) {
            entity.note_gone();
        }
        build.step = match (reply, build.step) {
            (Ok(_), _) => Step::Bind,
            (Err(error), Step::Check) if is_absent(&error) && entity.can_create() => Step::Create,
            // One missing exchange must not cost a restored queue its other bindings.
            (Err(error), Step::Bind) if !matches!(build.goal, Goal::Declare(_)) => {
                build.failure.get_or_insert(error);
                Step::Bind
            }
            (Err(error), _) => {
                build.failure = Some(error);
                return self.finish(&entity, build, lanes, cx);
            }
        };
        self.proceed(&entity, build, lanes, cx);
    }

    fn finish(
        &mut self,
        entity: &Arc<Entity>,
        mut build: Build,
        lanes: &mut Lanes,
        cx: &mut Context,
    ) {
        let result = build.failure.take().map_or(Ok(()), Err);
        let is_there = build.step == Step::Bind;
        // What is missing may yet be put back by its owner.
        let will_retry =
            result.as_ref().is_err_and(|it| it.is_retryable() || it.is_missing() && is_there);
        let for_consumers = if is_there && will_retry { &Ok(()) } else { &result };
        for lane in build.consumers.drain(..) {
            lanes.repaired(lane, entity, for_consumers, cx);
        }
        self.untried -= usize::from(build.goal == Goal::Restore(0));
        let (failures, error) = match (build.goal, result) {
            (Goal::Declare(caller), result) => {
                if result.is_ok() {
                    self.topology.register(entity);
                }
                return cx.answer(caller, result.map(|()| Reply::Done));
            }
            (Goal::Restore(failures), Err(error)) => (failures + 1, error),
            (Goal::Repair, Err(error)) if is_there => (1, error),
            (Goal::Restore(_) | Goal::Repair, _) => return,
        };
        if will_retry {
            let until = later(cx.now, RETRY.delay(failures));
            cx.timer.wake_at(until);
            (build.step, build.goal) = (Step::Pause(until), Goal::Restore(failures));
            self.builds.insert(entity.id, build);
        } else if error.cost_the_connection() {
            // It would cost every later one too.
            entity.set_deleted(true);
        }
        cx.events.push(Event::RestoreFailed { name: entity.name().as_str().into(), error });
    }
}

/// Deletes a private queue that no handle holds any more.
pub fn discard(queue: &Name, lanes: &mut Lanes) {
    lanes.build(EntityKind::Queue.delete(queue, false, false), Asker::Nobody);
}

fn queue_name(declare_ok: &[u8]) -> Option<Name> {
    let Ok(Method::QueueDeclareOk(ok)) = Method::parse(declare_ok) else { return None };
    Name::new("queue name", ok.queue.to_str().ok()?).ok()
}
