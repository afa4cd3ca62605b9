//! `leveret move`.

mod destination;

use leveret::{Client, Endpoint, Queue, QueueSpec, QueueType, ReplyCode};

use crate::console;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::flags::{self, NewQueueFlags};
use crate::progress::Progress;
use crate::transfer::{Nowhere, Range, Run, Selection};
use destination::Destination;

const EXAMPLES: &str = "\
Examples:
  leveret move --from 'amqp://old?queue=orders' --to 'amqp://new?queue=orders' --drain
  leveret move --from 'amqp://localhost?queue=parked' --to 'amqp://localhost?exchange=events' -n 10
  leveret move --from 'amqp://localhost?queue=log' --to 'amqp://localhost?queue=replay' \\
      --offset 1h --drain --queue-type quorum";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The source, as a URL with endpoint keys
    #[arg(long, value_name = "URL")]
    from: String,
    /// The destination; with only an exchange, each message keeps its routing key
    #[arg(long, value_name = "URL")]
    to: String,
    // Takes the flag that all other commands have out of the help.
    #[arg(long, hide = true)]
    url: Option<String>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    range: Range,
    #[command(flatten)]
    new_queue: NewQueueFlags,
}

pub async fn run(args: &Args, context: &Context) -> Result<()> {
    if context.flags.url.is_some() || args.url.is_some() {
        return Err(Failure::usage("move takes --from and --to, and no --url"));
    }
    let (mut from, mut to) = (endpoint("--from", &args.from)?, endpoint("--to", &args.to)?);
    args.new_queue.apply(&mut to);
    to.check()?;
    // A mistyped name must not pass for an empty queue.
    from.no_declare_queue |=
        args.range.drain || args.range.offset.is_some() || args.selection.is_scan();
    let (origin, target) =
        tokio::try_join!(context.connect(from.builder()), context.connect(to.builder()))?;
    let result = relay(args, (&from, &origin), (&to, &target), context).await;
    let (origin, target) = tokio::join!(origin.close(), target.close());
    result.and(origin.and(target).map_err(Into::into))
}

async fn relay(
    Args { selection, range, .. }: &Args,
    (from, origin): (&Endpoint, &Client),
    (to, target): (&Endpoint, &Client),
    context: &Context,
) -> Result<()> {
    let has_end = range.drain || selection.is_scan();
    let open = async {
        let source = from.queue_on(origin).await?;
        let is_named_twice = from.queue == to.queue;
        let may_lead_back = !from.subscribe_mode
            && (is_named_twice || to.exchange.is_some())
            && share_queues(origin, target).await;
        if may_lead_back && is_named_twice && !has_end && selection.count.is_none() {
            return Err(Failure::usage(
                "--from and --to are the same queue; add --drain or --count",
            ));
        }
        Ok((source, may_lead_back))
    };
    let (source, may_lead_back) = context.interruptible(open).await?;
    let mut transfer = range.apply(selection.transfer(source.clone(), from));
    if range.drain && may_lead_back {
        transfer = transfer.drain_backlog();
    }
    let run = Run { selection, has_end, progress: Progress::start("moved", false) };
    if selection.dry_run {
        return run.complete_and_tell(transfer, &mut Nowhere, context).await;
    }
    // The transfer needs the type too, and asking now saves it a round trip.
    let open = async {
        tokio::join!(open_destination(to.clone(), target, &source), source.detect_type()).0
    };
    let mut destination = context.interruptible(open).await?;
    run.complete_and_tell(transfer, &mut destination, context).await
}

fn endpoint(flag: &str, url: &str) -> Result<Endpoint> {
    let mistake = |error, hint| Failure::usage(format!("{flag}: {error}{hint}"));
    let endpoint: Endpoint = url.parse().map_err(|error| mistake(error, ""))?;
    endpoint.check().map_err(|error| mistake(error, "; the URL takes ?queue=Q or ?exchange=X"))?;
    Ok(endpoint)
}

async fn share_queues(origin: &Client, target: &Client) -> bool {
    let (here, there) = (origin.broker(), target.broker());
    // One broker has many addresses, but only it knows of a private queue.
    let sees_marker = async {
        let Ok(marker) = origin.queue(QueueSpec::private()).await else { return false };
        let seen = target.queue(QueueSpec::named(marker.name()).existing()).await;
        seen.is_err_and(|error| error.code() == Some(ReplyCode::RESOURCE_LOCKED))
    };
    here.vhost == there.vhost && (here.address == there.address || sees_marker.await)
}

/// A new queue gets the source's type, so that a move does not make messages less safe.
async fn open_destination(
    mut to: Endpoint,
    target: &Client,
    source: &Queue,
) -> Result<Destination> {
    let name = to.queue.clone().filter(|_| !to.subscribe_mode && !to.no_declare_queue);
    let mut created = None;
    if let Some(name) = name
        && let Err(error) = target.queue(QueueSpec::named(&name).existing()).await
        && error.is_missing()
    {
        if to.queue_type.is_none() && to.queue_arguments.get("x-queue-type").is_none() {
            to.queue_type =
                Some(source.detect_type().await?).filter(|it| *it != QueueType::Unknown);
        }
        let kind = to.queue_type.and_then(flags::type_name).map(|it| format!("{it} "));
        created = Some(format!("created the {}queue {name}", kind.unwrap_or_default()));
    }
    let publisher = to.publisher_on(target).await?;
    created.map_or(Ok(()), console::tell)?;
    Ok(Destination::new(to, publisher))
}
