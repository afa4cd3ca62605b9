//! Endpoint keys as flags.

use std::ops::Not;

use leveret::Endpoint;
use serde::Serialize;
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::session::Session;

// These go to the library as the fields of a config file would, and so win over the URL's keys.
#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Endpoint (each is also a key of the URL)")]
pub struct EndpointFlags {
    /// The queue; with --exchange, it is bound to that
    #[arg(long, short)]
    queue: Option<String>,
    /// The exchange
    #[arg(long, short)]
    exchange: Option<String>,
    /// Declare the exchange with this type; without one it must exist
    #[arg(long, visible_alias = "type", value_name = "TYPE")]
    exchange_type: Option<String>,
    /// The key to publish or bind with
    #[arg(long, short = 'k', value_name = "KEY")]
    routing_key: Option<String>,
    /// Consume through a private queue; when publishing, having no listener is fine
    #[arg(long)]
    #[serde(skip_serializing_if = "Not::not")]
    subscribe_mode: bool,
    /// How many messages to hold at once
    #[arg(long, visible_alias = "prefetch", value_name = "N")]
    prefetch_count: Option<u16>,
    /// Make messages transient, and a new queue non-durable
    #[arg(long)]
    #[serde(skip_serializing_if = "Not::not")]
    no_persistence: bool,
    /// Use the queue without creating it
    #[arg(long)]
    #[serde(skip_serializing_if = "Not::not")]
    no_declare_queue: bool,
    /// Let the broker drop a message that reaches no queue
    #[arg(long)]
    #[serde(skip_serializing_if = "Not::not")]
    delayed_ack: bool,
    /// TLS settings, such as {"required":true,"ca_file":"ca.pem"}
    #[arg(long, value_name = "JSON", value_parser = str::parse::<Value>)]
    tls: Option<Value>,
}

impl EndpointFlags {
    pub fn resolve(&self, session: &Session) -> Result<Endpoint> {
        let from_environment = || std::env::var("RABBITMQ_URL").ok().filter(|it| !it.is_empty());
        let url = session.flags.url.clone().or_else(from_environment);
        let mut fields = json!(self);
        fields["url"] = url.as_deref().unwrap_or("amqp://localhost").into();
        serde_json::from_value(fields).map_err(Failure::usage)
    }
}
