//! `leveret declare`.

mod definitions;

use std::collections::BTreeSet;
use std::path::PathBuf;

use leveret::{Client, Endpoint, ExchangeSpec, QueueSpec};
use tokio::task::JoinSet;

use crate::console;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::flags::DeclareFlags;
use definitions::{BindingEntry, Definitions, Kind};

const EXAMPLES: &str = "\
Examples:
  leveret declare definitions.json
  leveret declare --queue orders --queue-type quorum --queue-argument x-delivery-limit=5
  leveret declare --exchange logs --type topic --queue errors --routing-key '*.error'";

/// How many requests are on their way at once.
const AT_ONCE: usize = 128;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A definitions file, as RabbitMQ exports it; - is standard input
    #[arg(conflicts_with_all = ["queue", "exchange", "exchange_type", "routing_key", "new_queue"])]
    file: Option<PathBuf>,
    /// A key to bind the queue to the exchange with; it can be repeated [default: the queue's name]
    #[arg(long, short = 'k', value_name = "KEY")]
    routing_key: Vec<String>,
    #[command(flatten)]
    endpoint: DeclareFlags,
}

/// A queue or an exchange, as it should be.
#[derive(Clone)]
enum Spec {
    Queue(QueueSpec),
    Exchange(ExchangeSpec),
}

/// All that is to be declared.
#[derive(Default)]
struct Plan {
    entities: Vec<((Kind, String), Spec)>,
    bindings: Vec<BindingEntry>,
}

pub async fn run(args: &Args, context: &Context) -> Result<()> {
    let endpoint = args.endpoint.resolve(context)?;
    let file = args.file.as_deref().map(Definitions::read).transpose()?;
    let mut plan =
        if file.is_some() { Plan::default() } else { Plan::from_flags(args, &endpoint)? };
    let declare = async |client: &Client| {
        if let Some(mut file) = file {
            file.keep_for(&client.broker().vhost).iter().try_for_each(console::tell)?;
            plan = Plan::from_file(file);
            if plan.entities.is_empty() && plan.bindings.is_empty() {
                let vhost = client.broker().vhost;
                return Err(Failure::usage(format!(
                    "the file has nothing for the virtual host {vhost}"
                )));
            }
        }
        context.interruptible(plan.apply(client)).await
    };
    context.connected(endpoint.builder(), declare).await
}

impl Plan {
    fn from_file(file: Definitions) -> Self {
        let exchanges = file
            .exchanges
            .iter()
            .map(|it| ((Kind::Exchange, it.name.clone()), Spec::Exchange(it.spec())));
        let queues =
            file.queues.iter().map(|it| ((Kind::Queue, it.name.clone()), Spec::Queue(it.spec())));
        Self { entities: exchanges.chain(queues).collect(), bindings: file.bindings }
    }

    fn from_flags(args: &Args, endpoint: &Endpoint) -> Result<Self> {
        let mut plan = Self::default();
        let mut keys = args.routing_key.clone();
        keys.extend(endpoint.routing_key.clone().filter(|_| keys.is_empty()));
        match (&endpoint.exchange, &endpoint.queue) {
            (None, None) => return Err(Failure::usage("give a file, a --queue or an --exchange")),
            (Some(_), None) if endpoint.exchange_type.is_none() => {
                return Err(Failure::usage("declaring an exchange needs its --type"));
            }
            (Some(exchange), Some(queue)) => {
                keys.extend(keys.is_empty().then(|| queue.clone()));
                plan.bindings.extend(
                    keys.into_iter().map(|key| BindingEntry::of_queue(exchange, queue, key)),
                );
            }
            _ if keys.is_empty() => {}
            _ => return Err(Failure::usage("--routing-key needs a --queue and an --exchange")),
        }
        endpoint.check()?;
        if let (Some(name), Some(kind)) = (&endpoint.exchange, &endpoint.exchange_type) {
            let spec = Spec::Exchange(ExchangeSpec::of_type(name, kind));
            plan.entities.push(((Kind::Exchange, name.clone()), spec));
        }
        if let (Some(name), Some(spec)) = (&endpoint.queue, endpoint.queue_spec()) {
            plan.entities.push(((Kind::Queue, name.clone()), Spec::Queue(spec)));
        }
        Ok(plan)
    }

