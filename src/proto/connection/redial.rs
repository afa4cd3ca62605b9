//! When, and where, to try for a connection again.

use std::time::{Duration, Instant};

use crate::config::Options;
use crate::error::{Error, ErrorKind, Result};
use crate::proto::timer::later;

pub struct Redial {
    /// The brokers' hosts and ports, for errors.
    addresses: Vec<String>,
    current: usize,
    /// Failed tries and lost connections since the last connection that worked.
    failures: u32,
    losses: u32,
    /// Set while the client's very first connection is tried: no round starts after this.
    first_until: Option<Instant>,
    random: u64,
}

impl Redial {
    pub fn new(addresses: Vec<String>, seed: u64) -> Self {
        Self { addresses, current: 0, failures: 0, losses: 0, first_until: None, random: seed }
    }

    pub fn fail_fast(&mut self, options: &Options, now: Instant) {
        self.first_until = Some(later(now, options.wait_for_broker));
    }

    pub fn current(&self) -> usize {
        self.current
    }

    pub fn address(&self) -> &str {
        &self.addresses[self.current]
    }

    /// The time for one try. A host that never answers must leave some for the others.
    pub fn try_timeout(&self, options: &Options) -> Duration {
        options.connect_timeout / self.round()
    }

    pub fn logged_in(&mut self) {
        self.first_until = None;
    }

    /// Until then, a connection that dies at once keeps the pause growing.
    pub fn recovered(&mut self) {
        (self.failures, self.losses) = (0, 0);
    }

    /// The time of the next try after a connection was lost, or the error to give up with.
    pub fn after_loss(&mut self, error: Error, options: &Options, now: Instant) -> Result<Instant> {
        if options.reconnect_tries == Some(0) {
            return Err(error);
        }
        self.losses = self.losses.saturating_add(1);
        self.move_on();
        Ok(self.pause(options, now))
    }

    /// The time of the next try after one failed, or the error to give up with.
    pub fn after_failure(
        &mut self,
        error: Error,
        options: &Options,
        now: Instant,
    ) -> Result<Instant> {
        self.failures = self.failures.saturating_add(1);
        self.move_on();
        let round_is_over = self.failures.is_multiple_of(self.round());
        let next = if round_is_over { self.pause(options, now) } else { now };
        let gives_up = match self.first_until {
            Some(_) if is_refusal(&error) || error.kind() == ErrorKind::Invalid => true,
            Some(until) => round_is_over && next > until,
            None => options.reconnect_tries.is_some_and(|tries| self.failures >= tries),
        };
        if gives_up { Err(error) } else { Ok(next) }
    }

    fn round(&self) -> u32 {
        self.addresses.len() as u32
    }

    fn move_on(&mut self) {
        self.current = (self.current + 1) % self.addresses.len();
    }

    /// Between half and all of the backoff, so that clients do not all return at once.
    fn pause(&mut self, options: &Options, now: Instant) -> Instant {
        // Knuth's linear congruential generator, of which the high bits are the good ones.
        self.random =
            self.random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        let setbacks = (self.failures / self.round()).saturating_add(self.losses.max(1));
        let delay = options.reconnect_backoff.delay(setbacks);
        later(now, delay / 512 * (256 + (self.random >> 56) as u32))
    }
}

/// Whether the broker has refused the login or the virtual host.
pub fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Authentication | ErrorKind::VirtualHost)
}
