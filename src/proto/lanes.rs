//! All lanes of a session, the channel numbers that they hold, and whose turn it is to write.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::callers::CallerId;
use super::calls::{Asker, Request};
use super::context::Context;
use super::lane::{Channel, Lane, Purpose};
use super::loss::{Loss, Scope};
use super::numbers::Numbers;
use super::publishes::BATCH_BYTES;
use super::slab::Slab;
use super::topology::Entity;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::{Frame, Outbox};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaneId(usize);

impl LaneId {
    const BUILDING: Self = Self(0);
    /// The lane for the requests of queue and exchange handles. Every session has it.
    pub const REQUESTS: Self = Self(1);
}

/// Which lanes may write now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    Shut,
    BuildingOnly,
    Open,
}

pub struct Lanes {
    lanes: Slab<Lane>,
    numbers: Numbers<LaneId>,
    /// Lanes that may have something to do.
    listed: VecDeque<LaneId>,
    /// Lanes that wait for the gate to open, or for a channel number.
    parked: VecDeque<LaneId>,
    gate: Gate,
}

impl Lanes {
    pub fn new() -> Self {
        let mut lanes = Slab::default();
        lanes.insert(Lane::new(Purpose::Building, None));
        lanes.insert(Lane::new(Purpose::Requests, None));
        let (listed, parked) = (VecDeque::new(), VecDeque::new());
        Self { lanes, numbers: Numbers::up_to(0), listed, parked, gate: Gate::Shut }
    }

    pub fn add(&mut self, purpose: Purpose, opener: Option<CallerId>) -> LaneId {
        let id = LaneId(self.lanes.insert(Lane::new(purpose, opener)));
        self.touch(id);
        id
    }

    #[inline]
    pub fn get(&mut self, id: LaneId) -> &mut Lane {
        &mut self.lanes[id.0]
    }

    /// Like [`get`](Self::get), for a change after which the lane may have something to write.
    #[inline]
    pub fn touch(&mut self, id: LaneId) -> &mut Lane {
        let lane = &mut self.lanes[id.0];
        if !std::mem::replace(&mut lane.is_listed, true) {
            self.listed.push_back(id);
        }
        lane
    }

    /// Touches and changes every lane.
    pub fn each(&mut self, mut change: impl FnMut(LaneId, &mut Lane)) {
        for (index, lane) in self.lanes.iter_mut() {
            change(LaneId(index), lane);
            if !std::mem::replace(&mut lane.is_listed, true) {
                self.listed.push_back(LaneId(index));
            }
        }
    }

    pub fn all(&self, test: impl Fn(&Lane) -> bool) -> bool {
        self.lanes.values().all(test)
    }

    pub fn build(&mut self, request: Request, asker: Asker) {
        self.touch(LaneId::BUILDING).call(request, asker);
    }

    /// Builds start over on a new connection, and what they deleted went with the old one.
    pub fn forget_builds(&mut self) {
        self.get(LaneId::BUILDING).calls.forget();
    }

    pub fn repaired(
        &mut self,
        id: LaneId,
        entity: &Arc<Entity>,
        result: &Result<()>,
        cx: &mut Context,
    ) {
        if self.lanes.get_mut(id.0).is_some() {
            self.touch(id).repaired(entity, result, cx);
        }
    }

    /// `channel_max` is the negotiated one, where 0 means no limit.
    pub fn connected(&mut self, channel_max: u16) {
        self.numbers = Numbers::up_to(if channel_max == 0 { u16::MAX } else { channel_max });
    }

    /// Work that asked for one channel too many fails, or it would cost the next connection too.
    pub fn disconnected(&mut self, loss: &Loss, cx: &mut Context) {
        let limit = loss.channel_limit();
        self.each(|_, lane| match (std::mem::replace(&mut lane.channel, Channel::None), &limit) {
            (Channel::Opening(_), Some(limit)) if lane.can_be_denied() => {
                lane.fail_work(&Loss::blameless(Scope::Channel, limit.clone()), limit, cx);
            }
            _ => lane.interrupt(loss, cx),
        });
    }

