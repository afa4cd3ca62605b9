//! Publishing, as queues, exchanges and plain channels share it.

use std::cell::Cell;
use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use tokio::task::coop;

use super::BatchResults;
use super::channel_handle::ChannelHandle;
use super::links::{Links, Role};
use crate::error::{Error, Result};
use crate::io::Link;
use crate::proto::{Abandon, ChannelId, PublishId, Session, Status};
use crate::wire::method::BasicPublish;
use crate::wire::{Message, ShortStr};

/// A plain channel, or else what all queue and exchange handles publish through.
pub struct Publisher {
    pub link: Arc<Link>,
    channel: Option<Arc<ChannelHandle>>,
    _links: Arc<Links>,
}

impl Publisher {
    pub fn new(links: &Arc<Links>, channel: Option<Arc<ChannelHandle>>) -> Arc<Self> {
        let link = links.for_role(Role::Publishing).clone();
        Arc::new(Self { link, channel, _links: links.clone() })
    }

    #[inline]
    fn with<T>(&self, action: impl FnOnce(&mut Session, Option<ChannelId>) -> T) -> T {
        self.link.with(|session| action(session, self.channel.as_ref().map(|channel| channel.id)))
    }
}

/// The broker's answer to a submitted message. Awaiting it gives what `publish` would have.
///
/// Dropping it does not take the message back; if the message then fails,
/// [`Client::close`](crate::Client::close) says so.
#[must_use = "only the confirm says whether the message arrived"]
pub struct Confirm {
    publisher: Arc<Publisher>,
    /// `None` once the result has been given.
    id: Option<PublishId>,
    if_dropped: Abandon,
    #[cfg(feature = "otel")]
    span: tracing::Span,
}

impl Confirm {
    /// Waits for room. An error is the message's result.
    async fn admitted(&mut self) -> Result<()> {
        let Some(id) = self.id else { return Ok(()) };
        let publisher = &self.publisher;
        let admitted =
            poll_fn(|cx| publisher.with(|it, via| it.poll_admitted(via, id, cx.waker()))).await;
        #[cfg(feature = "otel")]
        super::trace::note_result(&self.span, &admitted);
        admitted.inspect_err(|_| self.id = None)
    }

    #[inline]
    fn poll_with(&mut self, waker: &Waker) -> Poll<Result<()>> {
        let id = self.id.expect("a Confirm is not polled after it has completed");
        let result =
            ready!(self.publisher.with(|session, via| session.poll_confirm(via, id, waker)));
        self.id = None;
        #[cfg(feature = "otel")]
        super::trace::note_result(&self.span, &result);
        Poll::Ready(result)
    }
}

impl Future for Confirm {
    type Output = Result<()>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.poll_with(cx.waker())
    }
}

impl Drop for Confirm {
    #[inline]
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.publisher.with(|session, via| session.abandon_publish(via, id, self.if_dropped));
        }
    }
}

impl fmt::Debug for Confirm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Confirm").finish_non_exhaustive()
    }
}

/// Where messages go, and how.
#[derive(Clone, Copy)]
pub struct PublishTarget<'a> {
    pub publisher: &'a Arc<Publisher>,
    pub exchange: &'a [u8],
    pub mandatory: bool,
    /// False only on a plain channel that is not to be put in confirm mode.
    pub confirmed: bool,
}

