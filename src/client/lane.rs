//! A hold on one lane of a session.

use std::sync::Arc;

use bytes::Bytes;

use super::links::{Links, Role};
use crate::error::{Error, Result};
use crate::io::{Link, now};
use crate::proto::{LaneId, Purpose, Reply, Request, Session};
use crate::wire::Method;

/// The lane, and the client's connections, last as long as this does.
pub struct Lane {
    pub link: Arc<Link>,
    pub id: LaneId,
    _links: Arc<Links>,
}

impl Lane {
    pub fn new(links: &Arc<Links>, role: Role, purpose: Purpose) -> Arc<Self> {
        let link = links.for_role(role);
        Self::adopt(links, link, link.with(|session| session.add_lane(purpose)))
    }

    pub fn adopt(links: &Arc<Links>, link: &Arc<Link>, id: LaneId) -> Arc<Self> {
        Arc::new(Self { link: link.clone(), id, _links: links.clone() })
    }

    #[inline]
    pub fn with<T>(&self, action: impl FnOnce(&mut Session, LaneId) -> T) -> T {
        self.link.with(|session| action(session, self.id))
    }

    pub async fn call(&self, request: Request) -> Result<Reply> {
        call(&self.link, self.id, request).await
    }

    /// Waits until the broker has read what the lane has sent, and the lane what the broker had
    /// for it. A channel that is gone has nothing left to wait for.
    pub async fn sync(&self) -> Result<()> {
        let Some(caller) = self.with(|session, lane| session.sync(lane, now())) else {
            return Ok(());
        };
        self.link.reply(self.id, caller).await.map(drop)
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.with(Session::release_lane);
    }
}

pub async fn call(link: &Link, lane: LaneId, request: Request) -> Result<Reply> {
    let caller = link.with(|session| session.call(lane, request, now()))?;
    link.reply(lane, caller).await
}

/// Reads what `pick` finds in the method that the broker replied with.
pub fn read<T>(reply: Reply, pick: impl FnOnce(Method<'_>) -> Option<T>) -> Result<T> {
    let payload = if let Reply::Method(payload) = reply { payload } else { Bytes::new() };
    pick(Method::parse(&payload)?).ok_or_else(|| Error::protocol("a reply of the wrong kind"))
}
