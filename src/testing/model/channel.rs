//! One channel: its methods, consumers and unacknowledged deliveries.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::declaration::Declaration;
use super::declares::{self, table};
use super::journal::Fact;
use super::publisher::{Publisher, REPLY_TO, reply_queue};
use super::queue::{Consumer, Queue};
use super::refusal::{Refusable, Refusal, refuse, resource, short};
use super::scope::Scope;
use super::store::{Outgoing, Verdict};
use crate::wire::method::*;
use crate::wire::{Frame, Value};

const CONSUMER_TIMEOUT: Duration = Duration::from_mins(30);

#[derive(Debug, Default)]
pub struct Channel {
    number: u16,
    pub serial: u64,
    pub publisher: Publisher,
    is_closing: bool,
    prefetch: u16,
    last_tag: u64,
    /// By delivery tag.
    unacked: BTreeMap<u64, Unacked>,
}

#[derive(Debug)]
struct Unacked {
    queue: String,
    delivery: u64,
    since: Instant,
}

impl Channel {
    pub fn new(number: u16, serial: u64) -> Self {
        Self { number, serial, publisher: Publisher::new(number, serial), ..Self::default() }
    }

    /// Returns whether the channel is still there, or a refusal that ends the connection.
    pub fn receive(
        &mut self,
        frame: &Frame<Bytes>,
        method: Option<Method<'_>>,
        scope: &mut Scope<'_>,
    ) -> Refusable<bool> {
        let outcome = match method {
            Some(Method::ChannelCloseOk(_)) if self.is_closing => return Ok(false),
            Some(_) if self.publisher.awaits_content() => {
                refuse(505, "expected content, got a method")
            }
            Some(Method::ChannelClose(_)) => {
                scope.peer.output.method(self.number, &ChannelCloseOk {});
                self.end(scope);
                return Ok(self.is_closing);
            }
            _ if self.is_closing => Ok(()),
            Some(method) => self.obey(method, scope),
            None => self.publisher.assemble(frame, scope),
        };
        match outcome {
            Err(refusal) if refusal.ends_connection() => return Err(refusal),
            Err(refusal) => {
                self.refuse(refusal, method.map_or(BasicPublish::ID, |it| it.id()), scope)
            }
            Ok(()) => {}
        }
        Ok(true)
    }

    pub fn deliver(&mut self, consumer: &Consumer, outgoing: &Outgoing, scope: &mut Scope<'_>) {
        let deliver = BasicDeliver {
            consumer_tag: short(&consumer.tag),
            delivery_tag: self.last_tag + 1,
            redelivered: outgoing.redelivered,
            exchange: short(&outgoing.exchange),
            routing_key: short(&outgoing.key),
        };
        self.send(&deliver, outgoing, scope);
    }

    pub fn tell_cancelled(&self, consumer: &Consumer, scope: &mut Scope<'_>) {
        let cancel = BasicCancel { consumer_tag: short(&consumer.tag), no_wait: true };
        scope.peer.output.method(self.number, &cancel);
    }

    /// When the oldest delivery has gone unacknowledged for too long.
    pub fn deadline(&self) -> Option<Instant> {
        Some(self.unacked.values().next()?.since + CONSUMER_TIMEOUT)
    }

    pub fn time_out(&mut self, scope: &mut Scope<'_>) {
        let text = format!("delivery acknowledgement on channel {} timed out", self.number);
        self.refuse(Refusal::new(406, text), MethodId::default(), scope);
    }

    /// Ends the channel against the client's will.
    pub fn revoke(&mut self, scope: &mut Scope<'_>) {
        for &Unacked { delivery, .. } in self.unacked.values() {
            scope.store.journal.note(|| Fact::Revoked { delivery });
        }
        self.end(scope);
    }

    pub fn end(&mut self, scope: &mut Scope<'_>) {
        scope.store.topology.cancel(|consumer| consumer.channel == self.serial, scope.store.now);
        self.settle_range(0, u64::MAX, Verdict::Requeue, scope);
        self.publisher = Publisher::default();
    }

