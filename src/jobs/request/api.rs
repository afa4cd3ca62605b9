//! Sending a request, and answering one.

use std::time::Duration;

use super::channels::ReplyChannels;
use crate::{Client, Delivery, Error, ErrorKind, Exchange, Message, Queue, Result, Status};

/// The broker takes no longer expiration.
const TEN_YEARS: Duration = Duration::from_secs(3650 * 24 * 60 * 60);

impl Queue {
    /// Publishes a request, and waits up to `timeout` for the [reply](Client::reply), which needs no
    /// ack. Any number of calls can be under way at once. The message's `reply_to` and
    /// `correlation_id` are replaced. It is never sent twice, and expires with its `timeout` unless it
    /// has an expiration of its own.
    ///
    /// # Errors
    ///
    /// [`Unroutable`](ErrorKind::Unroutable), at once, if the queue is missing, and the other errors
    /// of [`publish`](Self::publish). [`Timeout`](ErrorKind::Timeout) if no reply came in time, and
    /// [`Unknown`](ErrorKind::Unknown) if the connection was lost first. After these two, the
    /// request may have been served.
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
        let request = match message.properties().expiration() {
            Some(_) => message.clone(),
            None => message.clone().expires_in(timeout.min(TEN_YEARS)),
        };
        let routing_key = routing_key.as_ref();
        let channel = client.extension::<ReplyChannels>().choose(self, routing_key, &request);
        let call = channel.call(client, self.name(), routing_key, request);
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
    /// request still has to be settled. If the requester has left, the reply is dropped, and that
    /// is no error.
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
        #[cfg(feature = "otel")]
        let message = request.pass_trace_to(message);
        self.default_exchange().allow_unroutable().publish(address, message).await
    }
}
