//! How many messages a queue has, on evidence.

use std::time::Duration;

use leveret::{Queue, QueueInfo, QueueType, ReplyCode};
use tokio::time::timeout;

use crate::failure::Result;

/// A healthy quorum queue answers well within this.
const PATIENCE: Duration = Duration::from_secs(3);

pub enum Depth {
    Known(QueueInfo),
    /// The broker will not say, or says a 0 that cannot be confirmed. This holds the reason.
    Doubtful(String),
    /// The queue gives no answer. This holds what is known of that.
    Unavailable(String),
}

/// A quorum queue that is slow or has no leader reports no messages and no consumers. Only a
/// `basic.get` that comes back empty confirms that.
pub async fn of(queue: &Queue, kind: QueueType) -> Result<Depth> {
    let info = match queue.info().await {
        Err(error) if error.code() == Some(ReplyCode::ACCESS_REFUSED) => {
            return Ok(Depth::Doubtful(error.to_string()));
        }
        info => info?,
    };
    if matches!(kind, QueueType::Classic | QueueType::Stream)
        || info.messages > 0
        || info.consumers > 0
    {
        return Ok(Depth::Known(info));
    }
    let channel = queue.client().channel().await?;
    Ok(match timeout(PATIENCE, channel.get(&info.name)).await {
        Ok(Ok(None)) => Depth::Known(info),
        Ok(Ok(Some(message))) => {
            message.hold();
            let mut info = queue.info().await?;
            info.messages += 1;
            Depth::Known(info)
        }
        Ok(Err(error)) if error.code().is_some_and(|code| matches!(code.0, 403 | 405)) => {
            Depth::Doubtful(format!(
                "the broker says 0, as it does for a queue with no leader; {error}"
            ))
        }
        Ok(Err(error)) => Depth::Unavailable(format!("the queue does not answer: {error}")),
        Err(_) => Depth::Unavailable("the queue does not answer".into()),
    })
}
