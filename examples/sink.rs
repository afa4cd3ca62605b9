//! A sink connector: publishes a stream's records, given as JSON Lines, to an exchange in batches,
//! and says of each whether it arrived.
//!
//! ```sh
//! RABBITMQ_URL=amqp://localhost cargo run --features serde --example sink -- \
//!     examples/sink.toml < examples/sink.jsonl
//! ```

use std::collections::BTreeMap;
use std::error::Error;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use leveret::endpoint::{ConnectionSettings, ExchangeSettings};
use leveret::{Builder, ErrorKind, Message};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    batch_size: NonZeroUsize,
    connection: ConnectionSettings,
    exchange: ExchangeSettings,
}

#[derive(Deserialize)]
struct Record {
    stream: String,
    partition: u32,
    offset: i64,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    payload: String,
}

impl Record {
    fn message(&self) -> Message {
        Message::text(&self.payload)
            .headers(&self.headers.iter().collect())
            .header("source-stream", &self.stream)
            .header("source-partition", self.partition)
            .header("source-offset", self.offset)
    }
}

#[tokio::main]
async fn main() -> Result<ExitCode, Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("usage: sink CONFIG.toml < RECORDS")?;
    // The whole of a TOML error would quote the file, with its password.
    let config: Config = toml::from_str(&std::fs::read_to_string(path)?)
        .map_err(|error| error.message().to_owned())?;
    let client = Builder::from(config.connection).connect().await?;
    let exchange = client.exchange(config.exchange).await?;

    let mut records = serde_json::Deserializer::from_reader(std::io::stdin().lock()).into_iter();
    let mut status = ExitCode::SUCCESS;
    loop {
        let batch: Vec<Record> =
            records.by_ref().take(config.batch_size.get()).collect::<Result<_, _>>()?;
        if batch.is_empty() {
            break;
        }
        let routed = batch.iter().map(|record| (&record.stream, record.message()));
        for (record, result) in batch.iter().zip(exchange.publish_batch(routed).await) {
            let id = format!("{}/{}/{}", record.stream, record.partition, record.offset);
            match &result {
                Ok(()) => println!("{id} arrived"),
                // Written, but never confirmed. Sending it again may make a duplicate.
                Err(error) if error.kind() == ErrorKind::Unknown => {
                    println!("{id} in doubt: {error}")
                }
                Err(error) => println!("{id} failed: {error}"),
            }
            if result.is_err() {
                status = ExitCode::FAILURE;
            }
        }
    }
    client.close().await?;
    Ok(status)
}
