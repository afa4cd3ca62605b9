//! `leveret purge`, `delete`, `bind` and `unbind`.

use std::io::{IsTerminal, stderr, stdin};

use leveret::endpoint::parse_argument;
use leveret::{Client, Queue, QueueSpec, QueueType, Table, Value};

use crate::console;
use crate::context::Context;
use crate::depth::{self, Depth};
use crate::failure::{Failure, Result};
use crate::flags::{NameFlags, QueueFlags};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  leveret purge --queue orders.dead")]
pub struct PurgeArgs {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    endpoint: QueueFlags,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  leveret delete --queue orders.old --if-empty
  leveret delete --exchange logs --yes")]
pub struct DeleteArgs {
    /// Only if the queue has no messages and no consumers; this does not ask
    #[arg(long, conflicts_with = "exchange")]
    if_empty: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    endpoint: NameFlags,
}

#[derive(clap::Args)]
pub struct BindArgs {
    /// The binding's key; it can be repeated [default: the name of what is bound]
    #[arg(long, short = 'k', value_name = "KEY")]
    routing_key: Vec<String>,
    /// The exchange that gets the messages, in place of a queue
    #[arg(long, value_name = "EXCHANGE", conflicts_with = "queue")]
    to_exchange: Option<String>,
    /// An argument of the binding, as a headers exchange needs
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_argument)]
    argument: Vec<(String, Value)>,
    #[command(flatten)]
    endpoint: NameFlags,
}

pub async fn purge(args: &PurgeArgs, context: &Context) -> Result<()> {
    let (name, endpoint) = args.endpoint.resolve_named(context)?;
    let purge = async |client: &Client| {
        let (queue, kind) = open(client, &name).await?;
        if kind == QueueType::Stream {
            return Err(format!("{name} is a stream, which cannot be purged").into());
        }
        if !args.yes {
            ask(format!("discard {} in {name}", contents(&queue, kind).await?)).await?;
        }
        Ok(console::tell(format!("{} discarded", queue.purge().await?))?)
    };
    context
        .connected(endpoint.builder(), async |it| {
            context.interruptible::<_, Failure>(purge(it)).await
        })
        .await
}

pub async fn delete(args: &DeleteArgs, context: &Context) -> Result<()> {
    let endpoint = args.endpoint.resolve(context)?;
    let (name, is_queue) = match (&endpoint.queue, &endpoint.exchange) {
        (Some(queue), None) => (queue, true),
        (None, Some(exchange)) if !args.if_empty => (exchange, false),
        _ => return Err(Failure::usage("name either a --queue or an --exchange")),
    };
    let delete = async |client: &Client| match is_queue {
        true => delete_queue(args, client, name).await,
        false => delete_exchange(args, client, name).await,
    };
    context.connected(endpoint.builder(), async |it| context.interruptible(delete(it)).await).await
}

async fn delete_queue(args: &DeleteArgs, client: &Client, name: &str) -> Result<()> {
    let (queue, kind) = open(client, name).await?;
    if args.if_empty {
        check_is_empty(&queue, kind).await?;
    } else if !args.yes {
        ask(format!("delete {name} with {}", contents(&queue, kind).await?)).await?;
    }
    // Only a classic queue can check and delete in one step.
    let is_conditional = args.if_empty && kind == QueueType::Classic;
    let discarded =
        client.channel().await?.queue_delete(name, is_conditional, is_conditional).await?;
    Ok(console::tell(format!("deleted the queue {name}; {discarded} discarded"))?)
}

async fn check_is_empty(queue: &Queue, kind: QueueType) -> Result<()> {
    let why = match depth::of(queue, kind).await? {
        _ if kind == QueueType::Stream => "a stream's count lags, so it may not be empty".into(),
        Depth::Known(info) if info.messages > 0 => format!("it has {}", messages(info.messages)),
        Depth::Known(info) if info.consumers > 0 => "its consumers may hold messages".into(),
        Depth::Known(_) => return Ok(()),
        Depth::Doubtful(why) | Depth::Unavailable(why) => why,
    };
    Err(format!("{} was not deleted: {why}", queue.name()).into())
}

