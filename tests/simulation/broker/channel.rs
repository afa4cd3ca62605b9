//! One channel of the model.

use std::collections::BTreeMap;

use bytes::Bytes;
use leveret::Message;
use leveret::internals::method::*;
use leveret::internals::{ContentHeader, Frame, FrameKind, FrameLimit, Method, raw};

use super::store::{Queue, Refusal, STALLED};
use super::{FRAME_MAX, MAX_BODY, Scope, number_in, text};
use crate::script::{Route, among};

#[derive(Default)]
pub struct Channel {
    number: u16,
    serial: u64,
    is_closing: bool,
    incoming: Option<Incoming>,
    published: Option<u64>,
    /// By destination, the number of the last message.
    last_messages: BTreeMap<(String, String), u64>,
    /// By sequence number: the message, and where it has gone.
    unconfirmed: BTreeMap<u64, (u64, Route)>,
    /// The first sequence number that will never be confirmed.
    stalled_at: Option<u64>,
    prefetch: usize,
    /// By tag: the queue.
    consumers: BTreeMap<String, String>,
    last_tag: u64,
    /// By delivery tag: the queue and the delivery's serial number.
    unacked: BTreeMap<u64, (String, u64)>,
}

#[derive(Default)]
struct Incoming {
    exchange: String,
    key: String,
    header: Option<(usize, Bytes)>,
    body: Vec<u8>,
}

impl Channel {
    pub fn new(number: u16, serial: u64) -> Self {
        Self { number, serial, ..Self::default() }
    }

    /// Returns whether the channel is still there.
    pub fn receive(
        &mut self,
        frame: &Frame<Bytes>,
        method: Option<Method<'_>>,
        scope: &mut Scope<'_>,
    ) -> bool {
        let outcome = match method {
            Some(Method::ChannelClose(_)) => {
                scope.out.method(self.number, &ChannelCloseOk {});
                self.requeue_all(false, scope);
                return self.is_closing;
            }
            Some(Method::ChannelCloseOk(_)) if self.is_closing => return false,
            _ if self.is_closing => Ok(()),
            Some(method) => self.obey(method, scope),
            None => self.assemble(frame, scope),
        };
        if let Err((code, reason)) = outcome {
            self.refuse(
                code,
                &reason,
                method.map_or(BasicPublish::ID, |method| method.id()),
                scope,
            );
        }
        true
    }

    pub fn refuse(
        &mut self,
        reply_code: u16,
        reason: &str,
        culprit: MethodId,
        scope: &mut Scope<'_>,
    ) {
        scope
            .out
            .method(self.number, &ChannelClose { reply_code, reply_text: text(reason), culprit });
        self.requeue_all(true, scope);
        (self.is_closing, self.unconfirmed) = (true, BTreeMap::new());
    }

