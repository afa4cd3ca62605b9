//! A step of a workflow: publishes a JSON array of items to a queue or an exchange, ten at a time,
//! and prints a result for each, with the failures set apart.
//!
//! ```sh
//! RABBITMQ_URL=amqp://localhost cargo run --features json --example workflow_step -- \
//!     queue orders < examples/workflow_step.json
//! ```

use std::collections::BTreeMap;
use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use leveret::{Client, Message};
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Item {
    body: Body,
    /// Only an exchange needs one.
    #[serde(default)]
    routing_key: String,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    expires_in_seconds: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Body {
    Json(serde_json::Value),
    Text(String),
    Binary(Vec<u8>),
}

impl Item {
    fn message(&self) -> Message {
        let message = match &self.body {
            Body::Json(value) => Message::json(value.to_string()),
            Body::Text(text) => Message::text(text),
            Body::Binary(bytes) => Message::bytes(bytes.clone()),
        };
        let message = message.headers(&self.headers.iter().collect());
        match self.expires_in_seconds {
            Some(seconds) => message.expires_in(Duration::from_secs(seconds)),
            None => message,
        }
    }
}

#[tokio::main]
async fn main() -> Result<ExitCode, Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (mode, name) = match &arguments[..] {
        [mode, name] if mode == "queue" || mode == "exchange" => (mode, name),
        _ => return Err("usage: workflow_step queue|exchange NAME < ITEMS".into()),
    };
    let items: Vec<Item> = serde_json::from_reader(std::io::stdin().lock())?;

    let client = Client::builder().max_pending_messages(10).connect().await?;
    let results = if mode == "queue" {
        client.queue(name).await?.publish_batch(items.iter().map(Item::message)).await
    } else {
        let routed = items.iter().map(|item| (&item.routing_key, item.message()));
        client.exchange(name).await?.publish_batch(routed).await
    };

    let (mut sent, mut failed) = (Vec::new(), Vec::new());
    for (index, result) in results.iter().enumerate() {
        match result {
            Ok(()) => sent.push(index),
            Err(error) => failed.push(json!({ "item": index, "error": format!("{error:?}") })),
        }
    }
    println!("{}", json!({ "sent": sent, "failed": failed }));
    client.close().await?;
    Ok(if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
