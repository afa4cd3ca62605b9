//! The buffers that deliveries are slices of.

use std::collections::VecDeque;

use bytes::BytesMut;

/// A quiet connection keeps the first size; a busy one grows to the second, which holds a few
/// frames of RabbitMQ's largest size and still fits a core's cache.
const FIRST_SIZE: usize = 16 << 10;
const FULL_SIZE: usize = 256 << 10;

/// How many used buffers are kept for when their deliveries are gone. Reuse spares the page faults
/// of a fresh allocation, which cost more than the read that fills it.
const RETIRED: usize = 8;

pub struct ReadBuffer {
    pub bytes: BytesMut,
    size: usize,
    retired: VecDeque<BytesMut>,
}

impl ReadBuffer {
    pub fn new() -> Self {
        Self { bytes: BytesMut::new(), size: FIRST_SIZE, retired: VecDeque::new() }
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() == self.bytes.capacity()
    }

    /// Makes room for a worthwhile read. Room grows with what has arrived, never with what a frame
    /// declares.
    pub fn make_room(&mut self) {
        let pending = self.bytes.len();
        let size = self.size.max(pending * 2);
        // An empty buffer goes back to its start if it can, where the cache is warm.
        if pending == 0 && self.bytes.try_reclaim(size) {
            return;
        }
        let spare = self.bytes.capacity() - pending;
        if spare >= self.size / 4 || self.bytes.try_reclaim(size - pending) {
            return;
        }
        let free = self.retired.iter_mut().position(|buffer| buffer.try_reclaim(size));
        let free = free.and_then(|index| self.retired.remove(index));
        let mut next = free.unwrap_or_else(|| BytesMut::with_capacity(size));
        next.extend_from_slice(&self.bytes);
        self.bytes.clear();
        if self.retired.len() == RETIRED {
            self.retired.pop_front();
        }
        self.retired.push_back(std::mem::replace(&mut self.bytes, next));
    }

    /// More was waiting than fitted.
    pub fn grow(&mut self) {
        if self.size < FULL_SIZE {
            self.size *= 4;
            self.retired.clear();
        }
    }
}