async fn delete_exchange(args: &DeleteArgs, client: &Client, name: &str) -> Result<()> {
    let exchange = client.exchange(name).await?;
    if !args.yes {
        ask(format!("delete the exchange {name} with its bindings")).await?;
    }
    exchange.delete().await?;
    Ok(console::tell(format!("deleted the exchange {name}"))?)
}

async fn open(client: &Client, name: &str) -> Result<(Queue, QueueType)> {
    let queue = client.queue(QueueSpec::named(name).existing()).await?;
    // Asking needs the permission to read, which deleting does not.
    let kind = queue.detect_type().await.unwrap_or(QueueType::Unknown);
    Ok((queue, kind))
}

async fn contents(queue: &Queue, kind: QueueType) -> Result<String> {
    Ok(match depth::of(queue, kind).await? {
        Depth::Known(info) if kind != QueueType::Stream => messages(info.messages),
        _ => "an unknown number of messages".into(),
    })
}

fn messages(count: u32) -> String {
    format!("{count} message{}", if count == 1 { "" } else { "s" })
}

async fn ask(action: String) -> Result<()> {
    if !stdin().is_terminal() || !stderr().is_terminal() {
        return Err(Failure::usage(format!("this would {action}; pass --yes to do it")));
    }
    console::show(&format!("leveret: {}? [y/N] ", console::printable(action.as_bytes())));
    let answer = tokio::task::spawn_blocking(|| stdin().lines().next()).await;
    match answer.ok().flatten().transpose()?.unwrap_or_default().trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err("nothing was changed".into()),
    }
}

pub async fn bind(args: &BindArgs, context: &Context) -> Result<()> {
    change_bindings(args, true, context).await
}

pub async fn unbind(args: &BindArgs, context: &Context) -> Result<()> {
    change_bindings(args, false, context).await
}

async fn change_bindings(args: &BindArgs, binds: bool, context: &Context) -> Result<()> {
    let endpoint = args.endpoint.resolve(context)?;
    let target = args.to_exchange.as_ref().or(endpoint.queue.as_ref());
    let (source, target) = endpoint.exchange.as_ref().zip(target).ok_or_else(|| {
        Failure::usage("a binding needs an --exchange, and a --queue or a --to-exchange")
    })?;
    let mut keys = Vec::from_iter(&args.routing_key);
    if keys.is_empty() {
        keys.push(endpoint.routing_key.as_ref().unwrap_or(target));
    }
    if keys.iter().any(|key| key.len() > u8::MAX.into()) {
        return Err(Failure::usage("a routing key can have at most 255 bytes"));
    }
    let arguments = &Table::from_iter(args.argument.iter().cloned());
    let change = async |client: &Client| {
        // The broker takes the unbinding of a mistyped name for a success.
        client.exchange(source).await?;
        match args.to_exchange {
            Some(_) => drop(client.exchange(target).await?),
            None => drop(client.queue(QueueSpec::named(target).existing()).await?),
        }
        let channel = client.channel().await?;
        for key in keys {
            match (binds, args.to_exchange.is_some()) {
                (true, false) => channel.queue_bind(target, source, key, arguments).await,
                (true, true) => channel.exchange_bind(target, source, key, arguments).await,
                (false, false) => channel.queue_unbind(target, source, key, arguments).await,
                (false, true) => channel.exchange_unbind(target, source, key, arguments).await,
            }?;
            let state = if binds { "is bound" } else { "is not bound" };
            console::tell(format!("{target} {state} to {source} with the key {key:?}"))?;
        }
        Ok(())
    };
    context
        .connected(endpoint.builder(), async |it| {
            context.interruptible::<_, Failure>(change(it)).await
        })
        .await
}