    fn obey(&mut self, method: Method<'_>, scope: &mut Scope<'_>) -> Result<(), Refusal> {
        assert!(self.incoming.is_none(), "a method in the middle of a message");
        let (number, connection) = (self.number, scope.connection);
        match method {
            Method::ConfirmSelect(_) => {
                self.published = Some(0);
                scope.out.method(number, &ConfirmSelectOk {});
            }
            Method::ExchangeDeclare(_) => {
                scope.store.has_fanout = true;
                scope.out.method(number, &ExchangeDeclareOk {});
            }
            Method::QueueDeclare(declare) => {
                let mut name = declare.queue.to_string();
                if !declare.passive {
                    let owner = declare.exclusive.then_some(connection);
                    name = scope.store.declare(
                        name,
                        Queue { durable: declare.durable, owner, ..Queue::default() },
                    );
                }
                let message_count = scope.store.queue(&name, connection)?.depth;
                scope.out.method(
                    number,
                    &QueueDeclareOk { queue: text(&name), message_count, consumer_count: 0 },
                );
            }
            Method::QueueBind(bind) => {
                scope.store.check_exchange(&bind.exchange.to_string())?;
                scope.store.queue(&bind.queue.to_string(), connection)?.is_bound = true;
                scope.out.method(number, &QueueBindOk {});
            }
            Method::QueueDelete(delete) => {
                let name = delete.queue.to_string();
                match scope.store.queue(&name, connection) {
                    Err(locked @ (405, _)) => return Err(locked),
                    _ => scope.store.delete(&name),
                }
                scope.out.method(number, &QueueDeleteOk::default());
            }
            Method::BasicQos(qos) => {
                self.prefetch = qos.prefetch_count.into();
                scope.out.method(number, &BasicQosOk {});
            }
            Method::BasicConsume(BasicConsume { queue, consumer_tag, .. }) => {
                scope.store.queue(&queue.to_string(), connection)?;
                let old = self.consumers.insert(consumer_tag.to_string(), queue.to_string());
                assert!(old.is_none() && self.prefetch > 0, "a reused tag, or no prefetch");
                scope.out.method(number, &BasicConsumeOk { consumer_tag });
            }
            Method::BasicCancel(BasicCancel { consumer_tag, .. }) => {
                self.consumers.remove(&consumer_tag.to_string());
                scope.out.method(number, &BasicCancelOk { consumer_tag });
            }
            Method::ChannelFlow(_) => scope.out.method(number, &ChannelFlowOk { active: true }),
            Method::BasicGet(get) => {
                let queue = get.queue.to_string();
                scope.store.queue(&queue, connection)?;
                let get_ok = |delivery_tag| BasicGetOk { delivery_tag, ..Default::default() };
                if !self.send_next(&queue, get_ok, scope) {
                    scope.out.method(number, &BasicGetEmpty::default());
                }
            }
            Method::BasicPublish(publish) => {
                let (exchange, key) =
                    (publish.exchange.to_string(), publish.routing_key.to_string());
                self.incoming = Some(Incoming { exchange, key, ..Incoming::default() });
            }
            Method::BasicAck(ack) => self.settle(ack.delivery_tag, ack.multiple, false, scope),
            Method::BasicNack(nack) => self.settle(nack.delivery_tag, nack.multiple, true, scope),
            Method::BasicReject(reject) => self.settle(reject.delivery_tag, false, true, scope),
            other => panic!("the client sent {other:?}"),
        }
        Ok(())
    }

    fn assemble(&mut self, frame: &Frame<Bytes>, scope: &mut Scope<'_>) -> Result<(), Refusal> {
        let incoming = self.incoming.as_mut().expect("content without a publish");
        if frame.kind == FrameKind::Header {
            let header = ContentHeader::parse(&frame.payload).unwrap();
            incoming.header = Some((header.body_size, frame.payload.slice_ref(header.properties)));
        } else {
            incoming.body.extend_from_slice(&frame.payload);
        }
        let is_whole = |it: &mut Incoming| it.body.len() == it.header.as_ref().expect("a header").0;
        self.incoming.take_if(is_whole).map_or(Ok(()), |whole| self.publish(whole, scope))
    }

    fn publish(&mut self, incoming: Incoming, scope: &mut Scope<'_>) -> Result<(), Refusal> {
        let Incoming { exchange, key, header, body } = incoming;
        let message = number_in(&body);
        assert!(body[8..].iter().all(|byte| *byte == message as u8), "a mangled body");
        if message > 0 {
            let destination = (exchange.clone(), key.clone());
            let last = self.last_messages.insert(destination.clone(), message);
            let arrivals = scope.record.arrivals.entry(message).or_default();
            let newest = scope.record.newest.entry(destination).or_default();
            assert!(last < Some(message), "messages out of order");
            assert!(message > *newest || !arrivals.is_empty(), "{message} was overtaken");
            *newest = message.max(*newest);
            arrivals.push(self.serial);
        }
        scope.store.check_exchange(&exchange)?;
        if body.len() > MAX_BODY {
            // Another broker's words would not give the message away.
            let told = format!("- message size {} is larger than max size {MAX_BODY}", body.len());
            return Err((406, if message.is_multiple_of(2) { told } else { "too large".into() }));
        }
        let sequence = self.published.expect("a publish outside confirm mode") + 1;
        self.published = Some(sequence);
        let route = scope.store.route(&exchange, &key);
        if route == Route::Nowhere {
            scope.record.returned.insert(message);
            let (exchange, routing_key) = (text(&exchange), text(&key));
            scope.out.method(
                self.number,
                &BasicReturn { reply_code: 312, exchange, routing_key, ..Default::default() },
            );
            let copy = raw::message(header.unwrap().1, body.into());
            scope.out.content(self.number, &copy, FrameLimit::new(FRAME_MAX));
        }
        if key == STALLED {
            self.stalled_at.get_or_insert(sequence);
        } else {
            self.unconfirmed.insert(sequence, (message, route));
        }
        Ok(())
    }

