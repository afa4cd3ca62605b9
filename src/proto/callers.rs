//! Tasks that wait for the broker's reply to a request.

use std::collections::BTreeMap;
use std::task::{Poll, Waker};
use std::time::Instant;

use bytes::Bytes;

use super::context::{Timer, Wakeups, remember};
use super::subscription::Arrival;
use crate::error::{Error, Result};

/// Never reused, so a late reply cannot reach a newer caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallerId(u64);

#[derive(Debug)]
pub enum Reply {
    /// The payload of the broker's method.
    Method(Bytes),
    /// The message that `basic.get` fetched.
    Message(Box<Arrival>),
    /// Done, with nothing to tell.
    Done,
}

#[derive(Default)]
pub struct Callers {
    waiting: BTreeMap<CallerId, (Instant, Option<Waker>)>,
    answered: BTreeMap<CallerId, Result<Reply>>,
    issued: u64,
}

impl Callers {
    pub fn add(&mut self, deadline: Instant, timer: &mut Timer) -> CallerId {
        self.issued += 1;
        self.waiting.insert(CallerId(self.issued), (deadline, None));
        timer.wake_at(deadline);
        CallerId(self.issued)
    }

    pub fn is_waiting(&self, caller: CallerId) -> bool {
        self.waiting.contains_key(&caller)
    }

    /// Only the first answer counts.
    pub fn answer(&mut self, caller: CallerId, result: Result<Reply>, wakeups: &mut Wakeups) {
        if let Some((_, mut waker)) = self.waiting.remove(&caller) {
            self.answered.insert(caller, result);
            wakeups.add(&mut waker);
        }
    }

    pub fn poll(&mut self, caller: CallerId, waker: &Waker) -> Poll<Result<Reply>> {
        if let Some((_, slot)) = self.waiting.get_mut(&caller) {
            remember(slot, waker);
        }
        self.answered.remove(&caller).map_or(Poll::Pending, Poll::Ready)
    }

    /// Forgets `caller`, and returns the reply that it never collected.
    pub fn abandon(&mut self, caller: CallerId) -> Option<Reply> {
        self.waiting.remove(&caller);
        self.answered.remove(&caller)?.ok()
    }

    pub fn overdue(&self, now: Instant, timer: &mut Timer) -> Vec<CallerId> {
        let overdue = self.waiting.iter().filter(|(_, (deadline, _))| timer.is_due(*deadline, now));
        overdue.map(|(caller, _)| *caller).collect()
    }

    pub fn fail_all(&mut self, error: &Error, wakeups: &mut Wakeups) {
        while let Some((&caller, _)) = self.waiting.first_key_value() {
            self.answer(caller, Err(error.clone()), wakeups);
        }
    }
}
