//! Where a stream ended at some moment. AMQP cannot ask for that.
//!
//! On a busy stream, the next message to be published marks it. On a quiet one, the reader has
//! reached it when the broker has all its acks and still sends nothing.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::time::timeout;

use crate::{ConsumeOptions, Consumer, Delivery, Queue, Result, StreamOffset};

/// How long a reader waits for more, before and after it makes sure that the broker has its acks.
pub const QUIET: Duration = Duration::from_millis(250);

pub struct StreamEnd {
    watcher: Consumer,
    first_later: Option<u64>,
}

impl StreamEnd {
    pub async fn now(stream: &Queue) -> Result<Self> {
        let options = ConsumeOptions::new().prefetch(1).offset(StreamOffset::Next);
        Ok(Self { watcher: stream.consume_with(options).await?, first_later: None })
    }

    /// Removes the messages from `batch` that came later, and says whether there were any.
    pub fn cut(&mut self, batch: &mut Vec<Delivery>) -> Result<bool> {
        let mut context = Context::from_waker(Waker::noop());
        if self.first_later.is_none()
            && let Poll::Ready(next) = pin!(self.watcher.recv()).poll(&mut context)
            && let Some(next) = next?
        {
            self.first_later = next.stream_offset();
            next.hold();
        }
        let Some(first_later) = self.first_later else { return Ok(false) };
        let earlier = batch.partition_point(|it| it.stream_offset() < Some(first_later));
        Ok(batch.drain(earlier..).map(Delivery::hold).count() > 0)
    }
}

/// The next message of a reader that has acked all others, or `None` at the stream's end.
pub async fn next_if_any(reader: &mut Consumer) -> Result<Option<Delivery>> {
    loop {
        let interruptions = reader.interruptions();
        // The broker reads a stream in the channel's own process, so this answer follows whatever
        // the acks made room for.
        let flushed = reader.flush().await;
        match timeout(QUIET, reader.recv()).await {
            Ok(next) => return next,
            Err(_) if reader.interruptions() != interruptions => {}
            Err(_) => return flushed.map(|()| None),
        }
    }
}
