//! The channel numbers of one connection, and who holds them.

use std::collections::VecDeque;
use std::time::Duration;

/// How long a pool keeps a channel that it can do without.
pub const IDLE_CHANNEL: Duration = Duration::from_secs(1);

/// The client's own pools need one number each, whatever the user's channels take.
const POOLS: usize = 2;

/// A consumer, a queue's `get`s or a plain channel, through all the channels that carry it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChannelId {
    pub(in crate::proto) index: u32,
    /// Tells it from a later one with its index.
    pub(in crate::proto) serial: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// A place in the publisher's pool.
    Publisher(usize),
    /// A place in the pool for declarations and other requests.
    Topology(usize),
    User(ChannelId),
}

/// A channel that the broker has closed goes on writing the deliveries that it had queued up. So a
/// number is used again as late as possible, lest they be taken for those of its next holder.
#[derive(Default)]
pub struct Numbers {
    /// By number, less one.
    holders: Vec<Option<Holder>>,
    freed: VecDeque<u16>,
    max: usize,
    users: usize,
    is_wanted: bool,
    /// Whether the broker has a limit of its own on the user's channels, which it does not tell.
    has_hidden_limit: bool,
}

impl Numbers {
    /// Starts anew. `channel_max` is the negotiated one, where 0 means no limit.
    pub fn reset(&mut self, channel_max: u16) {
        let max = if channel_max == 0 { u16::MAX } else { channel_max }.into();
        *self = Self { max, has_hidden_limit: self.has_hidden_limit, ..Self::default() };
    }

    pub fn note_hidden_limit(&mut self) {
        self.has_hidden_limit = true;
    }

    /// How many channels the user may have. The very lowest limits are all the user's.
    pub fn allowance(&self) -> usize {
        self.max - self.max.saturating_sub(2).min(POOLS)
    }

    pub fn is_allowance_spent(&self) -> bool {
        self.users == self.allowance()
    }

    /// How many channels a pool may have that would like `wish`.
    pub fn pool_size(&self, wish: usize) -> usize {
        let spare = (self.max - self.users) / (2 * POOLS);
        if self.has_hidden_limit { 1 } else { spare.clamp(1, wish) }
    }

    /// Whether someone waits for a number, so that pools should close their idle channels.
    pub fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    pub fn take(&mut self, holder: Holder) -> Option<u16> {
        let is_user = matches!(holder, Holder::User(_));
        if is_user && self.is_allowance_spent() {
            return None;
        }
        if self.holders.len() < self.max {
            self.holders.push(None);
            self.freed.push_front(self.holders.len() as u16);
        }
        self.is_wanted |= self.freed.is_empty();
        let number = self.freed.pop_front()?;
        self.holders[usize::from(number) - 1] = Some(holder);
        self.users += usize::from(is_user);
        Some(number)
    }

    pub fn free(&mut self, number: u16) {
        let holder = self.holders[usize::from(number) - 1].take();
        self.users -= usize::from(matches!(holder, Some(Holder::User(_))));
        self.freed.push_back(number);
        self.is_wanted = false;
    }

    /// `None` if the number was never used, and `Some(None)` if it is no longer.
    #[inline]
    pub fn holder(&self, number: u16) -> Option<Option<Holder>> {
        self.holders.get(usize::from(number) - 1).copied()
    }
}