impl PublishTarget<'_> {
    /// Puts the message in line, and returns whether it has room.
    #[inline]
    fn enqueue(self, key: &[u8], message: Message) -> Result<(Confirm, bool)> {
        let Self { publisher, exchange, mandatory, confirmed } = self;
        #[cfg(feature = "otel")]
        let (span, message) = super::trace::start_send(
            exchange,
            key,
            message,
            &publisher._links.setup.config.addresses,
        );
        let route = ShortStr::new("exchange name", exchange).and_then(|exchange| {
            let routing_key = ShortStr::new("routing key", key)?;
            Ok(BasicPublish { exchange, routing_key, mandatory, ..Default::default() })
        });
        let submitted = match route {
            Ok(route) => {
                publisher.with(|session, via| session.submit(via, route, message, confirmed))
            }
            Err(error) => Err(error.attach(message)),
        };
        #[cfg(feature = "otel")]
        super::trace::note_result(&span, &submitted);
        let submitted = submitted?;
        let (id, if_dropped) = (Some(submitted.id), Abandon::Withdraw);
        Ok((
            Confirm {
                publisher: publisher.clone(),
                id,
                if_dropped,
                #[cfg(feature = "otel")]
                span,
            },
            submitted.admitted,
        ))
    }

    #[inline]
    pub async fn publish(self, key: &[u8], message: Message) -> Result<()> {
        poll_fn(poll_turn).await;
        self.enqueue(key, message)?.0.await
    }

    /// Puts the message in line and waits for room. Returns whether it had room at once.
    #[inline]
    async fn admit(self, key: &[u8], message: Message) -> Result<(Confirm, bool)> {
        poll_fn(poll_turn).await;
        let (mut confirm, had_room) = self.enqueue(key, message)?;
        if !had_room {
            confirm.admitted().await?;
        }
        Ok((confirm, had_room))
    }

    #[inline]
    pub async fn submit(self, key: &[u8], message: Message) -> Result<Confirm> {
        let (mut confirm, _) = self.admit(key, message).await?;
        confirm.if_dropped = Abandon::Detach;
        Ok(confirm)
    }

    pub async fn publish_batch<K: AsRef<[u8]>>(
        self,
        messages: impl Iterator<Item = (K, Message)>,
    ) -> BatchResults {
        let mut batch =
            Batch { results: Vec::with_capacity(messages.size_hint().0), ..Batch::default() };
        for (key, message) in messages {
            let submitted = match &batch.outage {
                Some(outage) => Err(Error::not_sent(outage.clone()).attach(message)),
                None => batch.submit(self, key.as_ref(), message).await,
            };
            batch.pending.push_back(submitted);
            if batch.pending.len().is_multiple_of(Batch::HARVEST_EVERY) {
                batch.harvest(self.publisher);
            }
        }
        while let Some(submitted) = batch.pending.pop_front() {
            batch.results.push(async { submitted?.await }.await);
        }
        BatchResults(batch.results)
    }
}

/// Spends tokio's budget, since a loop of submits never has to wait and would starve the driver.
///
/// Each yield costs a write, a read and a poll of the reactor. At one unit for every message,
/// those would cost as much as the messages between them.
#[inline]
fn poll_turn(cx: &mut Context<'_>) -> Poll<()> {
    const MESSAGES_PER_UNIT: u8 = 4;
    thread_local!(static CREDIT: Cell<u8> = const { Cell::new(0) });
    if CREDIT.get() == 0 {
        ready!(coop::poll_proceed(cx)).made_progress();
        CREDIT.set(MESSAGES_PER_UNIT);
    }
    CREDIT.set(CREDIT.get() - 1);
    Poll::Ready(())
}

#[derive(Default)]
struct Batch {
    results: Vec<Result<()>>,
    pending: VecDeque<Result<Confirm>>,
    /// Set once a message has waited out its deadline for room, or in an outage or alarm. The rest
    /// of the batch then fails at once, or each windowful would wait out a deadline of its own.
    outage: Option<Error>,
}

impl Batch {
    const HARVEST_EVERY: usize = 64;

    #[inline]
    async fn submit(
        &mut self,
        target: PublishTarget<'_>,
        key: &[u8],
        message: Message,
    ) -> Result<Confirm> {
        let (confirm, had_room) = target.admit(key, message).await.inspect_err(|error| {
            self.outage = error.cause().filter(|cause| cause.is_timeout()).cloned();
        })?;
        if !had_room {
            // The room may be that of messages which have timed out.
            self.harvest(target.publisher);
        }
        Ok(confirm)
    }

    /// Takes the oldest results, as far as they are there.
    fn harvest(&mut self, publisher: &Publisher) {
        while let Some(oldest) = self.pending.front_mut() {
            let result = match oldest.as_mut().map(|confirm| confirm.poll_with(Waker::noop())) {
                Ok(Poll::Pending) => return,
                Ok(Poll::Ready(result)) => result,
                Err(error) => Err(error.clone()),
            };
            if let Err(error) = &result
                && error.is_timeout()
                && publisher.with(|session, _| session.status()) != Status::Connected
            {
                self.outage = error.cause().cloned();
            }
            self.pending.pop_front();
            self.results.push(result);
        }
    }
}
