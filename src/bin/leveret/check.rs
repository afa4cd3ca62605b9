//! `leveret check`.

use std::fmt::Display;

use leveret::{BrokerInfo, Client, QueueSpec, QueueType, ReplyCode};

use crate::console;
use crate::context::Context;
use crate::depth::{self, Depth};
use crate::failure::Result;
use crate::flags::{self, NameFlags};

const EXAMPLES: &str = "\
Examples:
  leveret check --url amqps://rabbit.internal/shop
  leveret check --queue orders";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    endpoint: NameFlags,
}

pub async fn run(args: &Args, context: &Context) -> Result<()> {
    let endpoint = args.endpoint.resolve(context)?;
    let check = async |client: &Client| {
        show_broker(&client.broker())?;
        if let Some(name) = &endpoint.exchange {
            context.interruptible(show_exchange(client, name)).await?;
        }
        if let Some(name) = &endpoint.queue {
            context.interruptible(show_queue(client, name)).await?;
        }
        Ok(())
    };
    context.connected(endpoint.builder(), check).await
}

/// A plain channel passes on the refusal that `Client::exchange` would put up with.
async fn show_exchange(client: &Client, name: &str) -> Result<()> {
    match client.channel().await?.exchange_declare(name).await {
        Err(error) if is_forbidden(&error) => show("exchange", unknown(error)),
        checked => checked.map(|()| show("exchange", name))?,
    }
}

async fn show_queue(client: &Client, name: &str) -> Result<()> {
    let queue = client.queue(QueueSpec::named(name).existing()).await?;
    show("queue", name)?;
    let detected = queue.detect_type().await;
    let kind = *detected.as_ref().unwrap_or(&QueueType::Unknown);
    match detected.map(flags::type_name) {
        Ok(Some(name)) => show("type", name)?,
        Ok(None) => show("type", unknown("the broker's answer names none"))?,
        Err(error) => show("type", unknown(error))?,
    }
    match depth::of(&queue, kind).await? {
        Depth::Known(info) if kind == QueueType::Stream => {
            show("messages", format!("{} (a stream's count lags by seconds)", info.messages))?;
            show("consumers", info.consumers)
        }
        Depth::Known(info) => {
            show("messages", info.messages)?;
            show("consumers", info.consumers)?;
            show("unacknowledged", unknown("AMQP cannot ask"))
        }
        Depth::Doubtful(why) => show("messages", unknown(why)),
        Depth::Unavailable(why) => show("messages", unknown(&why)).and(Err(why.into())),
    }
}

fn is_forbidden(error: &leveret::Error) -> bool {
    error.code() == Some(ReplyCode::ACCESS_REFUSED)
}

fn unknown(why: impl Display) -> String {
    format!("unknown ({why})")
}

fn show_broker(broker: &BrokerInfo) -> Result<()> {
    let property =
        |name| broker.properties.get(name).and_then(|it| it.as_str()).unwrap_or("unknown");
    show("broker", format!("{} {}", property("product"), property("version")))?;
    show("cluster", property("cluster_name"))?;
    show("address", &broker.address)?;
    show("vhost", &broker.vhost)?;
    show("tls", if broker.tls { "yes" } else { "no" })?;
    show("heartbeat", humantime::format_duration(broker.heartbeat))?;
    show("frame_max", broker.frame_max)?;
    show("channel_max", broker.channel_max)
}

fn show(name: &str, value: impl Display) -> Result<()> {
    Ok(console::tell(format_args!("{name}: {value}"))?)
}
