//! The queues in which delayed messages wait.
//!
//! Rung `n` holds every message for 2ⁿ ticks, so none waits behind a later one. A message stops on
//! the rungs that are set in its delay, written in binary, and leaves through its destination's
//! gate. Headers steer it, which leaves the routing key to the user.

use std::time::Duration;

use crate::jobs::headers;
use crate::jobs::names::DelayNames;
use crate::{Client, Exchange, ExchangeSpec, Message, QueueSpec, Result, Table, Value};

const TICK: Duration = Duration::from_millis(125);

/// What a message does at one rung. Each rung has two queues: from RabbitMQ 4.0, a quorum queue puts
/// a priority above 4 at its head, where it would keep older messages from expiring.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Action {
    Pass,
    Wait,
    WaitHigh,
}

/// One step of a message's way down.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Rung {
    level: usize,
    action: Action,
}

impl Rung {
    /// The steps that hold `message` for `delay`, which is not zero. It enters at the last.
    pub fn all_for(delay: Duration, message: &Message) -> Vec<Self> {
        let ticks = delay.as_nanos().div_ceil(TICK.as_nanos());
        let is_high = message.properties().priority() > Some(4);
        let wait = if is_high { Action::WaitHigh } else { Action::Wait };
        let action = |level: usize| if ticks >> level & 1 == 1 { wait } else { Action::Pass };
        (0..=ticks.ilog2() as usize).map(|level| Self { level, action: action(level) }).collect()
    }

    /// The exchange that leads to this rung.
    pub fn entrance(self, names: &DelayNames) -> String {
        names.rung(self.level)
    }

    /// The header that has a message take this step.
    pub fn header(self) -> (String, Value) {
        let value = match self.action {
            Action::Pass => false.into(),
            Action::Wait => true.into(),
            Action::WaitHigh => "high".into(),
        };
        (headers::wait(self.level), value)
    }

    pub async fn declare(self, client: &Client, names: &DelayNames) -> Result<()> {
        let (entrance, (header, value)) = (self.entrance(names), self.header());
        let below = self.level.checked_sub(1).map_or_else(|| names.due(), |it| names.rung(it));
        let matching = Table::new().with(header, value);
        declare_exchange(client, &entrance).await?;
        let queue = match self.action {
            Action::Wait => names.rung(self.level),
            Action::WaitHigh => names.high_rung(self.level),
            // An alternate exchange would let messages out early if the queue were deleted.
            Action::Pass => {
                let below = declare_exchange(client, &below).await?;
                return below.bind_with(&entrance, "", &matching).await;
            }
        };
        let queue = at_least_once(timed_queue(&queue, TICK * (1 << self.level), &below));
        client.queue(queue.bind_with(entrance, "", matching)).await.map(drop)
    }
}

pub async fn declare_exchange(client: &Client, name: &str) -> Result<Exchange> {
    client.exchange(ExchangeSpec::headers(name)).await
}

/// A queue that passes each message on to `next_exchange` after `wait`.
pub fn timed_queue(name: &str, wait: Duration, next_exchange: &str) -> QueueSpec {
    QueueSpec::quorum(name).message_ttl(wait).dead_letter_exchange(next_exchange)
}

pub fn at_least_once(spec: QueueSpec) -> QueueSpec {
    spec.argument("x-dead-letter-strategy", "at-least-once")
        .argument("x-overflow", "reject-publish")
}