    async fn apply(self, client: &Client) -> Result<()> {
        let missing =
            self.check(client).await.map_err(|cause| format!("{cause}; nothing was changed"))?;
        let (new, old) = (missing.len(), self.entities.len() - missing.len());
        let partly = |cause| format!("{cause}; some of the rest may have been declared");
        for_all(client, missing, Spec::declare).await.map_err(partly)?;
        let bound = for_all(client, self.bindings, bind).await.map_err(partly)?.len();
        Ok(console::tell(format!("{new} created, {old} already there, {bound} bound"))?)
    }

    /// Compares the plan with the broker, and returns what has to be created.
    async fn check(&self, client: &Client) -> Result<Vec<Spec>> {
        let ends = self.bindings.iter().flat_map(|it| {
            [(Kind::Exchange, it.source.clone()), (it.destination_type, it.destination.clone())]
        });
        let mut unlisted = BTreeSet::from_iter(ends);
        self.entities.iter().for_each(|(id, _)| _ = unlisted.remove(id));
        let unlisted = unlisted.into_iter().map(|(kind, name)| match kind {
            Kind::Queue => Spec::Queue(QueueSpec::named(name).existing()),
            Kind::Exchange => Spec::Exchange(ExchangeSpec::named(name)),
        });
        for_all(client, unlisted, Spec::declare).await?;
        let listed = self.entities.iter().map(|(_, spec)| spec.clone());
        Ok(for_all(client, listed, Spec::if_missing).await?.into_iter().flatten().collect())
    }
}

impl Spec {
    async fn declare(self, client: Client) -> leveret::Result<()> {
        match self {
            Self::Queue(spec) => client.queue(spec).await.map(drop),
            Self::Exchange(spec) => client.exchange(spec).await.map(drop),
        }
    }

    /// Declaring what exists changes nothing, and fails if its settings differ.
    async fn if_missing(self, client: Client) -> leveret::Result<Option<Self>> {
        let existing = match self.clone() {
            Self::Queue(spec) => Self::Queue(spec.existing()),
            Self::Exchange(spec) => Self::Exchange(spec.existing()),
        };
        match existing.declare(client.clone()).await {
            Err(error) if error.is_missing() => Ok(Some(self)),
            Err(error) => Err(error),
            Ok(()) => self.declare(client).await.map(|()| None),
        }
    }
}

async fn bind(binding: BindingEntry, client: Client) -> leveret::Result<()> {
    let BindingEntry { source, destination, routing_key, arguments, .. } = &binding;
    match binding.destination_type {
        Kind::Queue => {
            let queue = client.queue(QueueSpec::named(destination).unchecked()).await?;
            queue.bind_with(source, routing_key, arguments).await
        }
        Kind::Exchange => {
            let exchange = client.exchange(ExchangeSpec::named(destination).unchecked()).await?;
            exchange.bind_with(source, routing_key, arguments).await
        }
    }
}

/// Runs `step` on many items at once, so that a slow link costs few round trips.
async fn for_all<Item, T: Send + 'static, F>(
    client: &Client,
    items: impl IntoIterator<Item = Item>,
    step: fn(Item, Client) -> F,
) -> Result<Vec<T>>
where
    F: Future<Output = leveret::Result<T>> + Send + 'static,
{
    let (mut items, mut running, mut results) = (items.into_iter(), JoinSet::new(), Vec::new());
    loop {
        for item in items.by_ref().take(AT_ONCE - running.len()) {
            running.spawn(step(item, client.clone()));
        }
        let Some(result) = running.join_next().await else { return Ok(results) };
        results.push(result.map_err(|error| error.to_string())??);
    }
}
