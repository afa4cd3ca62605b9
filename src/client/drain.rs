//! Finding out that a consumer's queue is empty.
//!
//! A quorum queue that has no leader, or is slow to answer, reports no messages and no consumers.
//! So a depth of zero counts only if our own consumer is counted with it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::channel_handle::ChannelHandle;
use super::consume_options::NEVER_EMPTIES;
use super::declared::Declared;
use crate::error::{Error, ErrorKind, Result};
use crate::io::now;
use crate::proto::{Flush, QueueType, Session};

/// How long the consumer goes without a delivery before it asks for the queue's depth.
const LULL: Duration = Duration::from_millis(50);

/// Cancels the consumer once its queue is empty and nothing is on its way.
pub async fn cancel_when_empty(queue: Arc<Declared>, channel: Arc<ChannelHandle>) -> Result<()> {
    let patience = queue.client.links().setup.config.options.request_timeout;
    let mut last_sign = now();
    loop {
        sleep(LULL).await;
        match look(&queue, &channel).await {
            Ok(Finding::Drained) => return Ok(()),
            Ok(Finding::NoSign) if now() - last_sign >= patience => {
                let text = format!(
                    "cannot tell whether the queue is empty: for {patience:?} it has not answered"
                );
                return Err(Error::new(ErrorKind::Timeout, text));
            }
            Ok(Finding::NoSign) => continue,
            Ok(Finding::NotYet) => {}
            // An outage ends no consumer, and a close ends it without our help.
            Err(error) if error.is_retryable() => {}
            Err(error) if error.kind() == ErrorKind::Closed => return Ok(()),
            Err(error) => return Err(error),
        }
        last_sign = now();
    }
}

enum Finding {
    Drained,
    NotYet,
    NoSign,
}

async fn look(queue: &Declared, channel: &ChannelHandle) -> Result<Finding> {
    let Some(interruptions) = channel.with(Session::interruptions_if_subscribed) else {
        return Ok(Finding::NotYet);
    };
    let info = queue.info().await?;
    // A stream counts no consumers, and delivers none of the messages that it counts.
    let may_be_stream = info.consumers == 0 && queue.entity.declared_type().is_none();
    if may_be_stream && queue.detect_type().await? == QueueType::Stream {
        return Err(Error::invalid(NEVER_EMPTIES));
    }
    if info.consumers == 0 {
        return Ok(Finding::NoSign);
    } else if info.messages > 0 {
        return Ok(Finding::NotYet);
    }
    channel.flush(Flush::RoundTrip).await?;
    let is_drained =
        channel.with(|it, id| it.cancel_if_drained(id, interruptions, info.consumers, now()));
    Ok(if is_drained { Finding::Drained } else { Finding::NotYet })
}
