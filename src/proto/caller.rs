//! Calls that wait for an answer. Each has a cell of its own, so no answer can reach another.

use std::collections::VecDeque;
use std::mem;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::timer::{Timer, later};
use super::wakeups::remember;
use crate::error::{Error, Result};

enum State<T> {
    Waiting(Option<Waker>),
    Answered(Result<T>),
    Over,
}

/// The side of a call that gives the answer.
pub struct Caller<T>(Arc<Mutex<State<T>>>);

/// The side that waits. Dropping it abandons the call: a request that is not yet written never
/// will be.
pub struct Reply<T>(Caller<T>);

impl<T> Caller<T> {
    pub fn is_waiting(&self) -> bool {
        matches!(*self.lock(), State::Waiting(_))
    }

    /// Only the first answer counts. Returns the value if nobody will take it.
    pub fn answer(&self, result: Result<T>) -> Option<T> {
        let mut state = self.lock();
        let State::Waiting(waker) = &mut *state else { return result.ok() };
        let waker = waker.take();
        *state = State::Answered(result);
        drop(state);
        waker?.wake();
        None
    }

    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Reply<T> {
    /// Abandons the call, and returns the value that was never collected.
    pub fn abandon(&mut self) -> Option<T> {
        match mem::replace(&mut *self.0.lock(), State::Over) {
            State::Answered(result) => result.ok(),
            State::Waiting(_) | State::Over => None,
        }
    }
}

impl<T> Future for Reply<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let mut state = self.0.lock();
        if let State::Waiting(waker) = &mut *state {
            remember(waker, cx.waker());
            return Poll::Pending;
        }
        match mem::replace(&mut *state, State::Over) {
            State::Answered(result) => Poll::Ready(result),
            State::Waiting(_) | State::Over => unreachable!("a reply is not polled after its end"),
        }
    }
}

impl<T> Drop for Reply<T> {
    fn drop(&mut self) {
        self.abandon();
    }
}

trait AnyCaller: Send {
    fn waits(&self) -> bool;
    fn fail(&self, error: &Error);
}

impl<T: Send> AnyCaller for Caller<T> {
    fn waits(&self) -> bool {
        self.is_waiting()
    }

    fn fail(&self, error: &Error) {
        self.answer(Err(error.clone()));
    }
}

/// The deadlines of a session's calls.
pub struct Callers {
    pub timeout: Duration,
    /// With the time that each began, oldest first.
    waiting: VecDeque<(Instant, Box<dyn AnyCaller>)>,
    timer: Timer,
}

impl Callers {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, waiting: VecDeque::new(), timer: Timer::default() }
    }

    pub fn add<T: Send + 'static>(&mut self, now: Instant) -> (Caller<T>, Reply<T>) {
        // Pruning only when the list would grow keeps the cost of a call constant.
        if self.waiting.len() == self.waiting.capacity() {
            self.waiting.retain(|(_, caller)| caller.waits());
            self.waiting.reserve(self.waiting.len());
        }
        let cell = Arc::new(Mutex::new(State::Waiting(None)));
        self.waiting.push_back((now, Box::new(Caller(cell.clone()))));
        self.timer.wake_at(later(now, self.timeout));
        (Caller(cell.clone()), Reply(Caller(cell)))
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timer.next()
    }

    pub fn waiting_since(&self) -> Option<Instant> {
        self.waiting.iter().find(|(_, caller)| caller.waits()).map(|(since, _)| *since)
    }

    /// Fails the calls that are overdue with `error`.
    #[inline]
    pub fn advance(&mut self, now: Instant, error: impl FnOnce(Duration) -> Error) {
        if self.timer.fires(now) {
            let error = error(self.timeout);
            while let Some((_, caller)) = self.waiting.pop_front_if(|(since, caller)| {
                !caller.waits() || self.timer.is_due(later(*since, self.timeout), now)
            }) {
                caller.fail(&error);
            }
        }
    }

    pub fn fail_all(&mut self, error: &Error) {
        self.waiting.drain(..).for_each(|(_, caller)| caller.fail(error));
    }
}
