//! The channel numbers of one connection, and who holds them.

use std::collections::VecDeque;

/// A channel that the broker has closed goes on writing the deliveries that it had queued up. So a
/// number is used again as late as possible, lest they be taken for those of its next holder.
pub struct Numbers<Holder> {
    /// By number, less one.
    holders: Vec<Option<Holder>>,
    freed: VecDeque<u16>,
    pub max: u16,
}

impl<Holder: Copy> Numbers<Holder> {
    pub fn up_to(max: u16) -> Self {
        Self { holders: Vec::new(), freed: VecDeque::new(), max }
    }

    pub fn any_is_free(&self) -> bool {
        self.holders.len() < self.max.into() || !self.freed.is_empty()
    }

    pub fn take(&mut self, holder: Holder) -> Option<u16> {
        if self.holders.len() < self.max.into() {
            self.holders.push(Some(holder));
            return Some(self.holders.len() as u16);
        }
        let number = self.freed.pop_front()?;
        self.holders[usize::from(number) - 1] = Some(holder);
        Some(number)
    }

    pub fn free(&mut self, number: u16) {
        self.holders[usize::from(number) - 1] = None;
        self.freed.push_back(number);
    }

    /// `None` if the number was never used, and `Some(None)` if it is no longer.
    #[inline]
    pub fn holder(&self, number: u16) -> Option<Option<Holder>> {
        self.holders.get(usize::from(number) - 1).copied()
    }

    pub fn holders(&self) -> impl Iterator<Item = Holder> {
        self.holders.iter().flatten().copied()
    }
}
