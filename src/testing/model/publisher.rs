//! The publishing half of a channel.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::journal::Fact;
use super::letter::Letter;
use super::refusal::{Refusable, Refusal, refuse, resource, short};
use super::scope::Scope;
use crate::wire::method::{BasicAck, BasicNack, BasicPublish, BasicReturn};
use crate::wire::{ContentHeader, Frame, FrameKind, Message, Properties};

pub const REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// The hidden queue that stands for a channel's direct reply-to.
pub fn reply_queue(channel: u64) -> String {
    format!("{REPLY_TO}.{channel}")
}

#[derive(Debug, Default)]
pub struct Publisher {
    number: u16,
    serial: u64,
    incoming: Option<Incoming>,
    /// The last sequence number, in confirm mode.
    sequence: Option<u64>,
    /// By sequence number.
    pub unconfirmed: BTreeMap<u64, Fate>,
    /// The first sequence number that will never be confirmed.
    stalled_at: Option<u64>,
}

#[derive(Debug)]
pub enum Fate {
    Stored(Bytes),
    Unrouted,
    TurnedAway,
}

#[derive(Debug)]
struct Incoming {
    exchange: String,
    key: Vec<u8>,
    mandatory: bool,
    header: Option<(usize, Properties)>,
    body: Vec<u8>,
}

impl Publisher {
    pub fn new(number: u16, serial: u64) -> Self {
        Self { number, serial, ..Self::default() }
    }

    pub fn awaits_content(&self) -> bool {
        self.incoming.is_some()
    }

    pub fn select_confirms(&mut self) {
        self.sequence.get_or_insert(0);
    }

    pub fn begin(&mut self, publish: BasicPublish<'_>) {
        let (exchange, key) = (publish.exchange.to_string(), publish.routing_key.as_bytes().into());
        let (mandatory, header, body) = (publish.mandatory, None, Vec::new());
        self.incoming = Some(Incoming { exchange, key, mandatory, header, body });
    }

    pub fn assemble(&mut self, frame: &Frame<Bytes>, scope: &mut Scope<'_>) -> Refusable {
        let unexpected = || Refusal::new(505, "content out of turn");
        let mut incoming = self.incoming.take().ok_or_else(unexpected)?;
        let (size, properties) = match (frame.kind, incoming.header.take()) {
            (FrameKind::Header, None) => {
                let header =
                    ContentHeader::parse(&frame.payload).map_err(|it| Refusal::new(501, it))?;
                (header.body_size, Properties::from_encoded(header.properties.to_vec().into()))
            }
            (FrameKind::Body, Some(header)) => {
                incoming.body.extend_from_slice(&frame.payload);
                header
            }
            _ => return Err(unexpected()),
        };
        if incoming.body.len() < size {
            self.incoming = Some(Incoming { header: Some((size, properties)), ..incoming });
            return Ok(());
        } else if incoming.body.len() > size {
            return Err(unexpected());
        }
        let Incoming { exchange, key, mandatory, body, .. } = incoming;
        let message = Message::from_parts(properties, body.into());
        let (channel, in_confirm_mode) = (self.serial, self.sequence.is_some());
        let body = message.body();
        scope.store.journal.note(|| Fact::Arrived {
            channel,
            exchange: exchange.clone(),
            key: key.clone(),
            body: body.clone(),
            in_confirm_mode,
        });
        let message = self.admit(message, &exchange, scope)?;
        self.publish(&Letter::new(message, exchange, key)?, mandatory, scope);
        Ok(())
    }

    /// Answers one message, or all up to it.
    pub fn confirm(&mut self, sequence: u64, multiple: bool, scope: &mut Scope<'_>) {
        let (first, output) = (if multiple { 0 } else { sequence }, &mut scope.peer.output);
        let mut last_acked = None;
        for (delivery_tag, fate) in self.unconfirmed.extract_if(first..=sequence, |_, _| true) {
            if let Fate::TurnedAway = fate {
                output.method(self.number, &BasicNack { delivery_tag, ..Default::default() });
            } else if self.stalled_at.is_some_and(|stalled| stalled < delivery_tag) {
                output.method(self.number, &BasicAck { delivery_tag, multiple: false });
            } else {
                last_acked = Some(delivery_tag);
            }
            if let Fate::Stored(body) = fate {
                scope.store.journal.note(|| Fact::Confirmed { body });
            }
        }
        if let Some(delivery_tag) = last_acked {
            output.method(self.number, &BasicAck { delivery_tag, multiple });
        }
    }

    fn admit(&self, message: Message, exchange: &str, scope: &mut Scope<'_>) -> Refusable<Message> {
        let (topology, user) = (&mut scope.store.topology, scope.peer.user.as_str());
        let (size, limit) = (message.body().len(), scope.peer.settings.max_body);
        if size > limit && !(scope.peer.settings.gives_size)(message.body()) {
            return refuse(406, "the message is too large");
        } else if size > limit {
            return refuse(
                406,
                format!("message size {size} is larger than configured max size {limit}"),
            );
        }
        if !exchange.is_empty() && topology.exchange(exchange)?.internal {
            return refuse(
                403,
                format!("cannot publish to internal {}", resource("exchange", exchange)),
            );
        }
        if let Some(claimed) = message.properties().user_id().filter(|claimed| *claimed != user) {
            return refuse(
                406,
                format!("user_id property set to '{claimed}' but authenticated user was '{user}'"),
            );
        }
        if message.properties().reply_to().is_none_or(|address| address != REPLY_TO) {
            return Ok(message);
        }
        match reply_queue(self.serial) {
            address if topology.queues.contains_key(&address) => Ok(message.reply_to(address)),
            _ => refuse(406, "fast reply consumer does not exist"),
        }
    }

    fn publish(&mut self, letter: &Letter, mandatory: bool, scope: &mut Scope<'_>) {
        let (body, key) = (letter.message.body(), &letter.keys[0]);
        let mut queues = scope.store.topology.route(letter);
        // The broker does not say whether a caller is still there.
        let is_reply = letter.exchange.is_empty() && key.starts_with(REPLY_TO.as_bytes());
        let is_routed = is_reply || !queues.is_empty();
        let is_stored = scope.store.offer(letter, &mut queues);
        if mandatory && !is_routed {
            scope.store.journal.note(|| Fact::Returned { body: body.clone() });
            let (reply_text, exchange, routing_key) =
                (short("NO_ROUTE"), short(&letter.exchange), short(key));
            let output = &mut scope.peer.output;
            output.method(
                self.number,
                &BasicReturn { reply_code: 312, reply_text, exchange, routing_key },
            );
            output.content(self.number, &letter.message, scope.peer.frame_limit);
        }
        let Some(delivery_tag) = self.sequence.map(|last| last + 1) else { return };
        self.sequence = Some(delivery_tag);
        if scope.peer.settings.stalled_queue.is_some_and(|name| queues.contains(name)) {
            self.stalled_at.get_or_insert(delivery_tag);
            return;
        }
        let fate = match (is_routed, is_stored) {
            (false, _) => Fate::Unrouted,
            (true, false) => Fate::TurnedAway,
            (true, true) => Fate::Stored(body.clone()),
        };
        self.unconfirmed.insert(delivery_tag, fate);
        if !scope.peer.settings.holds_confirms {
            self.confirm(delivery_tag, false, scope);
        }
    }
}
