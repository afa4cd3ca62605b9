//! What must be in place on the broker for a delay, and what a client has lately seen to.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::gate::Gate;
use super::ladder::{Rung, declare_exchange};
use super::trial;
use crate::jobs::names::DelayNames;
use crate::{Client, Error, ErrorKind, QueueSpec, ReplyCode, Result};

/// A publish notices only that its first rung is gone, so the rest is declared again this often.
const TRUSTED_FOR: Duration = Duration::from_secs(60);
/// Users delete their own queues far more often than ours.
const DESTINATION_TRUSTED_FOR: Duration = Duration::from_secs(2);

/// One thing to look for or to declare.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Part {
    Queue(String),
    Exchange(String),
    /// The exchange that all gates are bound to.
    Due,
    Rung(Rung),
    Gate(Gate),
    Trial,
}

impl Part {
    /// A missing destination fails as a plain publish would.
    pub async fn establish(&self, client: &Client) -> Result<()> {
        let names = client.extension::<DelayNames>();
        match self {
            Self::Queue(name) => match client.queue(QueueSpec::named(name).existing()).await {
                Err(error) if error.is_missing() => {
                    let text = "the message has no queue";
                    Err(Error::new(ErrorKind::Unroutable, text).because(error))
                }
                // Another client's exclusive queue exists, and takes messages from anyone.
                Err(error) if error.code() == Some(ReplyCode::RESOURCE_LOCKED) => Ok(()),
                found => found.map(drop),
            },
            Self::Exchange(name) => client.exchange(name).await.map(drop),
            Self::Due => declare_exchange(client, &names.due()).await.map(drop),
            Self::Rung(rung) => rung.declare(client, &names).await,
            Self::Gate(gate) => gate.declare(client, &names).await,
            Self::Trial => trial::check_routing_keys(client, &names).await,
        }
    }

    fn trusted_for(&self) -> Duration {
        match self {
            Self::Queue(_) | Self::Exchange(_) => DESTINATION_TRUSTED_FOR,
            _ => TRUSTED_FOR,
        }
    }
}

/// The parts that one client has established, or is establishing.
#[derive(Default)]
pub struct KnownParts(Mutex<HashMap<Part, Arc<Check>>>);

/// One try at a part, shared by all the delays that need it meanwhile.
#[derive(Default)]
struct Check(OnceCell<Result<Instant>>);

impl Check {
    fn holds(&self, part: &Part) -> bool {
        matches!(self.0.get(), Some(Ok(at)) if at.elapsed() < part.trusted_for())
    }

    fn is_current(self: &Arc<Self>, part: &Part) -> bool {
        self.holds(part) || (!self.0.initialized() && Arc::strong_count(self) > 1)
    }
}

impl KnownParts {
    /// Establishes those of `parts` that are not known to be in place, all at once.
    pub async fn ensure(&self, client: &Client, parts: impl Iterator<Item = Part>) -> Result<()> {
        let mut tasks = JoinSet::new();
        for part in parts {
            let check = self.check_of(&part);
            if !check.holds(&part) {
                let client = client.clone();
                tasks.spawn(async move {
                    let establish = async || part.establish(&client).await.map(|()| Instant::now());
                    check.0.get_or_init(establish).await.clone().map(drop)
                });
            }
        }
        tasks.join_all().await.into_iter().collect()
    }

    /// One part has gone, so all are in doubt.
    pub fn forget(&self) {
        self.lock().clear();
    }

    fn check_of(&self, part: &Part) -> Arc<Check> {
        let mut checks = self.lock();
        if let Some(check) = checks.get(part).filter(|check| check.is_current(part)) {
            return check.clone();
        }
        if checks.len() == checks.capacity() {
            checks.retain(|part, check| check.is_current(part));
        }
        checks.entry(part.clone()).insert_entry(Arc::default()).get().clone()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Part, Arc<Check>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
