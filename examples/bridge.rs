//! A bridge: takes batches from one endpoint, writes them to another, and acks each message once it
//! has arrived. It runs until Ctrl-C, the first failure or, with `drain`, an empty source.
//!
//! `cargo run --features serde --example bridge -- examples/bridge.yaml`

use std::error::Error;
use std::pin::pin;

use leveret::endpoint::Publisher;
use leveret::{Consumer, Delivery, Endpoint};
use serde::Deserialize;

const BATCH: usize = 100;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    from: Endpoint,
    to: Endpoint,
    #[serde(default)]
    drain: bool,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("usage: bridge CONFIG.yaml")?;
    let Config { from, to, drain } = serde_norway::from_str(&std::fs::read_to_string(path)?)?;

    let destination = to.publisher().await?;
    let client = from.builder().connect().await?;
    let options = from.consume_options();
    let options = if drain { options.until_empty() } else { options };
    let source = from.queue_on(&client).await?.consume_with(options).await?;

    let outcome = bridge(source, &destination).await;
    // Also after a failure, so that the acks for what did arrive are written.
    let closed = client.close().await.and(destination.client().close().await);
    Ok(outcome.and(closed)?)
}

async fn bridge(mut source: Consumer, destination: &Publisher) -> leveret::Result<()> {
    let mut ctrl_c = pin!(tokio::signal::ctrl_c());
    loop {
        let mut batch = Vec::new();
        let count = tokio::select! {
            biased;
            _ = &mut ctrl_c => 0,
            count = source.recv_many(&mut batch, BATCH) => count?,
        };
        if count == 0 {
            return Ok(());
        }
        forward(batch, destination).await?;
        println!("forwarded {count}");
    }
}

async fn forward(batch: Vec<Delivery>, destination: &Publisher) -> leveret::Result<()> {
    let results = destination.publish_batch(batch.iter().map(Delivery::to_message)).await;
    let mut outcome = Ok(());
    for (delivery, result) in batch.into_iter().zip(results) {
        match result {
            Ok(()) => delivery.ack()?,
            Err(_) => delivery.hold(),
        }
        outcome = outcome.and(result);
    }
    outcome
}
