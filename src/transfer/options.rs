//! The description of a transfer.

use std::fmt;

use super::stop::Stop;
use crate::{Delivery, Queue, StreamOffset};

type Selector = Box<dyn FnMut(&Delivery) -> bool + Send>;

/// Which messages to take off a queue. With no settings it takes all that come, until it is stopped.
#[must_use]
pub struct Transfer {
    pub(super) queue: Queue,
    pub(super) is_private: bool,
    pub(super) extent: Extent,
    pub(super) effect: Effect,
    pub(super) selector: Option<Selector>,
    pub(super) on_progress: Box<dyn FnMut() + Send>,
    pub(super) stop: Stop,
}

/// How much of the queue is read.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub count: Option<u64>,
    pub end: End,
    pub offset: Option<StreamOffset>,
    pub prefetch: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Never,
    Empty,
    Backlog,
}

/// What becomes of a selected message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Remove,
    Peek,
    Count,
}

impl Transfer {
    /// A transfer from `queue`, with a prefetch of 100.
    pub fn new(queue: Queue) -> Self {
        Self {
            queue,
            is_private: false,
            extent: Extent { count: None, end: End::Never, offset: None, prefetch: 100 },
            effect: Effect::Remove,
            selector: None,
            on_progress: Box::new(|| {}),
            stop: Stop::on(std::future::pending()),
        }
    }

    /// Says that the queue is a subscriber's [private](crate::QueueSpec::private) one. Its messages
    /// are copies, so those that are left are simply dropped.
    pub fn private(self) -> Self {
        Self { is_private: true, ..self }
    }

    /// Ends after this many selected messages. One that comes again after a lost connection counts
    /// again, so no more than this are ever removed.
    pub fn count(mut self, messages: u64) -> Self {
        self.extent.count = Some(messages);
        self
    }

    /// Ends when the queue is empty. A stream is read up to where it ended at the start, from its
    /// first message unless there is an [`offset`](Self::offset).
    pub fn drain(mut self) -> Self {
        self.extent.end = End::Empty;
        self
    }

    /// Like [`drain`](Self::drain), but leaves what arrives meanwhile. This suits a sink that may
    /// lead back to the queue.
    pub fn drain_backlog(mut self) -> Self {
        self.extent.end = End::Backlog;
        self
    }

    /// Where to start in a stream.
    pub fn offset(mut self, offset: StreamOffset) -> Self {
        self.extent.offset = Some(offset);
        self
    }

    /// How many messages may be on their way at once.
    pub fn prefetch(mut self, messages: u16) -> Self {
        self.extent.prefetch = messages.max(1);
        self
    }

    /// Takes only the messages that `selector` accepts.
    ///
    /// The transfer then looks once at each message that is waiting, and ends. It uses `basic.get`,
    /// which a quorum queue with a single active consumer refuses. A stream or a private queue is
    /// read as usual.
    pub fn select(self, selector: impl FnMut(&Delivery) -> bool + Send + 'static) -> Self {
        Self { selector: Some(Box::new(selector)), ..self }
    }

    /// Shows the waiting messages to the sink, and puts them back. A quorum queue counts that as a
    /// delivery. After a lost connection it starts again.
    pub fn peek(self) -> Self {
        Self { effect: Effect::Peek, ..self }
    }

    /// Only counts the waiting messages that would go to the sink.
    pub fn dry_run(self) -> Self {
        Self { effect: Effect::Count, ..self }
    }

    /// Calls `advance` for each message that the sink has made safe.
    pub fn on_progress(self, advance: impl FnMut() + Send + 'static) -> Self {
        Self { on_progress: Box::new(advance), ..self }
    }

    /// Takes no more once `signal` completes. What is on its way has 10 s to arrive.
    pub fn stop_on(self, signal: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { stop: Stop::on(signal), ..self }
    }
}

impl fmt::Debug for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transfer").field(&self.queue).field(&self.extent).finish_non_exhaustive()
    }
}
