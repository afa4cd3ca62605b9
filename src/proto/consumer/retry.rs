//! Whether, and when, a consumer that the broker has refused tries again.

use std::time::{Duration, Instant};

use crate::error::Error;
use crate::proto::channel::Conditions;
use crate::proto::entity::Entity;
use crate::proto::timer::{RETRY, later};

/// How long a consumer waits for a stream to start, or for another connection to let go of its
/// queue. The broker drops a dead one after three heartbeats, and its own default is a minute.
const PATIENCE: Duration = Duration::from_secs(5 * 60);

/// After a reconnect, a stream's replica gets so many tries to start before the next broker does.
const TRIES_FOR_A_REPLICA: u32 = 4;

pub enum Decision {
    RetryAt(Instant),
    /// Connect to the next broker, which may have a replica of the stream.
    MoveOn,
    GiveUp,
}

#[derive(Default)]
pub struct Retry {
    failures: u32,
    failing_since: Option<Instant>,
    /// How often it has had the connection moved lately, and when it last did. Streams on
    /// different nodes would otherwise take it to and fro for ever.
    moves: Option<(usize, Instant)>,
}

impl Retry {
    pub fn note_success(&mut self) {
        (self.failures, self.failing_since) = (0, None);
    }

    /// The end of a pause, during which the queue may settle.
    pub fn pause(&mut self, now: Instant) -> Instant {
        self.failures += 1;
        later(now, RETRY.delay(self.failures))
    }

    /// `is_first` says whether a caller still waits for the consumer to start.
    pub fn decide(
        &mut self,
        error: &Error,
        queue: &Entity,
        is_first: bool,
        &Conditions { now, other_brokers, .. }: &Conditions,
    ) -> Decision {
        let moves = self.moves.filter(|it| now < later(it.1, PATIENCE)).map_or(0, |it| it.0);
        if error.lacks_replica()
            && moves < other_brokers
            && (is_first || self.failures >= TRIES_FOR_A_REPLICA)
        {
            (self.moves, self.failures) = (Some((moves + 1, now)), 0);
            return Decision::MoveOn;
        }
        let can_repair = error.is_missing() && queue.can_create();
        let since = *self.failing_since.get_or_insert(now);
        let retries = match is_first {
            // An auto-delete queue goes with its last consumer, while its handle lives on.
            true => can_repair && self.failures == 0,
            false if error.is_locked() || error.lacks_replica() => now < later(since, PATIENCE),
            false => can_repair || error.is_retryable(),
        };
        if retries { Decision::RetryAt(self.pause(now)) } else { Decision::GiveUp }
    }
}
