//! Endpoint keys as flags, in groups, so that each command has only those that it acts on. A flag
//! wins over the same key in the URL.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use leveret::endpoint::{TlsSettings, parse_argument};
use leveret::{Client, Endpoint, Queue, QueueType, Value};

use crate::context::Context;
use crate::failure::{Failure, Result};

const HEADING: &str = "Endpoint (each is also a key of the URL)";

pub const QUEUE_TYPES: [(&str, QueueType); 3] =
    [("classic", QueueType::Classic), ("quorum", QueueType::Quorum), ("stream", QueueType::Stream)];

#[derive(clap::Args)]
#[command(next_help_heading = HEADING)]
pub struct QueueFlags {
    /// The queue
    #[arg(long, short)]
    pub queue: Option<String>,
    /// TLS settings, such as {"required":true,"ca_file":"ca.pem"}
    #[arg(long, value_name = "JSON")]
    tls: Option<TlsSettings>,
}

#[derive(clap::Args)]
#[command(next_help_heading = HEADING)]
pub struct NameFlags {
    /// The exchange
    #[arg(long, short)]
    pub exchange: Option<String>,
    #[command(flatten)]
    pub queue: QueueFlags,
}

/// How to make a queue that is missing.
#[derive(clap::Args)]
#[command(next_help_heading = HEADING)]
#[group(id = "new_queue", multiple = true)]
pub struct NewQueueFlags {
    /// The type of a queue that has to be created
    #[arg(long, value_name = "TYPE")]
    #[arg(value_parser = PossibleValuesParser::new(QUEUE_TYPES.map(|it| it.0)).map(queue_type))]
    queue_type: Option<QueueType>,
    /// An argument of a queue that has to be created, such as x-max-length=1000
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_argument)]
    queue_argument: Vec<(String, Value)>,
}

#[derive(clap::Args)]
#[command(next_help_heading = HEADING)]
pub struct DeclareFlags {
    #[command(flatten)]
    pub names: NameFlags,
    /// Declare the exchange with this type; without one it must exist
    #[arg(long, visible_alias = "type", value_name = "TYPE")]
    exchange_type: Option<String>,
    #[command(flatten)]
    new_queue: NewQueueFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = HEADING)]
pub struct PublisherFlags {
    #[command(flatten)]
    declare: DeclareFlags,
    /// The key to publish with, and to bind the queue with
    #[arg(long, short = 'k', value_name = "KEY")]
    routing_key: Option<String>,
    /// Having no listener is fine
    #[arg(long)]
    subscribe_mode: bool,
    /// Make messages transient
    #[arg(long)]
    no_persistence: bool,
    /// Use the queue without creating it
    #[arg(long, conflicts_with = "new_queue")]
    no_declare_queue: bool,
    /// Let the broker drop a message that reaches no queue
    #[arg(long)]
    delayed_ack: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = HEADING)]
pub struct ConsumerFlags {
    #[command(flatten)]
    declare: DeclareFlags,
    /// A key to bind the queue to the exchange with; it can be repeated
    #[arg(long, short = 'k', value_name = "KEY")]
    routing_key: Vec<String>,
    /// Read the exchange through a private queue
    #[arg(long)]
    subscribe_mode: bool,
    /// How many messages to hold at once
    #[arg(long, visible_alias = "prefetch", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    prefetch_count: Option<u16>,
    /// Use the queue without creating it
    #[arg(long, conflicts_with = "new_queue")]
    no_declare_queue: bool,
}

impl QueueFlags {
    pub fn resolve(&self, context: &Context) -> Result<Endpoint> {
        let mut endpoint = context.endpoint()?;
        set_name(&mut endpoint.queue, &self.queue);
        endpoint.tls.merge(self.tls.clone().unwrap_or_default());
        Ok(endpoint)
    }

    /// For a command that is about one queue.
    pub fn resolve_named(&self, context: &Context) -> Result<(String, Endpoint)> {
        let endpoint = self.resolve(context)?;
        let name = endpoint.queue.clone();
        Ok((name.ok_or_else(|| Failure::usage("name the queue with --queue"))?, endpoint))
    }
}

impl NameFlags {
    pub fn resolve(&self, context: &Context) -> Result<Endpoint> {
        let mut endpoint = self.queue.resolve(context)?;
        set_name(&mut endpoint.exchange, &self.exchange);
        Ok(endpoint)
    }
}

impl NewQueueFlags {
    pub fn apply(&self, endpoint: &mut Endpoint) {
        endpoint.queue_type = self.queue_type.or(endpoint.queue_type);
        for (name, value) in &self.queue_argument {
            endpoint.queue_arguments.insert(name, value.clone());
        }
    }
}

impl DeclareFlags {
    pub fn resolve(&self, context: &Context) -> Result<Endpoint> {
        let mut endpoint = self.names.resolve(context)?;
        set_name(&mut endpoint.exchange_type, &self.exchange_type);
        self.new_queue.apply(&mut endpoint);
        Ok(endpoint)
    }
}

impl PublisherFlags {
    pub fn resolve(&self, context: &Context) -> Result<Endpoint> {
        let mut endpoint = self.declare.resolve(context)?;
        endpoint.routing_key = self.routing_key.clone().or(endpoint.routing_key);
        endpoint.subscribe_mode |= self.subscribe_mode;
        endpoint.no_persistence |= self.no_persistence;
        endpoint.no_declare_queue |= self.no_declare_queue;
        endpoint.delayed_ack |= self.delayed_ack;
        endpoint.check()?;
        Ok(endpoint)
    }
}

impl ConsumerFlags {
    pub fn resolve(&self, context: &Context) -> Result<Endpoint> {
        let mut endpoint = self.declare.resolve(context)?;
        endpoint.routing_key = self.routing_key.first().cloned().or(endpoint.routing_key);
        endpoint.subscribe_mode |= self.subscribe_mode;
        endpoint.prefetch_count = self.prefetch_count.or(endpoint.prefetch_count);
        endpoint.no_declare_queue |= self.no_declare_queue;
        endpoint.check()?;
        Ok(endpoint)
    }

    pub fn describes_queue(&self) -> bool {
        let NewQueueFlags { queue_type, queue_argument } = &self.declare.new_queue;
        queue_type.is_some() || !queue_argument.is_empty()
    }

    /// An endpoint binds one key, so this adds the others.
    pub async fn open(&self, endpoint: &Endpoint, client: &Client) -> Result<Queue> {
        let queue = endpoint.queue_on(client).await?;
        for key in self.routing_key.iter().skip(1) {
            queue.bind(endpoint.exchange.as_deref().unwrap_or_default(), key).await?;
        }
        Ok(queue)
    }
}

/// An empty name takes back the URL's.
fn set_name(field: &mut Option<String>, flag: &Option<String>) {
    *field = flag.clone().or(field.take()).filter(|name| !name.is_empty());
}

fn queue_type(name: String) -> QueueType {
    QUEUE_TYPES.into_iter().find(|it| it.0 == name).map_or(QueueType::Unknown, |it| it.1)
}

pub fn type_name(kind: QueueType) -> Option<&'static str> {
    QUEUE_TYPES.into_iter().find(|it| it.1 == kind).map(|it| it.0)
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}
