//! How a worker runs its jobs.

use std::time::Duration;

use crate::{Backoff, Error, Result};

const CONCURRENCY: usize = 5;
pub const MAX_ATTEMPTS: u32 = 3;
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
/// A prefetched job may wait for one attempt and then run its own. Both fit in the broker's
/// consumer timeout of 30 minutes, after which it could never be acked.
pub const TIMEOUT: Duration = Duration::from_secs(14 * 60);
/// As good as none, and still safe to add to an instant.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);

/// The settings of a [`Worker`](super::Worker), whose methods describe them and give their defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(default, deny_unknown_fields))]
pub struct Policy {
    /// See [`Worker::concurrency`](super::Worker::concurrency).
    pub concurrency: Option<usize>,
    /// See [`Worker::prefetch`](super::Worker::prefetch).
    pub prefetch: Option<u16>,
    /// See [`Worker::max_attempts`](super::Worker::max_attempts).
    pub max_attempts: Option<u32>,
    /// See [`Worker::backoff`](super::Worker::backoff).
    /// It is written `"5s"`, or `{ first = "1s", longest = "1m" }`.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "written::backoff"))]
    pub backoff: Option<Backoff>,
    /// See [`Worker::timeout`](super::Worker::timeout). It is written like `"1m 30s"`.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub timeout: Option<Duration>,
    /// See [`Worker::dead_letter`](super::Worker::dead_letter).
    pub dead_letter: Option<String>,
    /// See [`Worker::reject`](super::Worker::reject).
    pub reject: Option<bool>,
    /// See [`Worker::in_order`](super::Worker::in_order).
    pub in_order: Option<bool>,
    /// See [`Worker::shutdown_timeout`](super::Worker::shutdown_timeout).
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub shutdown_timeout: Option<Duration>,
}

/// A [`Policy`] that can work, with its defaults filled in.
pub struct Rules {
    pub concurrency: u16,
    pub prefetch: u16,
    pub max_attempts: u32,
    pub backoff: Backoff,
    pub timeout: Duration,
    pub reject: bool,
    pub in_order: bool,
    pub shutdown_timeout: Duration,
}

impl Policy {
    /// This policy, with what it leaves open taken from `other`.
    pub(super) fn or(self, other: Self) -> Self {
        Self {
            concurrency: self.concurrency.or(other.concurrency),
            prefetch: self.prefetch.or(other.prefetch),
            max_attempts: self.max_attempts.or(other.max_attempts),
            backoff: self.backoff.or(other.backoff),
            timeout: self.timeout.or(other.timeout),
            dead_letter: self.dead_letter.or(other.dead_letter),
            reject: self.reject.or(other.reject),
            in_order: self.in_order.or(other.in_order),
            shutdown_timeout: self.shutdown_timeout.or(other.shutdown_timeout),
        }
    }

    pub(super) fn rules(&self) -> Result<Rules> {
        if self.concurrency == Some(0) {
            return Err(Error::invalid("the concurrency must be at least 1"));
        }
        if self.max_attempts == Some(0) {
            return Err(Error::invalid("max_attempts must be at least 1"));
        }
        let in_order = self.in_order.unwrap_or(false);
        let timeout = self.timeout.unwrap_or(TIMEOUT).min(LONGEST_TIMEOUT);
        // No prefetch is larger, so no more can run.
        let concurrency = self.concurrency.unwrap_or(CONCURRENCY).try_into().unwrap_or(u16::MAX);
        let held = concurrency.saturating_mul(if timeout > TIMEOUT { 1 } else { 2 });
        Ok(Rules {
            concurrency: if in_order { 1 } else { concurrency },
            prefetch: if in_order { 1 } else { self.prefetch.unwrap_or(held) },
            max_attempts: self.max_attempts.unwrap_or(MAX_ATTEMPTS),
            backoff: self.backoff.unwrap_or(BACKOFF),
            timeout,
            reject: self.reject.unwrap_or(false),
            in_order,
            shutdown_timeout: self.shutdown_timeout.unwrap_or(SHUTDOWN_TIMEOUT),
        })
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
