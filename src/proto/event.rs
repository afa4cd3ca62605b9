//! What users can see of a client's life.

use crate::error::Error;

/// The state of a client. Where its two connections differ, it is the one listed later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Status {
    /// Calls go to the broker at once.
    Connected,
    /// The broker has a memory or disk alarm. Publishes wait; consumers carry on.
    Blocked,
    /// A connection was lost, and it or some of what was on it is not back yet. Calls wait for
    /// the connection.
    Recovering,
    /// The client was closed, or has given up. This is final.
    Closed,
}

/// Something that happened to one of a client's two connections.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The connection was lost, for this reason.
    Disconnected(Error),
    /// One try to connect failed.
    ConnectFailed(Error),
    /// The connection is back, with its exchanges, queues, bindings and consumers.
    Recovered,
    /// The broker has stopped taking publishes, for this reason.
    Blocked(String),
    /// The broker takes publishes again.
    Unblocked,
    /// A queue, an exchange or one of their bindings could not be put back.
    RestoreFailed {
        /// The queue or exchange.
        name: String,
        /// The broker's refusal.
        error: Error,
    },
    /// A consumer lost its place on the broker, and will subscribe again.
    ConsumerInterrupted {
        /// Its queue.
        queue: String,
        /// What interrupted it.
        error: Error,
    },
    /// The connection has ended for good, for this reason.
    Closed(Error),
    /// This listener fell behind and lost this many events.
    Missed(u64),
}

/// Totals since the client was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Messages written for the first time.
    pub published: u64,
    /// Messages that the broker routed and confirmed.
    pub confirmed: u64,
    /// Messages that the broker returned as unroutable.
    pub returned: u64,
    /// Messages written again after a lost channel or connection.
    pub resent: u64,
    /// Deliveries received from the broker.
    pub delivered: u64,
    /// Connections that replaced a lost one.
    pub reconnects: u64,
    /// Batches of frames given to a socket, each in one system call if it has room.
    pub writes: u64,
}

impl std::ops::Add for Counters {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            published: self.published + other.published,
            confirmed: self.confirmed + other.confirmed,
            returned: self.returned + other.returned,
            resent: self.resent + other.resent,
            delivered: self.delivered + other.delivered,
            reconnects: self.reconnects + other.reconnects,
            writes: self.writes + other.writes,
        }
    }
}
