//! `leveret check`.

use leveret::{BrokerInfo, Client, QueueSpec};

use crate::console;
use crate::endpoint::EndpointFlags;
use crate::failure::Result;
use crate::session::Session;

const EXAMPLES: &str = "\
Examples:
  leveret check --url amqps://rabbit.internal/shop
  leveret check --queue orders";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    endpoint: EndpointFlags,
}

pub async fn run(args: &Args, session: &Session) -> Result<()> {
    let endpoint = args.endpoint.resolve(session)?;
    let check = async |client: &Client| {
        show_broker(&client.broker())?;
        if let Some(name) = &endpoint.exchange {
            session.prepare(client.exchange(name)).await?;
            show("exchange", name)?;
        }
        if let Some(name) = &endpoint.queue {
            let info =
                async { client.queue(QueueSpec::named(name).existing()).await?.info().await };
            let info = session.prepare(info).await?;
            show("queue", name)?;
            show("messages", info.messages)?;
            show("consumers", info.consumers)?;
        }
        Ok(())
    };
    session.connected(endpoint.builder(), check).await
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

fn show(name: &str, value: impl ToString) -> Result<()> {
    let value = console::printable(value.to_string().as_bytes());
    console::print(format!("{name}: {value}\n").as_bytes())
}
