//! Settings for all of an application's queues.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Worker;
use crate::{Backoff, Client, Queue, Result};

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

/// The settings of a [`Worker`], whose methods describe them and give their defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(default, deny_unknown_fields))]
pub struct Policy {
    /// See [`Worker::concurrency`].
    pub concurrency: Option<usize>,
    /// See [`Worker::prefetch`].
    pub prefetch: Option<u16>,
    /// See [`Worker::max_attempts`].
    pub max_attempts: Option<u32>,
    /// See [`Worker::backoff`]. It is written `"5s"`, or `{ first = "1s", longest = "1m" }`.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "written::backoff"))]
    pub backoff: Option<Backoff>,
    /// See [`Worker::timeout`]. It is written like `"1m 30s"`.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub timeout: Option<Duration>,
    /// See [`Worker::dead_letter`].
    pub dead_letter: Option<String>,
    /// See [`Worker::shutdown_timeout`].
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub shutdown_timeout: Option<Duration>,
}

impl Settings {
    /// `name` with the prefix.
    pub fn name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// The policy for the queue `name`, with the defaults filled in and the prefix on its
    /// dead-letter queue.
    pub fn policy(&self, name: &str) -> Policy {
        let (own, defaults) = (self.queues.get(name).unwrap_or(&self.defaults), &self.defaults);
        let dead_letter = own.dead_letter.as_ref().or(defaults.dead_letter.as_ref());
        Policy {
            concurrency: own.concurrency.or(defaults.concurrency),
            prefetch: own.prefetch.or(defaults.prefetch),
            max_attempts: own.max_attempts.or(defaults.max_attempts),
            backoff: own.backoff.or(defaults.backoff),
            timeout: own.timeout.or(defaults.timeout),
            dead_letter: dead_letter.map(|name| self.name(name)),
            shutdown_timeout: own.shutdown_timeout.or(defaults.shutdown_timeout),
        }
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

#[cfg(feature = "serde")]
mod written {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer};

    use crate::Backoff;

    #[derive(Deserialize)]
    #[serde(untagged, deny_unknown_fields)]
    #[serde(
        expecting = "a backoff: a duration such as \"5s\", or the durations `first` and `longest`"
    )]
    enum WrittenBackoff {
        Fixed(#[serde(with = "humantime_serde")] Duration),
        Doubling {
            #[serde(with = "humantime_serde")]
            first: Duration,
            #[serde(with = "humantime_serde")]
            longest: Duration,
        },
    }

    pub fn backoff<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Backoff>, D::Error> {
        Ok(Option::deserialize(input)?.map(|written| match written {
            WrittenBackoff::Fixed(pause) => Backoff::fixed(pause),
            WrittenBackoff::Doubling { first, longest } => Backoff::new(first, longest),
        }))
    }
}
