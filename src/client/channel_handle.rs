//! A hold on one of the user's channels in a session.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;

use super::links::Links;
use crate::error::Result;
use crate::io::{Link, now};
use crate::proto::{Arrival, ChannelId, Flush, Reply, Session, Settlement};
use crate::wire::Name;

/// The channel, and the client's connections, last as long as this does.
pub struct ChannelHandle {
    pub link: Arc<Link>,
    pub id: ChannelId,
    _links: Arc<Links>,
}

impl ChannelHandle {
    pub fn new(links: &Arc<Links>, link: &Arc<Link>, id: ChannelId) -> Arc<Self> {
        Arc::new(Self { link: link.clone(), id, _links: links.clone() })
    }

    #[inline]
    pub fn with<T>(&self, action: impl FnOnce(&mut Session, ChannelId) -> T) -> T {
        self.link.with(|session| action(session, self.id))
    }

    pub async fn flush(&self, flush: Flush) -> Result<()> {
        self.with(|session, id| session.flush(id, flush, now()))?.await
    }

    /// If this is dropped, the message goes back to the queue.
    pub async fn get(&self, queue: &Name) -> Result<Option<Arrival>> {
        struct Fetch<'a>(&'a ChannelHandle, Reply<Option<Arrival>>);
        impl Drop for Fetch<'_> {
            fn drop(&mut self) {
                if let Some(receipt) = self.1.abandon().flatten().and_then(|it| it.receipt) {
                    self.0
                        .with(|session, id| session.settle(id, receipt, Settlement::HandBack))
                        .ok();
                }
            }
        }
        let mut fetch = Fetch(self, self.with(|session, id| session.get(id, queue, now()))?);
        poll_fn(|cx| Pin::new(&mut fetch.1).poll(cx)).await
    }
}

impl Drop for ChannelHandle {
    fn drop(&mut self) {
        self.with(Session::release);
    }
}
