//! `leveret consume`.

mod output;
mod peek;
mod sink;

use leveret::Client;

use crate::endpoint::EndpointFlags;
use crate::failure::Result;
use crate::intake::{Extent, Intake, Source};
use crate::session::Session;
use output::{Format, Output};

const EXAMPLES: &str = "\
Examples:
  leveret consume --queue logs | grep error
  leveret consume --exchange logs --routing-key 'app.*'
  leveret consume --queue orders --peek --count 10
  leveret consume --queue orders --format envelope --drain >> backup.jsonl";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// How to write a message
    #[arg(long, short, value_enum, default_value_t = Format::Lines)]
    format: Format,
    #[command(flatten)]
    extent: Extent,
    /// Write the messages that are waiting, and leave them in place
    #[arg(long)]
    peek: bool,
    /// Peek at a quorum queue, though that counts toward its delivery limit
    #[arg(long, requires = "peek")]
    count_as_delivery: bool,
    #[command(flatten)]
    endpoint: EndpointFlags,
}

pub async fn run(args: &Args, session: &Session) -> Result<()> {
    let mut endpoint = args.endpoint.resolve(session)?;
    endpoint.subscribe_mode |= endpoint.exchange.is_some() && endpoint.queue.is_none();
    endpoint.check()?;
    let consume = async |client: &Client| {
        let mut output = Output::open(args.format)?;
        // A subscriber gets copies, so it leaves everything in place anyway.
        if let Some(queue) =
            endpoint.queue.as_ref().filter(|_| args.peek && !endpoint.subscribe_mode)
        {
            return peek::run(client, queue, args, &mut output, session).await;
        }
        let start = async { Source::open(client, &endpoint, args.extent).await?.start().await };
        let mut intake = session.prepare(start).await?;
        let result = pump(&mut intake, &mut output, args.extent, session).await;
        result.and(intake.finish().await)
    };
    session.connected(endpoint.builder(), consume).await
}

async fn pump(
    intake: &mut Intake,
    output: &mut Output,
    extent: Extent,
    session: &Session,
) -> Result<()> {
    let mut batch = Vec::new();
    while let Some(has_more) = session.until_stopped(intake.next(&mut batch)).await {
        if !has_more? {
            return Ok(());
        }
        let (written, result) = output.write(&batch, session).await;
        batch.drain(..written).for_each(|delivery| intake.ack(delivery));
        batch.drain(..).for_each(|delivery| intake.leave(delivery));
        result?;
    }
    extent.interrupted(output.total())
}
