//! The near end of a transfer.

use super::options::{Effect, End, Transfer};
use super::scan::Scan;
use super::subscription::{Kind, Subscription};
use crate::{Delivery, Error, ErrorKind, Queue, QueueType, Result};

pub enum Source {
    Subscription(Box<Subscription>),
    Scan(Scan),
}

/// What it takes to leave a message in its queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leaving {
    /// It is held until the end, at no cost.
    Free,
    /// That would count toward a delivery limit.
    Counted,
    /// An ack, since this reader sees only copies.
    Ack,
}

impl Source {
    /// `leaves_failures` says whether the sink will go on after one.
    pub async fn open(transfer: &mut Transfer, leaves_failures: bool) -> Result<(Self, Leaving)> {
        let (queue, mut extent) = (transfer.queue.clone(), transfer.extent);
        let name = queue.name();
        let (kind, leaving) = match transfer.is_private {
            true => (Kind::Private, Leaving::Ack),
            false => match queue.detect_type().await? {
                QueueType::Stream => (Kind::Stream, Leaving::Ack),
                QueueType::Classic => (Kind::Shared, Leaving::Free),
                _ => (Kind::Shared, Leaving::Counted),
            },
        };
        if extent.offset.is_some() && kind != Kind::Stream {
            return Err(Error::invalid(format!("{name} is no stream, so it has no offsets")));
        }
        let leaves_some = transfer.selector.is_some() || transfer.effect != Effect::Remove;
        if leaves_some && leaving == Leaving::Counted {
            check_copies_are_allowed(&queue).await?;
        }
        if kind == Kind::Shared && (leaves_some || leaves_failures) {
            return Ok((Self::Scan(Scan::start(queue).await?), leaving));
        }
        if kind == Kind::Stream && transfer.effect != Effect::Remove {
            extent.end = End::Empty;
        }
        Ok((Self::Subscription(Subscription::start(queue, kind, extent).await?.into()), leaving))
    }

    /// Adds about `limit` messages at most to an empty `batch`. Adding none asks for a call of
    /// [`resume`](Self::resume). This is cancel-safe.
    pub async fn take(&mut self, batch: &mut Vec<Delivery>, limit: usize) -> Result<()> {
        match self {
            Self::Subscription(subscription) => subscription.take(batch, limit).await?,
            Self::Scan(scan) => scan.take(batch, limit).await,
        }
        Ok(())
    }

    pub fn ack(&mut self, delivery: Delivery) {
        match self {
            Self::Subscription(subscription) => subscription.ack(delivery),
            // It fails only if the channel is lost, which the scan then finds out.
            Self::Scan(_) => _ = delivery.ack(),
        }
    }

    /// Keeps a message of a quorum queue until the end, and then puts it back.
    pub fn hand_back_later(&mut self, delivery: Delivery) {
        match self {
            Self::Subscription(_) => delivery.hold(),
            Self::Scan(scan) => scan.hand_back_later(delivery),
        }
    }

    /// Returns false if there is no more to take. All that was taken must have been settled.
    pub async fn resume(&mut self) -> Result<bool> {
        match self {
            Self::Subscription(subscription) => subscription.resume().await,
            Self::Scan(scan) => scan.resume().await,
        }
    }

    /// Makes sure that no further ack fetches a message, and returns those that were on their way.
    pub async fn cancel(&mut self) -> Result<Vec<Delivery>> {
        match self {
            Self::Subscription(subscription) => subscription.cancel().await,
            Self::Scan(scan) => Ok(scan.cancel().await),
        }
    }

    /// Returns whether the broker has read the last acks.
    pub async fn finish(&mut self) -> Result<bool> {
        match self {
            Self::Subscription(subscription) => subscription.finish().await,
            Self::Scan(scan) => Ok(scan.finish().await),
        }
    }
}

/// Finding out once a message is taken would be too late: it may have had its last delivery.
async fn check_copies_are_allowed(queue: &Queue) -> Result<()> {
    // No queue has the empty name.
    match queue.client().default_exchange().publish("", "").await {
        Err(error) if error.kind() != ErrorKind::Unroutable => {
            let text = format!(
                "leaving messages in {} counts toward its delivery limit unless they can be \
                 copied, which needs the write permission on amq.default",
                queue.name()
            );
            Err(Error::new(error.kind(), text).because(error))
        }
        _ => Ok(()),
    }
}
