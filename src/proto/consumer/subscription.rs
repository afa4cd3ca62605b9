//! A consumer's subscriptions on its channel, one after another.

use super::consume::Consume;
use crate::error::{Error, Result};
use crate::proto::channel::Request;
use crate::proto::rabbitmq::{CONSUMER_PRIORITY, QueueType, STREAM_OFFSET};
use crate::wire::{FrameLimit, Name, Value};

const OWN_TAG: &str = "leveret-1";

pub struct Subscription {
    consume: Consume,
    /// The tag of the one that the broker has now.
    live: Option<Name>,
    /// A quorum queue would count an earlier subscription's deliveries toward a later one with its
    /// tag. So the user's tag serves once on a channel, and the others are numbered.
    is_own_tag_used: bool,
    numbered: u64,
    /// Whether the broker allows a channel no second consumer.
    is_limited: bool,
    pub wants_renewal: bool,
    pub told_type: Option<QueueType>,
}

impl Subscription {
    pub fn new(consume: Consume) -> Self {
        let (live, is_own_tag_used, numbered, is_limited, wants_renewal, told_type) =
            Default::default();
        Self { consume, live, is_own_tag_used, numbered, is_limited, wants_renewal, told_type }
    }

    pub fn is_live(&self) -> bool {
        self.live.is_some()
    }

    pub fn has_tag(&self, tag: &[u8]) -> bool {
        self.live.as_ref().is_some_and(|live| live.short().as_bytes() == tag)
    }

    /// Whether one has to end before the next starts.
    pub fn must_be_alone(&self) -> bool {
        self.is_limited || self.consume.exclusive
    }

    /// The request for the next, and the tag of the one that it replaces.
    ///
    /// A trial ranks below the others, so that its successor takes over from it as a single active
    /// consumer ahead of those that stand by on trial.
    pub fn next(
        &mut self,
        queue: &Name,
        has_full_prefetch: bool,
        is_trial: bool,
        offset: Option<Value>,
        limit: FrameLimit,
    ) -> Result<(Request, Option<Name>)> {
        let mut consume = self.consume.clone();
        offset.into_iter().for_each(|offset| consume.arguments.insert(STREAM_OFFSET, offset));
        if is_trial {
            let priority = consume.arguments.get(CONSUMER_PRIORITY).and_then(Value::as_i64);
            consume.arguments.insert(CONSUMER_PRIORITY, priority.unwrap_or(0).saturating_sub(1));
        }
        let own = consume.tag.as_ref().map_or(OWN_TAG, Name::as_str);
        let tag = if has_full_prefetch && !std::mem::replace(&mut self.is_own_tag_used, true) {
            own.into()
        } else {
            self.numbered += 1;
            format!("{}.{}", &own[..own.floor_char_boundary(200)], self.numbered)
        };
        let tag = Name::new("consumer tag", &tag)?;
        let request = consume.request(queue, tag.short(), limit)?;
        Ok((request, self.live.replace(tag)))
    }

    /// The tag to cancel.
    pub fn end(&mut self) -> Option<Name> {
        self.live.take()
    }

    /// The channel has ended because of `cause`.
    pub fn note_loss(&mut self, cause: &Error) {
        (self.live, self.is_own_tag_used, self.wants_renewal) = (None, false, false);
        self.is_limited |= cause.is_consumer_limit();
    }
}
