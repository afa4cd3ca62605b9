//! A session, shared between its driver and the user's handles.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use tokio::runtime::Handle;
use tokio::sync::broadcast;

use super::now;
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::proto::{Event, Registry, Session};

/// What both links of a client are made from.
pub struct Setup {
    pub config: Config,
    pub runtime: Handle,
    pub registry: Arc<Registry>,
    /// Weak, so that listeners see the end when the last driver exits.
    pub events: broadcast::WeakSender<Event>,
    /// Replaces the configured password after `update_secret`.
    pub renewed_secret: Mutex<Option<String>>,
}

pub struct Link {
    session: Mutex<Session>,
    pub(super) setup: Arc<Setup>,
    twin: OnceLock<Weak<Self>>,
}

impl Link {
    /// A client's two links. If one fails for good, so does the other.
    pub fn pair(setup: &Arc<Setup>) -> [Arc<Self>; 2] {
        let both = [Self::new(setup.clone()), Self::new(setup.clone())];
        for (link, twin) in both.iter().zip(both.iter().rev()) {
            link.twin.get_or_init(|| Arc::downgrade(twin));
        }
        both
    }

    fn new(setup: Arc<Setup>) -> Arc<Self> {
        let Config { options, addresses, .. } = &setup.config;
        let addresses = addresses.iter().map(ToString::to_string).collect();
        let seed = RandomState::new().hash_one(());
        let session = Session::new(options.clone(), addresses, setup.registry.clone(), seed, now());
        Arc::new(Self { session: Mutex::new(session), setup, twin: OnceLock::new() })
    }

    /// The driver has stopped, whether or not the session had ended.
    pub(super) fn stop(&self) {
        let text = "the connection's task has stopped, as happens when its runtime shuts down";
        self.with(|session| session.abort(Error::new(ErrorKind::Closed, text)));
        if let Some(cause) = self.with(|session| session.failure())
            && let Some(twin) = self.twin.get().and_then(Weak::upgrade)
        {
            twin.with(|session| session.abort(cause));
        }
    }

    /// Runs `action` under the session's lock, and afterwards wakes whom it concerns.
    #[inline]
    pub fn with<T>(&self, action: impl FnOnce(&mut Session) -> T) -> T {
        let mut session = self.session.lock().unwrap_or_else(PoisonError::into_inner);
        let result = action(&mut session);
        let wakeups = session.take_wakeups();
        drop(session);
        if let Some(wakeups) = wakeups {
            wakeups.wake();
        }
        result
    }

    pub async fn update_secret(&self, secret: &str) -> Result<()> {
        self.with(|session| session.update_secret(secret, now()))?.await
    }
}
