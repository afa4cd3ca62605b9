//! `leveret revive`.

use leveret::Client;

use crate::console;
use crate::endpoint::EndpointFlags;
use crate::failure::{Failure, Result};
use crate::session::Session;

const EXAMPLES: &str = "\
Examples:
  leveret revive --queue images.dead";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    endpoint: EndpointFlags,
}

pub async fn run(args: &Args, session: &Session) -> Result<()> {
    let endpoint = args.endpoint.resolve(session)?;
    let queue = endpoint.queue.as_ref();
    let queue = queue.ok_or_else(|| Failure::usage("name the dead-letter queue with --queue"))?;
    let revive = async |client: &Client| {
        let revived = session.prepare(client.revive(queue)).await?;
        console::print(format!("{revived} sent back\n").as_bytes())
    };
    session.connected(endpoint.builder(), revive).await
}
