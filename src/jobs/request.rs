//! Request and reply, over RabbitMQ's direct reply-to.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Mutex as AsyncMutex, oneshot};
use tokio::task::AbortHandle;
use tokio::time::Instant;

use crate::{
    Channel, Client, ConsumeOptions, Consumer, Delivery, Error, ErrorKind, Exchange, Message,
    Queue, Result, Status,
};

const REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// Requests up to this size share a channel.
const SMALL_BODY: usize = 64 << 10;

/// A channel can go on nacking for a queue that is well again, so one that nacks at this age is
/// replaced. A full queue then costs only one channel in this time.
const YOUNGEST_REPLACED: Duration = Duration::from_secs(1);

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
        result.map_err(|error| error.attach(message))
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
            return Err(Error::invalid("the request has no reply_to").attach(message));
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

/// What the broker may refuse a request for. It then closes the channel, and with it the reply
/// address, so only requests that would all be refused share one.
#[derive(PartialEq, Eq, Hash)]
struct Risk {
    exchange: String,
    user_id: Option<Vec<u8>>,
    /// Rounded up to a power of two, as the broker's usual limits are.
    body_size: usize,
}

impl Risk {
    fn of(exchange: &Exchange, request: &Message) -> Self {
        Self {
            exchange: exchange.name().into(),
            user_id: request.properties().user_id().map(|user| user.as_bytes().into()),
            body_size: request.body().len().next_power_of_two().max(SMALL_BODY),
        }
    }
}

#[derive(Default)]
struct Lines(AsyncMutex<HashMap<Risk, Arc<Line>>>);

impl Lines {
    async fn sharing(&self, risk: Risk, client: &Client) -> Result<Arc<Line>> {
        let mut lines = self.0.lock().await;
        if let Some(line) = lines.get(&risk).filter(|line| line.is_open()) {
            return Ok(line.clone());
        }
        lines.retain(|_, line| line.is_open());
        let idle = lines.extract_if(|_, line| Arc::strong_count(line) == 1).next();
        let line = match idle {
            Some((_, line)) => line,
            None => Arc::new(Line::open(client).await?),
        };
        lines.insert(risk, line.clone());
        Ok(line)
    }
}

/// A channel for requests. Its reply address ends with it.
struct Line {
    channel: Channel,
    calls: Arc<Calls>,
    listener: AbortHandle,
    opened: Instant,
    /// It takes no new calls, and lasts until those under way have ended.
    is_retired: AtomicBool,
}

impl Line {
    async fn open(client: &Client) -> Result<Self> {
        let channel = client.channel().await?;
        let replies = channel.consume(REPLY_TO, ConsumeOptions::new().no_ack()).await?;
        let calls = Arc::<Calls>::default();
        let listener = tokio::spawn(calls.clone().listen(replies)).abort_handle();
        Ok(Self { channel, calls, listener, opened: Instant::now(), is_retired: false.into() })
    }

    fn is_open(&self) -> bool {
        !self.is_retired.load(Relaxed)
            && !self.listener.is_finished()
            && self.calls.lock().loss.is_none()
    }

    async fn call(&self, exchange: &str, routing_key: &[u8], message: Message) -> Result<Delivery> {
        let (call, reply) = self.calls.begin();
        let message = message.reply_to(REPLY_TO).correlation_id(call.id.to_string());
        self.channel.publish(exchange, routing_key, message).await.inspect_err(|error| {
            let is_spoilt = match error.kind() {
                ErrorKind::Invalid | ErrorKind::Unroutable => false,
                ErrorKind::Nacked => self.opened.elapsed() >= YOUNGEST_REPLACED,
                _ => true,
            };
            self.is_retired.fetch_or(is_spoilt, Relaxed);
        })?;
        reply.await.map_err(|_| {
            let lost =
                Error::new(ErrorKind::Unknown, "the request was sent, but no reply can come");
            self.calls.lock().loss.iter().cloned().fold(lost, Error::because)
        })
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

#[derive(Default)]
struct Calls(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    callers: HashMap<u64, oneshot::Sender<Delivery>>,
    issued: u64,
    loss: Option<Error>,
}

impl Calls {
    fn begin(&self) -> (Call<'_>, oneshot::Receiver<Delivery>) {
        let (caller, reply) = oneshot::channel();
        let mut waiting = self.lock();
        waiting.issued += 1;
        let id = waiting.issued;
        if waiting.loss.is_none() {
            waiting.callers.insert(id, caller);
        }
        (Call { calls: self, id }, reply)
    }

    async fn listen(self: Arc<Self>, mut replies: Consumer) {
        let loss = loop {
            match replies.recv().await {
                Ok(Some(reply)) => _ = self.answer(reply),
                Ok(None) => break Error::client_closed(),
                Err(error) => break error,
            }
        };
        let mut waiting = self.lock();
        waiting.loss = Some(loss);
        waiting.callers.clear();
    }

    /// `None` if nobody is waiting for this reply.
    fn answer(&self, reply: Delivery) -> Option<()> {
        let id = reply.properties().correlation_id()?.to_str().ok()?.parse().ok()?;
        let caller = self.lock().callers.remove(&id)?;
        caller.send(reply).ok()
    }

    fn lock(&self) -> MutexGuard<'_, Waiting> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A place among the waiting callers, given up when dropped.
struct Call<'a> {
    calls: &'a Calls,
    id: u64,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.calls.lock().callers.remove(&self.id);
    }
}
