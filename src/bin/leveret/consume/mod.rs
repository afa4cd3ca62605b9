//! `leveret consume`.

mod format;
mod output;
mod pipe;
mod pretty;
mod writer;

use leveret::{Client, Queue, QueueType};

use crate::console;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::flags::ConsumerFlags;
use crate::progress::Progress;
use crate::transfer::{Nowhere, Range, Run, Selection};
use format::OutputFormat;
use output::Output;

const EXAMPLES: &str = "\
Examples:
  leveret consume --queue logs | grep error
  leveret consume --exchange logs --routing-key 'app.*' --routing-key 'db.*'
  leveret consume --queue orders.dead --peek --count 10 --format pretty
  leveret consume --queue orders --format envelope --drain >> backup.jsonl
  leveret consume --queue events --offset 15m --drain";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// How to write a message
    #[arg(long, short, value_enum, default_value_t = OutputFormat::Lines)]
    format: OutputFormat,
    /// Write the messages that are waiting, and leave them in place
    #[arg(long, conflicts_with = "offset")]
    peek: bool,
    /// Peek at a quorum queue, though that counts toward its delivery limit
    #[arg(long, requires = "peek")]
    count_as_delivery: bool,
    /// Fill a pipe ahead of its reader; this is faster, and loses what the reader leaves unread
    #[arg(long, conflicts_with = "peek")]
    bulk: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    range: Range,
    #[command(flatten)]
    endpoint: ConsumerFlags,
}

pub async fn run(args: &Args, context: &Context) -> Result<()> {
    let Args { selection, range, .. } = args;
    let mut endpoint = args.endpoint.resolve(context)?;
    endpoint.subscribe_mode |= endpoint.queue.is_none();
    let has_end = range.drain || !endpoint.subscribe_mode && (args.peek || selection.is_scan());
    if endpoint.subscribe_mode && (selection.dry_run || range.offset.is_some()) {
        return Err(Failure::usage("--dry-run and --offset need a --queue"));
    }
    // A mistyped name must not pass for an empty queue.
    let must_exist = has_end || range.offset.is_some();
    if must_exist && args.endpoint.describes_queue() {
        return Err(Failure::usage(
            "this reads a queue that exists, so it takes no type or argument",
        ));
    }
    endpoint.no_declare_queue |= must_exist;
    // What a peek writes stays queued, and what a subscriber gets is only a copy.
    let removes = !(args.peek || selection.dry_run || endpoint.subscribe_mode);
    if removes && output::was_closed()? {
        return Err(Failure::usage("standard output is closed; to discard, add > /dev/null"));
    }
    let fills_pipe = args.bulk || !removes;
    let mut output = Output::open(args.format, fills_pipe, context.signals.clone())?;
    let consume = async |client: &Client| {
        let queue = context.interruptible(args.endpoint.open(&endpoint, client)).await?;
        let transfer = range.apply(selection.transfer(queue.clone(), &endpoint));
        let progress = Progress::start("written", output.is_terminal());
        let run = Run { selection, has_end, progress };
        if selection.dry_run {
            return run.complete_and_tell(transfer, &mut Nowhere, context).await;
        }
        if args.peek && !endpoint.subscribe_mode {
            context.interruptible(check_peek(&queue, args)).await?;
        }
        let transfer = if args.peek { transfer.peek() } else { transfer };
        let done = run.complete(transfer, &mut output, context).await?;
        if !selection.conditions.is_empty() || !has_end && selection.count.is_none() {
            console::say(done);
        }
        Ok(())
    };
    context.connected(endpoint.builder(), consume).await
}

async fn check_peek(queue: &Queue, args: &Args) -> Result<()> {
    let name = queue.name();
    match queue.detect_type().await? {
        QueueType::Classic => Ok(()),
        QueueType::Stream => {
            Err(format!("{name} is a stream, which keeps what is read; use --offset and --drain")
                .into())
        }
        _ if args.count_as_delivery => Ok(()),
        other => Err(format!(
            "{name} {} a quorum queue: it counts a peek as a delivery, so a third peek sends a \
             message to the back; pass --count-as-delivery to peek all the same",
            if other == QueueType::Quorum { "is" } else { "may be" }
        )
        .into()),
    }
}
