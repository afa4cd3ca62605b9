//! Finding out whether a policy replaces the routing keys of delayed messages. AMQP cannot read a
//! policy, so a message goes through a gate of its own and is looked at.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::gate::Gate;
use crate::jobs::names::DelayNames;
use crate::jobs::{headers, token};
use crate::{
    Client, ConsumeOptions, Error, ErrorKind, ExchangeSpec, Message, QueueSpec, ReplyCode, Result,
};

const KEY: &str = "trial";
/// A broker that has not passed the message on by then tells us nothing.
const PATIENCE: Duration = Duration::from_secs(5);
/// The trial's channel is not restored, so a lost connection costs a try.
const TRIES: usize = 3;
const PAUSE: Duration = Duration::from_millis(100);

const EXEMPTION: &str = r#"rabbitmqctl set_policy -p VHOST --apply-to queues --priority 1000 leveret-delays 'leveret\.v[12]\.(delay|due)\.' '{"overflow":"reject-publish"}'"#;

/// Fails if keys are known to be replaced.
pub async fn check_routing_keys(client: &Client, names: &DelayNames) -> Result<()> {
    let mut key = key_on_arrival(client, names).await;
    for _ in 1..TRIES {
        if key.as_ref().is_err_and(|error| error.kind() != ErrorKind::Refused) {
            sleep(PAUSE).await;
            key = key_on_arrival(client, names).await;
        }
    }
    match key {
        Ok(Some(key)) if key != KEY => Err(Error::new(
            ErrorKind::Refused,
            format!(
                "a policy's dead-letter-routing-key would replace the delayed message's routing \
                 key with {key:?}; exempt the delay's queues with: {EXEMPTION}"
            ),
        )),
        Err(error) if error.code() != Some(ReplyCode::ACCESS_REFUSED) => {
            Err(Error::new(ErrorKind::NotSent, "a trial of the delay's queues failed")
                .because(error))
        }
        _ => Ok(()),
    }
}

async fn key_on_arrival(client: &Client, names: &DelayNames) -> Result<Option<String>> {
    let exchange = client.exchange(ExchangeSpec::fanout(names.trial())).await?;
    let gate = Gate::lossy(names, exchange.name());
    gate.declare(client, names).await?;
    // A plain channel spares a producer its second connection.
    let channel = client.channel().await?;
    let name = format!("{}.{}", exchange.name(), token::random());
    let inbox = QueueSpec::classic(&name).durable(false).exclusive().auto_delete();
    channel.queue_declare(inbox.bind(exchange.name(), "")).await?;
    let mut arrivals = channel.consume(&name, ConsumeOptions::new().no_ack()).await?;
    channel.publish(&names.due(), KEY, Message::text("").header(headers::GATE, &gate.name)).await?;
    let arrival = timeout(PATIENCE, arrivals.recv()).await.unwrap_or(Ok(None))?;
    Ok(arrival.map(|message| message.routing_key().to_string()))
}