    pub fn end(&mut self, loss: &Loss, cx: &mut Context) {
        self.each(|_, lane| {
            lane.channel = Channel::None;
            lane.end(loss, &loss.error, cx);
        });
    }

    #[inline]
    pub fn receive(&mut self, frame: Frame<Bytes>, cx: &mut Context) -> Result<()> {
        let number = frame.channel;
        let never_opened =
            || Error::protocol(format_args!("a frame on the unused channel {number}"));
        let Some(id) = self.numbers.holder(number).ok_or_else(never_opened)? else { return Ok(()) };
        let lane = self.touch(id);
        lane.receive(frame, cx)?;
        if lane.channel == Channel::None {
            self.numbers.free(number);
        }
        Ok(())
    }

    /// Gives each listed lane a turn. Returns whether any has more to write than fitted.
    ///
    /// Without `out`, while the last batch is still being written, only clocks are started.
    pub fn stage(&mut self, gate: Gate, mut out: Option<&mut Outbox>, cx: &mut Context) -> bool {
        if std::mem::replace(&mut self.gate, gate) != gate {
            self.unpark();
        }
        if gate == Gate::Open && out.is_some() && !self.parked.is_empty() {
            self.pass_on_numbers(cx);
        }
        for _ in 0..self.listed.len() {
            let Some(id) = self.listed.pop_front() else { break };
            let lane = &mut self.lanes[id.0];
            lane.publishes.date(cx);
            let has_more = out.as_deref_mut().is_none_or(|out| self.turn(id, out, cx));
            let lane = &mut self.lanes[id.0];
            if has_more {
                self.listed.push_back(id);
            } else if lane.is_released && lane.channel == Channel::None && !lane.has_work() {
                self.lanes.remove(id.0);
            } else {
                lane.is_listed = false;
            }
        }
        !self.listed.is_empty()
    }

    fn turn(&mut self, id: LaneId, out: &mut Outbox, cx: &mut Context) -> bool {
        let lane = &self.lanes[id.0];
        if lane.channel == Channel::None && !(lane.has_work() && self.open(id, cx)) {
            return false;
        }
        let lane = &mut self.lanes[id.0];
        lane.stage(out, cx);
        out.remaining() >= BATCH_BYTES && lane.publishes.oldest_unsent().is_some()
    }

    /// Gives the lane a channel, or parks it until it can have one, or fails its work.
    fn open(&mut self, id: LaneId, cx: &mut Context) -> bool {
        let may_open = match self.gate {
            Gate::Shut => false,
            Gate::BuildingOnly => id == LaneId::BUILDING,
            Gate::Open => true,
        };
        if may_open && let Some(number) = self.numbers.take(id) {
            self.lanes[id.0].open(number);
            return true;
        }
        if !may_open || self.expects_a_number() {
            if !std::mem::replace(&mut self.lanes[id.0].is_parked, true) {
                self.parked.push_back(id);
            }
            return false;
        }
        let text = format!("all {} channels of the connection are in use", self.numbers.max);
        let error = Error::new(ErrorKind::Limit, text);
        self.lanes[id.0].fail_work(&Loss::blameless(Scope::Channel, error.clone()), &error, cx);
        false
    }

    fn expects_a_number(&self) -> bool {
        self.numbers.holders().any(|id| self.lanes[id.0].will_free_its_number())
    }

    /// Gives the free numbers to those who have waited longest. If these were the last to come,
    /// the others get a turn to learn it.
    fn pass_on_numbers(&mut self, cx: &mut Context) {
        if !self.numbers.any_is_free() {
            return;
        }
        while self.numbers.any_is_free()
            && let Some(id) = self.parked.pop_front()
        {
            if self.wake(id).is_some_and(|lane| lane.channel == Channel::None && lane.has_work()) {
                self.open(id, cx);
            }
        }
        if !self.expects_a_number() {
            self.unpark();
        }
    }

    fn unpark(&mut self) {
        while let Some(id) = self.parked.pop_front() {
            self.wake(id);
        }
    }

    /// Lists a lane that was parked, unless it has gone since.
    fn wake(&mut self, id: LaneId) -> Option<&mut Lane> {
        self.lanes.get_mut(id.0)?.is_parked = false;
        Some(self.touch(id))
    }
}