    fn refuse(&mut self, refusal: Refusal, culprit: MethodId, scope: &mut Scope<'_>) {
        let close =
            ChannelClose { reply_code: refusal.code, reply_text: short(&refusal.text), culprit };
        scope.peer.output.method(self.number, &close);
        scope.store.journal.note(|| Fact::Refused(refusal));
        self.revoke(scope);
        self.is_closing = true;
    }

    fn obey(&mut self, method: Method<'_>, scope: &mut Scope<'_>) -> Refusable {
        let refusing = |requeue| if requeue { Verdict::Requeue } else { Verdict::Reject };
        let reply = match method {
            Method::BasicPublish(publish) => {
                self.publisher.begin(publish);
                return Ok(());
            }
            Method::BasicAck(it) => {
                return self.settle(it.delivery_tag, it.multiple, Verdict::Ack, scope);
            }
            Method::BasicNack(it) => {
                return self.settle(it.delivery_tag, it.multiple, refusing(it.requeue), scope);
            }
            Method::BasicReject(it) => {
                return self.settle(it.delivery_tag, false, refusing(it.requeue), scope);
            }
            Method::BasicGet(get) => return self.get(get, scope),
            Method::BasicConsume(consume) => {
                BasicConsumeOk { consumer_tag: short(&self.consume(consume, scope)?) }.to_bytes()
            }
            Method::BasicCancel(BasicCancel { consumer_tag, .. }) => {
                let is_it =
                    |it: &Consumer| it.channel == self.serial && consumer_tag == it.tag.as_str();
                scope.store.topology.cancel(is_it, scope.store.now);
                BasicCancelOk { consumer_tag }.to_bytes()
            }
            Method::BasicRecover(BasicRecover { requeue: true }) => {
                self.settle_range(0, u64::MAX, Verdict::Requeue, scope);
                BasicRecoverOk {}.to_bytes()
            }
            Method::BasicQos(BasicQos { global: true, .. }) => {
                return Err(Refusal::lacking("global prefetch"));
            }
            Method::BasicQos(qos) => {
                self.prefetch = qos.prefetch_count;
                BasicQosOk {}.to_bytes()
            }
            Method::ConfirmSelect(_) => {
                self.publisher.select_confirms();
                ConfirmSelectOk {}.to_bytes()
            }
            Method::ChannelFlow(ChannelFlow { active: true }) => {
                ChannelFlowOk { active: true }.to_bytes()
            }
            Method::TxSelect(_) | Method::TxCommit(_) | Method::TxRollback(_) => {
                return Err(Refusal::lacking("transactions"));
            }
            other => declares::obey(other, scope.store, scope.peer.connection)?,
        };
        scope.peer.output.encoded_method(self.number, &reply);
        Ok(())
    }

