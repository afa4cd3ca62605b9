//! Settings for all of an application's queues.

use std::collections::BTreeMap;

use super::policy::Policy;
use super::worker::Worker;
use crate::{Client, Queue, Result};

/// A name prefix, and how each queue's jobs are run. With the `serde` feature it deserializes, and
/// refuses unknown fields.
///
/// ```no_run
/// use leveret::jobs::{DONE, Policy, Settings};
///
/// # async fn example(client: leveret::Client) -> leveret::Result<()> {
/// let mut settings = Settings { prefix: "shop.".into(), ..Settings::default() };
/// settings.queues.insert("mail".into(), Policy { max_attempts: Some(10), ..Policy::default() });
///
/// settings.queue(&client, "mail").await?.publish("hello").await?;
/// settings.worker(&client, "mail").await?.run(|_job| async { DONE }).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(default, deny_unknown_fields))]
pub struct Settings {
    /// Goes before the name of every queue and dead-letter queue, with nothing in between.
    pub prefix: String,
    /// For what a queue's own policy leaves open.
    pub defaults: Policy,
    /// By the queue's name, without the prefix.
    pub queues: BTreeMap<String, Policy>,
}

impl Settings {
    /// `name` with the prefix.
    pub fn name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// The policy for the queue `name`, with the defaults filled in and the prefix on its
    /// dead-letter queue.
    pub fn policy(&self, name: &str) -> Policy {
        let policy = self.queues.get(name).cloned().unwrap_or_default().or(self.defaults.clone());
        Policy { dead_letter: policy.dead_letter.as_ref().map(|name| self.name(name)), ..policy }
    }

    /// The queue `name` with the prefix. Errors and cancel safety are those of [`Client::queue`].
    pub async fn queue(&self, client: &Client, name: &str) -> Result<Queue> {
        client.queue(self.name(name)).await
    }

    /// A worker for that [`queue`](Self::queue), with its [`policy`](Self::policy). Errors and
    /// cancel safety are the same.
    pub async fn worker(&self, client: &Client, name: &str) -> Result<Worker> {
        Ok(self.queue(client, name).await?.worker().policy(self.policy(name)))
    }
}
