//! The consumers of a plain channel. None outlives it.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Error, ErrorKind, Result};
use crate::proto::caller::Caller;
use crate::proto::consumer::{Consume, ConsumerId, Inbox};
use crate::proto::wakeups::Wakeups;
use crate::wire::Name;

/// What may pile up for a consumer that the broker sends to without a prefetch limit.
const UNLIMITED_MESSAGES: usize = 65_536;
const UNLIMITED_BYTES: usize = 256 << 20;

pub struct Consumer {
    pub tag: Name,
    pub inbox: Inbox,
    pub no_ack: bool,
    has_prefetch: bool,
    /// Who waits for it to start.
    pub starter: Option<Caller<()>>,
    pub is_cancelled: bool,
    /// Whether the broker has said that it sends no more.
    pub is_silent: bool,
    /// Whether the user's handle is gone.
    pub is_dropped: bool,
}

impl Consumer {
    pub fn end(&mut self, result: Result<()>) {
        if let Some(starter) = self.starter.take() {
            starter.answer(Err(result.clone().err().unwrap_or_else(Error::client_closed)));
        }
        self.inbox.end(result);
    }

    /// The error with which to cancel a consumer that has no prefetch limit and does not keep up.
    pub fn overflow(&self, has_shared_prefetch: bool) -> Option<Error> {
        let is_limited = (has_shared_prefetch || self.has_prefetch) && !self.no_ack;
        let is_full = self.inbox.len() > UNLIMITED_MESSAGES || self.inbox.bytes() > UNLIMITED_BYTES;
        let text = "the consumer was cancelled: it has no prefetch limit, and over 65,536 messages \
                    or 256 MiB were waiting for it";
        (!is_limited && is_full && !self.inbox.has_ended())
            .then(|| Error::new(ErrorKind::Limit, text))
    }
}

#[derive(Default)]
pub struct Consumers {
    all: BTreeMap<ConsumerId, Consumer>,
    tags: BTreeMap<Box<[u8]>, ConsumerId>,
    issued: u32,
    /// Those that read a stream. Their deliveries may outlive them.
    streams: BTreeSet<ConsumerId>,
    has_had_no_ack: bool,
    /// Those that may have news for their task, or may be over.
    touched: Vec<ConsumerId>,
}

impl Consumers {
    pub fn add(&mut self, consume: &Consume, starter: Caller<()>) -> Result<(ConsumerId, Name)> {
        self.issued += 1;
        let id = ConsumerId(self.issued);
        let own_tag = || Name::new("consumer tag", &format!("leveret-{}", self.issued));
        let tag = consume.tag.clone().map_or_else(own_tag, Ok)?;
        // The broker would close the whole connection.
        if self.tagged(tag.short().as_bytes()).is_some() {
            return Err(Error::invalid(format!("the consumer tag {:?} is in use", tag.as_str())));
        }
        self.tags.insert(tag.short().as_bytes().into(), id);
        self.streams.extend(consume.names_offset().then_some(id));
        self.has_had_no_ack |= consume.no_ack;
        let consumer = Consumer {
            tag: tag.clone(),
            inbox: Inbox::default(),
            no_ack: consume.no_ack,
            has_prefetch: consume.prefetch.is_some_and(|prefetch| prefetch > 0),
            starter: Some(starter),
            is_cancelled: false,
            is_silent: false,
            is_dropped: false,
        };
        self.all.insert(id, consumer);
        Ok((id, tag))
    }

    pub fn tagged(&self, tag: &[u8]) -> Option<ConsumerId> {
        self.tags.get(tag).copied()
    }

    pub fn get(&mut self, id: ConsumerId) -> Option<&mut Consumer> {
        self.all.get_mut(&id)
    }

    /// Like [`get`](Self::get), for a change that [`tidy`](Self::tidy) has to look at.
    pub fn touch(&mut self, id: ConsumerId) -> Option<&mut Consumer> {
        if self.touched.last() != Some(&id) {
            self.touched.push(id);
        }
        self.get(id)
    }

    pub fn touch_all(&mut self) -> impl Iterator<Item = (&ConsumerId, &mut Consumer)> {
        self.touched = self.all.keys().copied().collect();
        self.all.iter_mut()
    }

    pub fn inboxes(&mut self) -> impl Iterator<Item = &mut Inbox> {
        self.all.values_mut().map(|consumer| &mut consumer.inbox)
    }

    pub fn reads_stream(&self, id: Option<ConsumerId>) -> bool {
        id.is_some_and(|id| self.streams.contains(&id))
    }

    /// Whether a delivery to a consumer that has gone is sure to be one that can be nacked.
    pub fn can_nack_strays(&self) -> bool {
        self.streams.is_empty() && !self.has_had_no_ack
    }

    /// Wakes those that have news, and takes out those that are over.
    pub fn tidy(&mut self, wakeups: &mut Wakeups) -> Vec<(ConsumerId, Inbox)> {
        let mut over = Vec::new();
        for id in self.touched.drain(..) {
            wakeups.add(self.all.get_mut(&id).and_then(|consumer| consumer.inbox.take_waker()));
            for (_, consumer) in self.all.extract_if(id..=id, |_, it| it.is_dropped && it.is_silent)
            {
                self.tags.remove(consumer.tag.short().as_bytes());
                over.push((id, consumer.inbox));
            }
        }
        over
    }
}
