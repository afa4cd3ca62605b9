//! `leveret move`.

use std::sync::Arc;

use leveret::endpoint::Publisher;
use leveret::{Client, Delivery, Endpoint, QueueSpec, ReplyCode};

use crate::failure::{Failure, Result};
use crate::intake::{Extent, Intake, Source};
use crate::progress::Progress;
use crate::properties;
use crate::session::Session;
use crate::window::Window;

const EXAMPLES: &str = "\
Examples:
  leveret move --from 'amqp://old?queue=orders' --to 'amqp://new?queue=orders' --drain
  leveret move --from 'amqp://localhost?queue=parked' --to 'amqp://localhost?exchange=events' -n 10";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The source, as a URL with endpoint keys
    #[arg(long, value_name = "URL")]
    from: String,
    /// The destination; with only an exchange, each message keeps its routing key
    #[arg(long, value_name = "URL")]
    to: String,
    #[command(flatten)]
    extent: Extent,
}

pub async fn run(args: &Args, session: &Session) -> Result<()> {
    if session.flags.url.is_some() {
        return Err(Failure::usage("move takes --from and --to, and no --url"));
    }
    let (from, to) = (endpoint("--from", &args.from)?, endpoint("--to", &args.to)?);
    let relay = async |origin: &Client, target: &Client| {
        let start = async {
            let source = Source::open(origin, &from, args.extent).await?;
            // With a count, this is a way to send the first messages to the back.
            if args.extent.count.is_none() && is_same_queue((&from, origin), (&to, target)).await {
                return Err(Failure::usage("--from and --to are the same queue"));
            }
            Ok((to.publisher_on(target).await?, source.start().await?))
        };
        let (publisher, intake) = session.prepare(start).await?;
        let moved = Progress::start("moved", false);
        Relay { intake, to: to.clone(), publisher, window: Window::new(), moved, failure: None }
            .run(args.extent, session)
            .await
    };
    let with_origin = async |origin: &Client| {
        session.connected(to.builder(), async |target| relay(origin, target).await).await
    };
    session.connected(from.builder(), with_origin).await
}

fn endpoint(flag: &str, url: &str) -> Result<Endpoint> {
    let mistake = |error, hint| Failure::usage(format!("{flag}: {error}{hint}"));
    let endpoint: Endpoint = url.parse().map_err(|error| mistake(error, ""))?;
    endpoint.check().map_err(|error| mistake(error, "; the URL takes ?queue=Q or ?exchange=X"))?;
    Ok(endpoint)
}

async fn is_same_queue(
    (from, origin): (&Endpoint, &Client),
    (to, target): (&Endpoint, &Client),
) -> bool {
    let (here, there) = (origin.broker(), target.broker());
    if from.subscribe_mode || from.queue != to.queue || here.vhost != there.vhost {
        return false;
    }
    // One broker has many addresses, but only it knows of a private queue.
    let shares_queues = async {
        let Ok(marker) = origin.queue(QueueSpec::private()).await else { return false };
        let seen = target.queue(QueueSpec::named(marker.name()).existing()).await;
        seen.is_err_and(|error| error.code() == Some(ReplyCode::RESOURCE_LOCKED))
    };
    here.address == there.address || shares_queues.await
}

struct Relay {
    intake: Intake,
    to: Endpoint,
    publisher: Publisher,
    window: Window<Delivery>,
    moved: Arc<Progress>,
    failure: Option<Failure>,
}

impl Relay {
    async fn run(mut self, extent: Extent, session: &Session) -> Result<()> {
        let all = async {
            let result = self.pump().await;
            self.drain().await;
            result
        };
        let mut result = session.until_stopped(all).await;
        if result.is_none() {
            // Closing puts a deadline on the confirms.
            let target = self.publisher.client().clone();
            _ = tokio::join!(target.close(), self.drain());
        }
        let moved = self.moved.count();
        if let Some(cause) = self.failure {
            result =
                Some(Err(format!("{cause}; {moved} moved, and the rest is still queued").into()));
        }
        result.unwrap_or_else(|| extent.interrupted(moved)).and(self.intake.finish().await)
    }

    async fn pump(&mut self) -> Result<()> {
        let mut batch = Vec::new();
        while self.failure.is_none() {
            tokio::select! {
                biased;
                Some((delivery, result)) = self.window.oldest() => self.settle(delivery, result),
                has_more = self.intake.next(&mut batch) => match has_more? {
                    true => self.send_all(&mut batch).await,
                    false => break,
                },
            }
        }
        Ok(())
    }

    async fn send_all(&mut self, batch: &mut Vec<Delivery>) {
        for delivery in batch.drain(..) {
            let key = self.publisher.routing_key().map(str::as_bytes);
            let key = key.unwrap_or(delivery.routing_key().as_bytes());
            let message = properties::bound_for(&self.to, delivery.to_message());
            let submitted = self.publisher.submit_to(key, message).await;
            self.window.push(delivery, submitted.map_err(Into::into));
        }
    }

    async fn drain(&mut self) {
        while let Some((delivery, result)) = self.window.oldest().await {
            self.settle(delivery, result);
        }
    }

    fn settle(&mut self, delivery: Delivery, result: Result<()>) {
        match result {
            Ok(()) => {
                self.intake.ack(delivery);
                self.moved.advance(1);
            }
            Err(cause) => {
                self.intake.leave(delivery);
                self.failure.get_or_insert(cause);
            }
        }
    }
}
