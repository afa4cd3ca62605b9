//! How far a job has got.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

use crate::jobs::delay::MAX_DELAY;
use crate::jobs::headers::{self, ATTEMPTS, DUE, GIVEN_UP, SUSPECT};
use crate::{Delivery, Message};

/// What a worker knows of a job. Headers carry it on a copy or a note.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Progress {
    /// How many have failed.
    pub attempts: u32,
    /// It was running when a process ended, so its next attempt runs alone.
    pub is_suspect: bool,
    /// When its pause is over.
    pub due: Option<Instant>,
    /// Its last error, once it is to be dead-lettered.
    pub given_up: Option<String>,
}

impl Progress {
    pub fn read(delivery: &Delivery) -> Self {
        let due = headers::read(delivery, DUE).and_then(|due| due.as_i64()?.try_into().ok());
        let pause = due.map(|due| Duration::from_millis(due).saturating_sub(since_epoch()));
        Self {
            attempts: headers::attempts(delivery),
            is_suspect: headers::read(delivery, SUSPECT).is_some(),
            due: pause.map(|pause| Instant::now() + pause.min(MAX_DELAY)),
            given_up: delivery.header_text(GIVEN_UP),
        }
    }

    pub fn write(&self, message: Message) -> Message {
        let due = self.due.map(|due| (since_epoch() + (due - Instant::now())).as_millis() + 1);
        let entries = [
            (ATTEMPTS, Some(i64::from(self.attempts).into())),
            (SUSPECT, self.is_suspect.then(|| true.into())),
            (DUE, due.map(|due| i64::try_from(due).unwrap_or(i64::MAX).into())),
            (GIVEN_UP, self.given_up.as_deref().map(Into::into)),
        ];
        headers::with_headers(message, entries)
    }
}

pub fn since_epoch() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// Tells a job again when it is redelivered. AMQP gives a message no identity, so jobs that are
/// alike in all that they say have the same one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint(pub i64);

impl Fingerprint {
    pub fn of(job: &Delivery) -> Self {
        let (message, mut hasher) = (headers::original(job), DefaultHasher::new());
        let properties = message.properties();
        let ids = [properties.message_id(), properties.correlation_id(), properties.reply_to()];
        (job.body(), headers::origin(job), properties.timestamp()).hash(&mut hasher);
        ids.map(|id| id.map(|id| id.as_bytes())).hash(&mut hasher);
        format!("{:?}", properties.headers()).hash(&mut hasher);
        Self(hasher.finish().cast_signed())
    }
}
