//! The settings that the state machine acts on.

use std::time::Duration;

use super::{Backoff, Mechanism};
use crate::error::{Error, Result};

/// The default number of unsettled deliveries for each consumer.
pub const PREFETCH: u16 = 100;

/// The least `frame_max` that the protocol allows.
pub const MIN_FRAME_MAX: u32 = 4096;

/// The [`Builder`](crate::Builder) documents each of these.
#[derive(Clone, Debug)]
pub struct Options {
    pub connection_name: Option<String>,
    /// In order of preference. Empty means `PLAIN`.
    pub mechanisms: Vec<Mechanism>,
    /// In seconds; 0 turns heartbeats off.
    pub heartbeat: u16,
    /// 0 takes the broker's.
    pub frame_max: u32,
    /// 0 takes the broker's.
    pub channel_max: u16,
    pub connect_timeout: Duration,
    pub request_timeout: Duration,
    pub publish_timeout: Duration,
    pub close_timeout: Duration,
    /// How long the first connection keeps trying. Zero means each address once.
    pub wait_for_broker: Duration,
    pub reconnect_backoff: Backoff,
    pub reconnect_tries: Option<u32>,
    pub resend: bool,
    pub max_pending_messages: usize,
    pub max_pending_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        let deadline = Duration::from_secs(30);
        Self {
            connection_name: None,
            mechanisms: Vec::new(),
            // A dead link is noticed after two of these, which leaves a publish time to be resent.
            heartbeat: 10,
            frame_max: 0,
            channel_max: 0,
            connect_timeout: deadline,
            request_timeout: deadline,
            publish_timeout: deadline,
            close_timeout: deadline,
            wait_for_broker: Duration::ZERO,
            reconnect_backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(5)),
            reconnect_tries: None,
            resend: true,
            // Enough to fill a 50 ms round trip at the rate of one queue.
            max_pending_messages: 4096,
            max_pending_bytes: 32 << 20,
        }
    }
}

impl Options {
    pub(super) fn check(&self) -> Result<()> {
        if (1..MIN_FRAME_MAX).contains(&self.frame_max) {
            return Err(Error::invalid(format!(
                "frame_max {} is too low: AMQP needs {MIN_FRAME_MAX} and RabbitMQ from 4.1 needs \
                 8192; 0 takes the broker's value",
                self.frame_max
            )));
        }
        let timeouts = [
            ("connection_timeout", self.connect_timeout),
            ("request_timeout", self.request_timeout),
            ("publish_timeout", self.publish_timeout),
            ("close_timeout", self.close_timeout),
        ];
        match timeouts.iter().find(|(_, timeout)| timeout.is_zero()) {
            Some((name, _)) => Err(Error::invalid(format!("{name} must be more than zero"))),
            None => Ok(()),
        }
    }
}