    pub fn confirm(&mut self, which: usize, multiple: bool, scope: &mut Scope<'_>) {
        let Some(index) = among(which, self.unconfirmed.len()) else { return };
        let delivery_tag = *self.unconfirmed.keys().nth(index).unwrap();
        let first = if multiple { 0 } else { delivery_tag };
        let mut last_acked = None;
        for (delivery_tag, (message, route)) in
            self.unconfirmed.extract_if(first..=delivery_tag, |_, _| true)
        {
            if route == Route::Sink {
                scope.record.routed_and_confirmed.insert(message);
                scope.record.twins_stored += usize::from(message == 0);
            }
            if route == Route::FullQueue {
                scope.out.method(self.number, &BasicNack { delivery_tag, ..Default::default() });
            } else if self.stalled_at.is_some_and(|stalled| stalled < delivery_tag) {
                scope.out.method(self.number, &BasicAck { delivery_tag, multiple: false });
            } else {
                last_acked = Some(delivery_tag);
            }
        }
        if let Some(delivery_tag) = last_acked {
            scope.out.method(self.number, &BasicAck { delivery_tag, multiple });
        }
    }

    pub fn confirm_all(&mut self, scope: &mut Scope<'_>) {
        self.confirm(self.unconfirmed.len().saturating_sub(1), true, scope);
    }

    pub fn deliver(&mut self, scope: &mut Scope<'_>) {
        for (tag, queue) in self.consumers.clone() {
            let deliver = |delivery_tag| BasicDeliver {
                consumer_tag: text(&tag),
                delivery_tag,
                ..Default::default()
            };
            while self.unacked.len() < self.prefetch && self.send_next(&queue, deliver, scope) {}
        }
    }

    fn send_next<M: Encode>(
        &mut self,
        queue: &str,
        method: impl Fn(u64) -> M,
        scope: &mut Scope<'_>,
    ) -> bool {
        let Some(source) = scope.store.queues.get_mut(queue).filter(|it| it.depth > 0) else {
            return false;
        };
        source.depth -= 1;
        self.last_tag += 1;
        scope.record.deliveries += 1;
        self.unacked.insert(self.last_tag, (queue.into(), scope.record.deliveries));
        scope.out.method(self.number, &method(self.last_tag));
        let message = Message::from(&scope.record.deliveries.to_be_bytes());
        scope.out.content(self.number, &message, FrameLimit::new(FRAME_MAX));
        true
    }

    fn settle(&mut self, tag: u64, multiple: bool, requeue: bool, scope: &mut Scope<'_>) {
        assert!(self.unacked.contains_key(&tag), "the unknown delivery tag {tag}");
        let first = if multiple { 0 } else { tag };
        for (_, (queue, serial)) in self.unacked.extract_if(first..=tag, |_, _| true) {
            match scope.store.queues.get_mut(&queue) {
                _ if !requeue => _ = scope.record.acked.insert(serial),
                Some(queue) => queue.depth += 1,
                None => {}
            }
        }
    }

    /// Also ends the channel's consumers.
    pub fn requeue_all(&mut self, by_fault: bool, scope: &mut Scope<'_>) {
        self.consumers.clear();
        scope.record.revoked.extend(self.unacked.values().filter(|_| by_fault).map(|it| it.1));
        if let Some((&last, _)) = self.unacked.last_key_value() {
            self.settle(last, true, true, scope);
        }
    }

    pub fn cancel_consumers(&mut self, queue: &str, scope: &mut Scope<'_>) {
        for (tag, _) in self.consumers.extract_if(.., |_, consumed| consumed == queue) {
            scope.out.method(self.number, &BasicCancel { consumer_tag: text(&tag), no_wait: true });
        }
    }

    pub fn consumed_queues(&self) -> impl Iterator<Item = String> {
        self.consumers.values().cloned()
    }
}
