//! `--peek`: fetching messages and holding them all, until closing the channel puts them back.
//!
//! A consumer would stall at its prefetch, and would take an auto-delete queue with it.

use std::slice;

use leveret::{Client, ErrorKind, QueueSpec, QueueType, Status};

use super::Args;
use super::output::Output;
use crate::console;
use crate::failure::Result;
use crate::session::Session;

pub async fn run(
    client: &Client,
    queue: &str,
    args: &Args,
    output: &mut Output,
    session: &Session,
) -> Result<()> {
    session.prepare(check_type(client, queue, args)).await?;
    let mut channel = session.prepare(client.channel()).await?;
    let mut seen = 0;
    while args.extent.count != Some(seen) {
        match session.until_stopped(channel.get(queue)).await.ok_or("interrupted")? {
            Ok(None) => break,
            Ok(Some(mut delivery)) => {
                delivery.restore_route();
                let (_, result) = output.write(slice::from_ref(&delivery), session).await;
                delivery.hold();
                result?;
                seen += 1;
            }
            Err(error) if is_outage(&error) && client.status() != Status::Closed => {
                console::say("the messages are back in the queue, so the peek starts again");
                (channel, seen) = (session.prepare(client.channel()).await?, 0);
            }
            Err(error) => return Err(error.into()),
        }
    }
    // Losing the channel puts them back just as well.
    session.until_stopped(channel.close()).await;
    Ok(())
}

async fn check_type(client: &Client, queue: &str, args: &Args) -> Result<()> {
    match client.queue(QueueSpec::named(queue).existing()).await?.detect_type().await? {
        QueueType::Classic => Ok(()),
        QueueType::Stream => {
            Err(format!("{queue} is a stream, which has no messages that wait").into())
        }
        _ if args.count_as_delivery => Ok(()),
        other => Err(format!(
            "{queue} {} a quorum queue: it counts a peek as a delivery, and drops a message that \
             is over its delivery limit; pass --count-as-delivery to peek all the same",
            if other == QueueType::Quorum { "is" } else { "may be" }
        )
        .into()),
    }
}

fn is_outage(error: &leveret::Error) -> bool {
    !error.is_timeout() && (error.is_retryable() || error.kind() == ErrorKind::Closed)
}
