//! The deliveries that a consumer has yet to take.

use std::collections::VecDeque;
use std::task::{Poll, Waker};

use super::unacked::Arrival;
use crate::error::Result;
use crate::proto::wakeups::remember;

#[derive(Default)]
pub struct Inbox {
    arrivals: VecDeque<Arrival>,
    bytes: usize,
    /// How many at the front were there at the last [`detach_old`](Self::detach_old), and how many
    /// of those have been detached.
    old: usize,
    detached: usize,
    /// How the consumer has ended.
    end: Option<Result<()>>,
    waker: Option<Waker>,
}

impl Inbox {
    pub fn len(&self) -> usize {
        self.arrivals.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arrival> {
        self.arrivals.iter()
    }

    #[inline(always)]
    pub fn push(&mut self, arrival: Arrival) {
        self.bytes += arrival.content.size();
        self.arrivals.push_back(arrival);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Arrival> {
        let arrival = self.arrivals.pop_front()?;
        self.bytes -= arrival.content.size();
        (self.old, self.detached) = (self.old.saturating_sub(1), self.detached.saturating_sub(1));
        Some(arrival)
    }

    /// When there is nothing to take: how the consumer has ended, if it has.
    pub fn poll_end(&mut self, waker: &Waker) -> Poll<Result<()>> {
        self.end.clone().map_or_else(
            || {
                remember(&mut self.waker, waker);
                Poll::Pending
            },
            Poll::Ready,
        )
    }

    /// Whether the user waits for a delivery.
    pub fn is_asked(&self) -> bool {
        self.waker.is_some() && self.arrivals.is_empty()
    }

    /// The task to wake, if there is news for it.
    #[inline]
    pub fn take_waker(&mut self) -> Option<Waker> {
        self.waker.take_if(|_| !self.arrivals.is_empty() || self.end.is_some())
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.end.is_some()
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.end, Some(Err(_)))
    }

    /// Only the first end counts.
    pub fn end(&mut self, result: Result<()>) {
        self.end.get_or_insert(result);
    }

    /// Drops the deliveries that the broker takes back with their channel.
    pub fn forget_unacked(&mut self) {
        self.arrivals.retain(|arrival| arrival.receipt.is_none());
        self.bytes = self.iter().map(|arrival| arrival.content.size()).sum();
        (self.old, self.detached) = (0, 0);
    }

    /// Keeps the deliveries of a queue that has ended with its connection, since these are the only
    /// copies. The oldest beyond `limit` go.
    pub fn keep_without_receipts(&mut self, limit: usize) {
        self.arrivals.iter_mut().for_each(|arrival| arrival.receipt = None);
        while self.len() > limit {
            self.pop();
        }
    }

    /// Copies the deliveries that were here at the last call, so that they pin no read buffer.
    pub fn detach_old(&mut self) {
        for arrival in self.arrivals.range_mut(self.detached..self.old) {
            arrival.content = arrival.content.detached();
        }
        (self.detached, self.old) = (self.old, self.len());
    }
}
