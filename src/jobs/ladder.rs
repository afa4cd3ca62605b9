//! The queues in which delayed messages wait.
//!
//! Rung `n` holds every message for 2ⁿ ticks, so none waits behind a later one. A message stops on
//! the rungs that are set in its delay, written in binary, and leaves through its destination's
//! gate. Headers steer it, which leaves the routing key to the user.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::{headers, names};
use crate::{Client, Exchange, ExchangeSpec, Message, QueueSpec, Result, Table, Value};

const TICK: Duration = Duration::from_millis(125);
const RUNGS: usize = 25;

/// A publish notices only that its first rung is gone, so the rest are declared again this often.
const TRUSTED_FOR: Duration = Duration::from_secs(2);
/// On a slow link that would leave no time to publish, so a rest follows, of this many times its
/// length.
const REST: u32 = 9;
/// Not even a rest has a declaration trusted for longer.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);

/// Which of a rung's two queues a message waits in. From RabbitMQ 4.0, a quorum queue puts a
/// priority above 4 at its head, where it would keep older messages from expiring.
#[derive(Clone, Copy)]
pub enum Side {
    Normal,
    High,
}

impl Side {
    pub fn of(message: &Message) -> Self {
        if message.properties().priority() > Some(4) { Self::High } else { Self::Normal }
    }

    fn queue(self, level: usize) -> String {
        match self {
            Self::Normal => names::rung(level),
            Self::High => names::high_rung(level),
        }
    }

    /// The value of a rung's header that stops a message on this side.
    fn stop(self) -> Value {
        match self {
            Self::Normal => true.into(),
            Self::High => "high".into(),
        }
    }
}

/// A delay, in whole ticks: at least one.
#[derive(Clone, Copy)]
pub struct Ticks(u128);

impl Ticks {
    pub fn until(due: Instant) -> Self {
        Self((due - Instant::now()).as_nanos().div_ceil(TICK.as_nanos()).max(1))
    }

    /// The rung at which the message enters.
    pub fn top(self) -> usize {
        self.0.ilog2() as usize
    }

    /// Adds the headers that take `message` down the ladder and through `gate`.
    pub fn steer(self, message: Message, gate: &Gate) -> Message {
        let side = Side::of(&message);
        let message = headers::delayable(message).header(headers::GATE, &gate.name);
        (0..=self.top()).fold(message, |message, level| {
            let waits = self.0 >> level & 1 == 1;
            message.header(headers::wait(level), if waits { side.stop() } else { false.into() })
        })
    }
}

/// A queue that passes its messages on at once. The broker stalls a queue that holds 32 dead
/// letters it cannot deliver; with a gate each, a full or missing destination stalls only itself.
/// An exchange has several, so that a key that matches nothing stalls few others.
pub struct Gate {
    name: String,
    exchange: String,
    keeps_undeliverable: bool,
}

impl Gate {
    pub fn to_queue(queue: &str, keeps_undeliverable: bool) -> Self {
        // A private queue never comes back under its name, and must leave no gate behind.
        let keeps_undeliverable = keeps_undeliverable && !names::is_private(queue);
        let name = if keeps_undeliverable {
            names::gate("queue", queue)
        } else {
            names::gate("lossy", "amq.default")
        };
        Self { name, exchange: String::new(), keeps_undeliverable }
    }

    pub fn to_exchange(exchange: &str, routing_key: &[u8], keeps_undeliverable: bool) -> Self {
        let name = if keeps_undeliverable {
            names::exchange_gate(exchange, routing_key)
        } else {
            names::gate("lossy", exchange)
        };
        Self { name, exchange: exchange.into(), keeps_undeliverable }
    }

    async fn declare(&self, client: &Client) -> Result<()> {
        declare_exchange(client, names::DUE).await?;
        let mut spec = waiting_room(&self.name, Duration::ZERO, &self.exchange);
        if self.keeps_undeliverable {
            spec = at_least_once(spec);
        }
        let match_gate = Table::new().with(headers::GATE, &self.name);
        client.queue(spec.bind_with(names::DUE, "", match_gate)).await.map(drop)
    }
}