    /// Returns the consumer's tag.
    fn consume(&mut self, consume: BasicConsume<'_>, scope: &mut Scope<'_>) -> Refusable<String> {
        let BasicConsume { no_ack, exclusive, .. } = consume;
        let (serial, channel, prefetch) = (scope.store.next_serial(), self.serial, self.prefetch);
        let topology = &mut scope.store.topology;
        let tag = match consume.consumer_tag.to_string() {
            tag if tag.is_empty() => format!("amq.ctag-{serial}"),
            tag => tag,
        };
        let mut consumers = topology.queues.values().flat_map(|queue| &queue.consumers);
        if consumers.any(|other| other.channel == channel && other.tag == tag) {
            return refuse(530, format!("attempt to reuse consumer tag '{tag}'"));
        }
        let mut name = consume.queue.to_string();
        if name == REPLY_TO {
            name = reply_queue(channel);
            if !no_ack {
                return refuse(406, "reply consumer cannot acknowledge");
            } else if topology.queues.contains_key(&name) {
                return refuse(406, "reply consumer already set");
            }
            let declaration = Declaration { auto_delete: true, ..Declaration::default() };
            topology.queues.insert(name.clone(), Queue::new(declaration, scope.store.now));
        }
        let (found, queue) =
            (topology.queue(&name, scope.peer.connection)?, resource("queue", &name));
        let mut arguments = table(consume.arguments.decode())?;
        let priority = arguments.remove("x-priority").as_ref().and_then(Value::as_i64).unwrap_or(0);
        if arguments.get("x-stream-offset").is_some() {
            let kind = found.declaration.kind();
            return refuse(
                406,
                format!(
                    "invalid arg 'x-stream-offset' for {queue} of queue type rabbit_{kind}_queue"
                ),
            );
        } else if let Some((name, _)) = arguments.iter().find(|(name, _)| name.starts_with(b"x-")) {
            return Err(Refusal::lacking(format!("the consumer argument {}", short(name))));
        }
        let clashes = found.consumers.iter().any(|other| exclusive || other.exclusive);
        if clashes && !found.declaration.is_quorum() {
            return refuse(403, format!("{queue} in exclusive use"));
        }
        let credit = match prefetch {
            0 if found.declaration.is_quorum() => 2000,
            0 => usize::MAX,
            limit => limit.into(),
        };
        found.consumers.push(Consumer {
            serial,
            channel,
            tag: tag.clone(),
            credit,
            no_ack,
            exclusive,
            priority,
        });
        scope.store.journal.note(|| Fact::Subscribed { prefetch });
        Ok(tag)
    }

    fn get(&mut self, get: BasicGet<'_>, scope: &mut Scope<'_>) -> Refusable {
        let name = get.queue.to_string();
        let queue = scope.store.topology.queue(&name, scope.peer.connection)?;
        if queue.declaration.is_quorum() && queue.declaration.has_single_active_consumer() {
            return refuse(
                405,
                format!(
                    "cannot obtain access to locked {}. basic.get operations are not supported by \
                 quorum queues with single active consumer",
                    resource("queue", &name)
                ),
            );
        }
        queue.used_at = scope.store.now;
        let message_count = queue.depth().saturating_sub(1);
        match &scope.store.get(&name, get.no_ack) {
            None => scope.peer.output.method(self.number, &BasicGetEmpty::default()),
            Some(outgoing) => {
                let (exchange, routing_key) = (short(&outgoing.exchange), short(&outgoing.key));
                let (delivery_tag, redelivered) = (self.last_tag + 1, outgoing.redelivered);
                let ok =
                    BasicGetOk { delivery_tag, redelivered, exchange, routing_key, message_count };
                self.send(&ok, outgoing, scope);
            }
        }
        Ok(())
    }

    fn send(&mut self, method: &impl Encode, outgoing: &Outgoing, scope: &mut Scope<'_>) {
        self.last_tag += 1;
        if outgoing.needs_ack {
            let (queue, delivery) = (outgoing.queue.clone(), outgoing.serial);
            self.unacked.insert(self.last_tag, Unacked { queue, delivery, since: scope.store.now });
        }
        scope.peer.output.method(self.number, method);
        scope.peer.output.content(self.number, &outgoing.message, scope.peer.frame_limit);
    }

    fn settle(
        &mut self,
        tag: u64,
        multiple: bool,
        verdict: Verdict,
        scope: &mut Scope<'_>,
    ) -> Refusable {
        let (first, last) = match (tag, multiple) {
            (0, true) => (0, u64::MAX),
            _ if !self.unacked.contains_key(&tag) => {
                return refuse(406, format!("unknown delivery tag {tag}"));
            }
            (_, true) => (0, tag),
            (_, false) => (tag, tag),
        };
        self.settle_range(first, last, verdict, scope);
        Ok(())
    }

    fn settle_range(&mut self, first: u64, last: u64, verdict: Verdict, scope: &mut Scope<'_>) {
        for (_, unacked) in self.unacked.extract_if(first..=last, |_, _| true) {
            scope.store.settle(&unacked.queue, unacked.delivery, verdict);
        }
    }
}
