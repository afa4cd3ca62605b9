//! The steps that make sure of one entity: look for it, create it, and bind it.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::proto::caller::Caller;
use crate::proto::channel::ChannelId;
use crate::proto::entity::{Entity, EntityId, EntityKind};
use crate::proto::rabbitmq::{QueueType, Wording, can_quote};
use crate::wire::{Method, Name};

/// A queue that was there before us has an owner, who may be about to declare it again with other
/// settings than ours. We look for it so many more times, a second apart, before we create it.
const LOOKS_FOR_THE_OWNER: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Check,
    Create,
    /// It exists. Its bindings wait for the exchanges that are being declared.
    AwaitSources,
    /// With the number of bindings that are not answered yet.
    Bind(usize),
    /// Starts again at this time.
    Pause(Instant),
    Done,
}

pub enum Goal {
    /// The first build. Its first refusal is the caller's to handle.
    Declare(Caller<()>),
    /// After a lost connection, with the number of failures so far.
    Restore(u32),
    /// Only for consumers.
    Repair,
}

pub struct Build {
    /// Weak, so that a build never outlasts its handles.
    pub entity: Weak<Entity>,
    pub goal: Goal,
    pub step: Step,
    /// The newest handle whose exchange its bindings wait for. Later ones could keep them for ever.
    pub awaits_up_to: Option<EntityId>,
    /// Whether the entity itself is known to be there.
    pub exists: bool,
    pub failure: Option<Error>,
    /// Consumers that wait for the result.
    pub consumers: Vec<ChannelId>,
    is_private: bool,
    looks: u32,
}

impl Build {
    pub fn new(entity: &Arc<Entity>, goal: Goal) -> Self {
        Self {
            entity: Arc::downgrade(entity),
            goal,
            awaits_up_to: None,
            step: Step::Done,
            exists: false,
            failure: None,
            consumers: Vec::new(),
            is_private: entity.is_private(),
            looks: 0,
        }
    }

    pub fn is_first(&self) -> bool {
        matches!(self.goal, Goal::Declare(_))
    }

    /// Whether it has a request out, or is about to.
    pub fn is_active(&self) -> bool {
        !matches!(self.step, Step::Pause(_))
    }

    pub fn start(&mut self, entity: &Entity) {
        // A private queue survives a closed channel, but never a lost connection.
        let may_exist =
            !self.is_private || !matches!(self.goal, Goal::Declare(_) | Goal::Restore(0));
        let may_check = !entity.creates || can_quote(&entity.name(), Wording::NotFound);
        // A stream's readers must know if it is new.
        let is_stream = entity.creates && entity.declared_type() == Some(QueueType::Stream);
        let checks = entity.checks || is_stream && !self.is_first();
        (self.exists, self.failure, self.awaits_up_to) = (false, None, None);
        self.step = match entity.creates {
            _ if checks && may_exist && may_check => Step::Check,
            true => Step::Create,
            false => Step::AwaitSources,
        };
    }

    /// The name that `reply` gives to a private queue.
    pub fn new_name(&self, reply: &Result<Bytes>) -> Option<Name> {
        let reply = reply.as_ref().ok().filter(|_| self.is_private && self.step == Step::Create)?;
        let Ok(Method::QueueDeclareOk(ok)) = Method::parse(reply) else { return None };
        Name::new("queue name", ok.queue.to_str().ok()?).ok()
    }

    /// Moves on to the step that follows the broker's `reply`.
    pub fn replied(&mut self, entity: &Entity, reply: Result<Bytes>, now: Instant) {
        self.step = match (self.step, reply) {
            // One missing exchange must not cost a queue its other bindings.
            (Step::Bind(unanswered), reply) => {
                self.failure = self.failure.take().or(reply.err());
                Step::Bind(unanswered - 1)
            }
            (_, Ok(_)) => {
                self.note_found(entity);
                Step::AwaitSources
            }
            (Step::Check, Err(error)) => self.not_found(entity, error, now),
            (_, Err(error)) => self.fail(error),
        };
    }

    fn note_found(&self, entity: &Entity) {
        let state = &mut *entity.state();
        state.is_forbidden = false;
        if self.step == Step::Check && self.looks > 0 {
            state.detected_type = None;
        }
        if self.is_first() && entity.kind == EntityKind::Queue {
            state.was_found = self.step == Step::Check && !entity.settings.exclusive;
        }
    }

    fn not_found(&mut self, entity: &Entity, error: Error, now: Instant) -> Step {
        // The user did not ask for this look, so it must not stand in the way of what they may do.
        if error.is_forbidden() {
            entity.state().is_forbidden = true;
            return Step::AwaitSources;
        }
        if !(error.is_missing() || self.is_private && error.is_locked()) {
            return self.fail(error);
        }
        entity.note_gone();
        entity.state().is_forbidden = false;
        let has_owner = entity.kind == EntityKind::Queue && entity.state().was_found;
        match entity.can_create() {
            false => self.fail(error),
            true if has_owner && self.looks < LOOKS_FOR_THE_OWNER => {
                self.looks += 1;
                Step::Pause(now + Duration::from_secs(1))
            }
            true => Step::Create,
        }
    }

    fn fail(&mut self, error: Error) -> Step {
        self.failure = Some(error);
        Step::Done
    }
}
