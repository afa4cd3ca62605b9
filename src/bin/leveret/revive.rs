//! `leveret revive`.

use leveret::transfer::Revival;
use leveret::{Client, QueueSpec};

use crate::context::Context;
use crate::failure::Result;
use crate::flags::QueueFlags;
use crate::progress::Progress;
use crate::transfer::{Run, Selection};

const EXAMPLES: &str = "\
Examples:
  leveret revive --queue images.dead
  leveret revive --queue images.dead --where error=timeout --dry-run
  leveret revive --queue parked --to images --count 10";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Send them to this queue, wherever they died
    #[arg(long, value_name = "QUEUE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    to: Option<String>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    endpoint: QueueFlags,
}

pub async fn run(args: &Args, context: &Context) -> Result<()> {
    let (name, mut endpoint) = args.endpoint.resolve_named(context)?;
    endpoint.subscribe_mode = false;
    let revive = async |client: &Client| {
        let queue = context.interruptible(client.queue(QueueSpec::named(&name).existing())).await?;
        let mut revival = Revival::new(client, &name);
        if let Some(destination) = &args.to {
            revival = revival.to(destination);
        }
        let progress = Progress::start("sent back", false);
        let transfer = args.selection.transfer(queue, &endpoint).drain();
        let run = Run { selection: &args.selection, has_end: true, progress };
        run.complete_and_tell(transfer, &mut revival, context).await
    };
    context.connected(endpoint.builder(), revive).await
}
