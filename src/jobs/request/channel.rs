//! A channel that carries requests, and brings each reply to its caller.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{OnceCell, oneshot};
use tokio::task::JoinSet;

use crate::jobs::token;
use crate::{
    Channel, Client, ConsumeOptions, Consumer, Delivery, Error, ErrorKind, Message, Result,
};

const REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// It is opened by its first call, and its reply address ends with it.
#[derive(Default)]
pub struct ReplyChannel {
    /// With the task that listens for replies.
    open: OnceCell<(Channel, JoinSet<()>)>,
    callers: Arc<Callers>,
    has_failed: AtomicBool,
}

impl ReplyChannel {
    /// Whether new calls may use it. Those under way can go on either way.
    pub fn is_usable(&self) -> bool {
        !self.has_failed.load(Relaxed) && self.callers.lock().is_ok()
    }

    pub async fn call(
        &self,
        client: &Client,
        exchange: &str,
        routing_key: &[u8],
        request: Message,
    ) -> Result<Delivery> {
        let (channel, _) = self.open.get_or_try_init(|| self.open(client)).await?;
        let (sender, reply) = oneshot::channel();
        let mut call = Call { channel: self, id: token::random(), is_sound: false };
        if let Ok(callers) = &mut *self.callers.lock() {
            callers.insert(call.id.clone(), sender);
        } else {
            drop(sender);
        }
        let request = request.reply_to(REPLY_TO).correlation_id(&call.id);
        let sent = channel.publish(exchange, routing_key, request).await;
        let failure = sent.as_ref().err().map(Error::kind);
        call.is_sound = matches!(failure, None | Some(ErrorKind::Invalid | ErrorKind::Unroutable));
        sent?;
        reply.await.map_err(|_| {
            let lost =
                Error::new(ErrorKind::Unknown, "the request was sent, but no reply can come");
            self.callers.lock().as_ref().err().cloned().into_iter().fold(lost, Error::because)
        })
    }

    async fn open(&self, client: &Client) -> Result<(Channel, JoinSet<()>)> {
        let channel = client.channel().await?;
        // LavinMQ makes the reply address of the tag alone.
        let options = ConsumeOptions::new().no_ack().tag(format!("leveret-{}", token::random()));
        let replies = channel.consume(REPLY_TO, options).await?;
        let mut listener = JoinSet::new();
        listener.spawn(self.callers.clone().listen(replies));
        Ok((channel, listener))
    }
}

/// Who waits for which correlation id, or else why no more replies can come.
struct Callers(Mutex<Result<ById>>);

type ById = HashMap<String, oneshot::Sender<Delivery>>;

impl Default for Callers {
    fn default() -> Self {
        Self(Mutex::new(Ok(ById::new())))
    }
}

impl Callers {
    async fn listen(self: Arc<Self>, mut replies: Consumer) {
        let loss = loop {
            match replies.recv().await {
                Ok(Some(reply)) => _ = self.answer(reply),
                Ok(None) => break Error::new(ErrorKind::Closed, "the client is closed"),
                Err(error) => break error,
            }
        };
        *self.lock() = Err(loss);
    }

    /// `None` if nobody is waiting for this reply.
    fn answer(&self, reply: Delivery) -> Option<()> {
        let caller = self.remove(reply.properties().correlation_id()?.to_str().ok()?)?;
        caller.send(reply).ok()
    }

    fn remove(&self, id: &str) -> Option<oneshot::Sender<Delivery>> {
        self.lock().as_mut().ok()?.remove(id)
    }

    fn lock(&self) -> MutexGuard<'_, Result<ById>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A place among the callers, given up when dropped.
struct Call<'a> {
    channel: &'a ReplyChannel,
    id: String,
    /// A request that was nacked or never confirmed may leave its channel nacking or stalled.
    is_sound: bool,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.channel.callers.remove(&self.id);
        self.channel.has_failed.fetch_or(!self.is_sound, Relaxed);
    }
}
