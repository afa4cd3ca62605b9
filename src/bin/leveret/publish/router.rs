//! Where each message goes, when an item's own fields may name the place.

use std::collections::HashMap;
use std::time::Duration;

use leveret::endpoint::Publisher;
use leveret::{Client, Confirm, Endpoint, ExchangeSpec, Message, QueueSpec};

use super::args::{Args, InputFormat};
use super::template::Template;
use crate::failure::{Failure, Result};
use crate::properties;

/// Forgetting a destination costs only its declaration, so all go when there are this many.
const MAX_OPEN: usize = 1024;

/// A queue, an exchange, and the key that binds them.
type Names = [Option<String>; 3];

pub struct Router<'a> {
    args: &'a Args,
    endpoint: &'a Endpoint,
    queue: Option<Template>,
    exchange: Option<Template>,
    key: Option<Template>,
    /// The publisher of every item, unless their fields name the queue, exchange or binding.
    fixed: Option<Publisher>,
    open: HashMap<Names, Publisher>,
}

impl<'a> Router<'a> {
    pub fn new(args: &'a Args, endpoint: &'a Endpoint) -> Result<Self> {
        let declares_queue =
            endpoint.queue.is_some() && !endpoint.no_declare_queue && !endpoint.subscribe_mode;
        let has_settings = args.declaration.durable.is_some() || args.declaration.auto_delete;
        if has_settings && !declares_queue && endpoint.exchange_type.is_none() {
            return Err(Failure::usage(
                "--durable and --auto-delete need a queue to create, or a --type",
            ));
        }
        if args.declaration.alternate_exchange.is_some() && endpoint.exchange_type.is_none() {
            return Err(Failure::usage("--alternate-exchange needs --exchange and --type"));
        }
        if args.delay > Some(leveret::jobs::MAX_DELAY) {
            return Err(Failure::usage("--delay can be at most 30 days"));
        }
        let [queue, exchange, key] = [&endpoint.queue, &endpoint.exchange, &endpoint.routing_key]
            .map(|name| name.as_ref().map(|name| Template::parse(name, args.format)).transpose());
        let (queue, exchange, key) = (queue?, exchange?, key?);
        Ok(Self { args, endpoint, queue, exchange, key, fixed: None, open: HashMap::new() })
    }

    /// Declares what does not depend on the items.
    pub async fn prepare(&mut self, client: &Client) -> Result<()> {
        if self.declared().into_iter().flatten().all(|name| name.constant().is_some()) {
            self.fixed = Some(self.declare(client, self.endpoint).await?);
        }
        Ok(())
    }

    /// `old_key` is used when neither a routing key nor a queue was named.
    pub async fn submit(
        &mut self,
        client: &Client,
        item: &[u8],
        message: Message,
        old_key: Option<&[u8]>,
    ) -> Result<Confirm> {
        let opened;
        let publisher = match &self.fixed {
            Some(publisher) => publisher,
            None => {
                opened = Box::pin(self.open(client, item)).await?;
                &opened
            }
        };
        let rendered = self.key.as_ref().map(|key| key.render(item)).transpose()?;
        let named = rendered.as_deref().or(publisher.routing_key());
        let key = named.map(str::as_bytes).or(old_key).unwrap_or_default();
        let message = match self.args.format {
            InputFormat::Envelope => properties::bound_for(self.endpoint, message),
            _ => message,
        };
        Ok(match self.args.delay {
            None | Some(Duration::ZERO) => publisher.submit_to(key, message).await,
            Some(delay) => Box::pin(publisher.submit_after(delay, key, message)).await,
        }?)
    }

    async fn open(&mut self, client: &Client, item: &[u8]) -> Result<Publisher> {
        let [queue, exchange, key] =
            self.declared().map(|name| name.map(|it| it.render(item).map(Into::into)).transpose());
        let names: Names = [queue?, exchange?, key?];
        if let Some(publisher) = self.open.get(&names) {
            return Ok(publisher.clone());
        }
        if names[..2].iter().flatten().any(String::is_empty) {
            return Err("the name of its queue or exchange is empty".into());
        }
        let mut endpoint = self.endpoint.clone();
        [endpoint.queue, endpoint.exchange, endpoint.routing_key] = names.clone();
        let publisher = self.declare(client, &endpoint).await?;
        if self.open.len() == MAX_OPEN {
            self.open.clear();
        }
        self.open.insert(names, publisher.clone());
        Ok(publisher)
    }

    /// The templates of the [`Names`].
    fn declared(&self) -> [Option<&Template>; 3] {
        [self.queue.as_ref(), self.exchange.as_ref(), self.queue.as_ref().and(self.key.as_ref())]
    }

    async fn declare(&self, client: &Client, endpoint: &Endpoint) -> Result<Publisher> {
        let flags = &self.args.declaration;
        let exchange = |mut spec: ExchangeSpec| {
            if flags.check_only || endpoint.exchange_type.is_none() {
                return spec.existing();
            }
            if let Some(alternate) = &flags.alternate_exchange {
                spec = spec.alternate(alternate);
            }
            spec = spec.durable(flags.durable.unwrap_or(true));
            if flags.auto_delete { spec.auto_delete() } else { spec }
        };
        let queue = |mut spec: QueueSpec| {
            if flags.check_only {
                return spec.existing();
            }
            spec = spec.durable(flags.durable.unwrap_or(true));
            if flags.auto_delete { spec.auto_delete() } else { spec }
        };
        Ok(endpoint.publisher_with(client, exchange, queue).await?)
    }
}
