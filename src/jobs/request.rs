//! Request and reply, over RabbitMQ's direct reply-to.

use std::time::Duration;

use super::lines::{Lines, REPLY_TO, Risk};
use crate::{Client, Delivery, Error, ErrorKind, Exchange, Message, Queue, Result, Status};

impl Queue {
    /// Publishes a request, and waits up to `timeout` for the [reply](Client::reply), which needs no
    /// ack. Any number of calls can be under way at once. The message's `reply_to` and
    /// `correlation_id` are replaced. It is never sent twice.
    ///
    /// # Errors
    ///
    /// [`Unroutable`](ErrorKind::Unroutable), at once, if the queue is missing, and the other errors
    /// of [`publish`](Self::publish). [`Timeout`](ErrorKind::Timeout) if no reply came in time, and
    /// [`Unknown`](ErrorKind::Unknown) if the connection was lost first. After these two, the
    /// request may have been served, or still be.
    ///
    /// # Cancel safety
    ///
    /// If dropped, the request may be served, and its reply is discarded.
    pub async fn request(
        &self,
        message: impl Into<Message>,
        timeout: Duration,
    ) -> Result<Delivery> {
        self.client().default_exchange().request(self.name(), message, timeout).await
    }
}

impl Exchange {
    /// Publishes a request, and waits for the first reply; see [`Queue::request`]. A request that
    /// reaches no queue fails, even after [`allow_unroutable`](Self::allow_unroutable).
    pub async fn request(
        &self,
        routing_key: impl AsRef<[u8]>,
        message: impl Into<Message>,
        timeout: Duration,
    ) -> Result<Delivery> {
        let (client, message) = (self.client(), message.into());
        let call = async {
            let line =
                client.extension::<Lines>().sharing(Risk::of(self, &message), client).await?;
            line.call(self.name(), routing_key.as_ref(), message.clone()).await
        };
        let result = tokio::time::timeout(timeout, call).await.unwrap_or_else(|_| {
            let error = Error::new(ErrorKind::Timeout, format!("no reply came within {timeout:?}"));
            let is_well = client.status() == Status::Connected;
            Err(if is_well { error } else { error.because(client.timed_out(timeout)) })
        });
        result.map_err(|error| error.with_message(message))
    }
}

impl Client {
    /// Answers `request`: publishes `message` to its `reply_to`, with its `correlation_id`. The
    /// request still has to be settled. With direct reply-to, the broker does not say whether the
    /// requester is still there.
    ///
    /// # Errors
    ///
    /// [`Invalid`](ErrorKind::Invalid) if the request has no `reply_to`. Otherwise errors and cancel
    /// safety are those of [`Queue::publish`].
    pub async fn reply(&self, request: &Delivery, message: impl Into<Message>) -> Result<()> {
        let (properties, mut message) = (request.properties(), message.into());
        let Some(address) = properties.reply_to() else {
            return Err(Error::invalid("the request has no reply_to").with_message(message));
        };
        if let Some(id) = properties.correlation_id() {
            message = message.correlation_id(id);
        }
        let mut exchange = self.default_exchange();
        // Up to 4.1, the broker returns a mandatory direct reply even if it has delivered it.
        if address.as_bytes().starts_with(REPLY_TO.as_bytes()) {
            exchange = exchange.allow_unroutable();
        }
        exchange.publish(address, message).await
    }
}
