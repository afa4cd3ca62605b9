//! Returned messages that no caller waited for.

use std::collections::VecDeque;

use crate::proto::channel::Content;

/// The most that are kept, and their total size. The oldest go.
const MESSAGES: usize = 4096;
const BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Returned {
    messages: VecDeque<Content>,
    bytes: usize,
}

impl Returned {
    pub fn keep(&mut self, content: &Content) {
        self.messages.push_back(content.detached());
        self.bytes += content.size();
        while (self.messages.len() > MESSAGES || self.bytes > BYTES)
            && let Some(oldest) = self.messages.pop_front()
        {
            self.bytes -= oldest.size();
        }
    }

    pub fn take(&mut self) -> VecDeque<Content> {
        std::mem::take(self).messages
    }
}
