//! The channels that carry requests, and bring each reply to its caller.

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
    Result,
};

pub const REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// Requests up to this size share a channel.
const SMALL_BODY: usize = 64 << 10;

/// A channel can go on nacking for a queue that is well again, so one that nacks at this age is
/// replaced. A full queue then costs only one channel in this time.
const YOUNGEST_REPLACED: Duration = Duration::from_secs(1);

/// What the broker may refuse a request for. It then closes the channel, and with it the reply
/// address, so only requests that would all be refused share one.
#[derive(PartialEq, Eq, Hash)]
pub struct Risk {
    exchange: String,
    user_id: Option<Vec<u8>>,
    /// Rounded up to a power of two, as the broker's usual limits are.
    body_size: usize,
}

impl Risk {
    pub fn of(exchange: &Exchange, request: &Message) -> Self {
        Self {
            exchange: exchange.name().into(),
            user_id: request.properties().user_id().map(|user| user.as_bytes().into()),
            body_size: request.body().len().next_power_of_two().max(SMALL_BODY),
        }
    }
}

#[derive(Default)]
pub struct Lines(AsyncMutex<HashMap<Risk, Arc<Line>>>);

impl Lines {
    pub async fn sharing(&self, risk: Risk, client: &Client) -> Result<Arc<Line>> {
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
pub struct Line {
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

    pub async fn call(
        &self,
        exchange: &str,
        routing_key: &[u8],
        message: Message,
    ) -> Result<Delivery> {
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
                Ok(None) => break Error::new(ErrorKind::Closed, "the client is closed"),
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