/// What one client has declared, and when.
#[derive(Default)]
pub struct Ladder(Mutex<Declared>);

#[derive(Default)]
struct Declared {
    rungs: [[Option<Instant>; RUNGS]; 2],
    gates: HashMap<String, Instant>,
    /// Until then, only what is new or very old is declared.
    rests_until: Option<Instant>,
}

impl Ladder {
    /// Makes sure of the way from rung `top` to `gate`; the first time, of every rung on `side`.
    /// `check_destination` runs before the gate is declared.
    pub async fn prepare(
        &self,
        client: &Client,
        side: Side,
        top: usize,
        gate: &Gate,
        check_destination: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let mut declared = self.0.lock().await;
        let Declared { rungs, gates, rests_until } = &mut *declared;
        let (rungs, began) = (&mut rungs[side as usize], Instant::now());
        let is_resting = rests_until.is_some_and(|until| began < until);
        let trusted_for = if is_resting { REMEMBERED_FOR } else { TRUSTED_FOR };
        let is_stale = |declared: Instant| began - declared >= trusted_for;
        let is_due = |level: &usize| rungs[*level].is_none_or(|at| *level <= top && is_stale(at));
        let levels: Vec<_> = (0..RUNGS).filter(is_due).collect();
        let known_gate = gates.get(&gate.name).copied();
        let is_refresh = known_gate.is_some() && rungs[0].is_some();
        let is_gate_due = known_gate.is_none_or(is_stale);
        if !is_gate_due && levels.is_empty() {
            return Ok(());
        }
        if is_gate_due {
            check_destination.await?;
            gate.declare(client).await?;
        }
        declare_rungs(client, side, &levels).await?;

        let now = Instant::now();
        levels.into_iter().for_each(|level| rungs[level] = Some(now));
        if is_gate_due {
            gates.retain(|_, declared| now - *declared < REMEMBERED_FOR);
            gates.insert(gate.name.clone(), now);
        }
        if is_refresh {
            *rests_until = Some(now + (now - began) * REST);
        }
        Ok(())
    }

    /// Part of the ladder has gone, so all of it is in doubt.
    pub async fn forget(&self) {
        *self.0.lock().await = Declared::default();
    }
}

/// All at once, since each takes several round trips.
async fn declare_rungs(client: &Client, side: Side, levels: &[usize]) -> Result<()> {
    let mut tasks = JoinSet::new();
    for &level in levels {
        let client = client.clone();
        tasks.spawn(async move { declare_rung(&client, side, level).await });
    }
    tasks.join_all().await.into_iter().collect()
}

async fn declare_rung(client: &Client, side: Side, level: usize) -> Result<()> {
    let name = names::rung(level);
    let below = level.checked_sub(1).map_or_else(|| names::DUE.into(), names::rung);
    let waits = |waits: Value| Table::new().with(headers::wait(level), waits);
    declare_exchange(client, &name).await?;
    let queue = at_least_once(waiting_room(&side.queue(level), TICK * (1 << level), &below));
    client.queue(queue.bind_with(&name, "", waits(side.stop()))).await?;
    // An alternate exchange would do, but would let messages out early if the queue were deleted.
    declare_exchange(client, &below).await?.bind_with(&name, "", &waits(false.into())).await
}

async fn declare_exchange(client: &Client, name: &str) -> Result<Exchange> {
    client.exchange(ExchangeSpec::headers(name)).await
}

fn waiting_room(name: &str, wait: Duration, next_exchange: &str) -> QueueSpec {
    QueueSpec::quorum(name).message_ttl(wait).dead_letter_exchange(next_exchange)
}

fn at_least_once(spec: QueueSpec) -> QueueSpec {
    spec.argument("x-dead-letter-strategy", "at-least-once")
        .argument("x-overflow", "reject-publish")
}
