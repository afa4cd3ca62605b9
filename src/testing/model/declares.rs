//! The methods that make, change and delete exchanges, queues and bindings.

use bytes::Bytes;

use super::declaration::Declaration;
use super::exchange::{ALTERNATE, Binding, Destination, Exchange};
use super::refusal::{Refusable, Refusal, refuse, resource, short};
use super::store::Store;
use crate::wire::method::*;
use crate::wire::{ShortStr, Table};

/// Returns the reply, encoded.
pub fn obey(method: Method<'_>, store: &mut Store, connection: u64) -> Refusable<Bytes> {
    let (topology, now) = (&mut store.topology, store.now);
    let queue = |name: ShortStr<'_>| Destination::Queue(name.to_string());
    let exchange = |name: ShortStr<'_>| Destination::Exchange(name.to_string());
    Ok(match method {
        Method::ExchangeDeclare(it) if it.passive => {
            topology.exchange(&it.exchange.to_string())?;
            ExchangeDeclareOk {}.to_bytes()
        }
        Method::ExchangeDeclare(it) => {
            let ExchangeDeclare { durable, auto_delete, internal, .. } = it;
            let alternate = table(it.arguments.decode())?.get(ALTERNATE).map(ToString::to_string);
            let plain = Exchange::durable(&it.kind.to_string());
            let new = Exchange { durable, auto_delete, internal, alternate, ..plain };
            topology.declare_exchange(&it.exchange.to_string(), new)?;
            ExchangeDeclareOk {}.to_bytes()
        }
        Method::ExchangeDelete(it) => {
            topology.delete_exchange(&it.exchange.to_string(), it.if_unused)?;
            ExchangeDeleteOk {}.to_bytes()
        }
        Method::ExchangeBind(it) => {
            let binding =
                binding(exchange(it.destination), it.routing_key, table(it.arguments.decode())?);
            topology.bind(&it.source.to_string(), binding, connection)?;
            ExchangeBindOk {}.to_bytes()
        }
        Method::ExchangeUnbind(it) => {
            let binding =
                binding(exchange(it.destination), it.routing_key, table(it.arguments.decode())?);
            topology.unbind(&it.source.to_string(), &binding)?;
            ExchangeUnbindOk {}.to_bytes()
        }
        Method::QueueBind(it) => {
            let binding = binding(queue(it.queue), it.routing_key, table(it.arguments.decode())?);
            topology.bind(&it.exchange.to_string(), binding, connection)?;
            QueueBindOk {}.to_bytes()
        }
        Method::QueueUnbind(it) => {
            let binding = binding(queue(it.queue), it.routing_key, table(it.arguments.decode())?);
            topology.unbind(&it.exchange.to_string(), &binding)?;
            QueueUnbindOk {}.to_bytes()
        }
        Method::QueueDeclare(it) => {
            let mut name = it.queue.to_string();
            if !it.passive {
                let declaration = Declaration {
                    durable: it.durable && !it.exclusive,
                    auto_delete: it.auto_delete,
                    owner: it.exclusive.then_some(connection),
                    arguments: table(it.arguments.decode())?,
                };
                name = topology.declare_queue(&name, declaration, now)?;
            }
            let queue = topology.queue(&name, connection)?;
            queue.used_at = now;
            let (message_count, consumer_count) = (queue.depth(), queue.consumers.len() as u32);
            QueueDeclareOk { queue: short(&name), message_count, consumer_count }.to_bytes()
        }
        Method::QueuePurge(it) => {
            let message_count = topology.queue(&it.queue.to_string(), connection)?.purge();
            QueuePurgeOk { message_count }.to_bytes()
        }
        Method::QueueDelete(it) => {
            let (name, mut message_count) = (it.queue.to_string(), 0);
            if topology.queues.contains_key(&name) {
                let (found, queue) = (topology.queue(&name, connection)?, resource("queue", &name));
                message_count = found.depth();
                if (it.if_unused || it.if_empty) && found.declaration.is_quorum() {
                    return refuse(
                        540,
                        format!("cannot delete {queue} on a condition: it is a quorum queue"),
                    );
                } else if it.if_empty && message_count > 0 {
                    return refuse(406, format!("{queue} not empty"));
                } else if it.if_unused && !found.consumers.is_empty() {
                    return refuse(406, format!("{queue} in use"));
                }
            }
            topology.remove(&queue(it.queue));
            QueueDeleteOk { message_count }.to_bytes()
        }
        other => return refuse(503, format!("unexpected method {other:?}")),
    })
}

fn binding(destination: Destination, key: ShortStr<'_>, arguments: Table) -> Binding {
    Binding { destination, key: key.as_bytes().into(), arguments }
}

pub fn table(decoded: Result<Table, impl std::fmt::Display>) -> Refusable<Table> {
    decoded.map_err(|error| Refusal::new(501, error))
}
