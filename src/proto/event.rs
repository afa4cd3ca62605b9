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
    /// Like [`Recovering`](Self::Recovering), but the broker refused the last login or its virtual
    /// host. The client keeps trying, and each [`Event::ConnectFailed`] has the broker's words.
    LoginRefused,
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

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Totals since the client was made.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Counters {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl std::ops::Add for Counters {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self { $($name: self.$name + other.$name,)* }
            }
        }
    };
}

counters! {
    /// Messages written for the first time.
    published,
    /// Messages that the broker routed and confirmed.
    confirmed,
    /// Messages that the broker returned as unroutable.
    returned,
    /// Messages that the broker nacked.
    nacked,
    /// Messages that the broker refused.
    refused,
    /// Messages whose deadline or a close came before they were written.
    not_sent,
    /// Messages that were written and got no answer.
    unknown,
    /// Messages written again after a lost channel or connection.
    resent,
    /// Messages that have room and await their confirms. This is no total, but the number now.
    unconfirmed,
    /// The size of those messages.
    unconfirmed_bytes,
    /// Deliveries received from the broker.
    delivered,
    /// Deliveries that were acked.
    acked,
    /// Deliveries that were requeued, handed back or dropped.
    requeued,
    /// Deliveries that were rejected.
    rejected,
    /// Deliveries that were settled after their channel had gone, so that nothing was sent.
    stale,
    /// Connections that replaced a lost one.
    reconnects,
    /// Batches of frames given to a socket, each in one system call if it has room.
    writes,
}
