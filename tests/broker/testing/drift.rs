//! Random topologies and operations must end alike on the stand-in and on RabbitMQ.
//!
//! `DRIFT_SEEDS` sets the number of scripts. The same number always gives the same scripts.

use leveret::testing::Broker;
use leveret::{Channel, Client, Delivery, ExchangeSpec, Message, QueueSpec, Result, Table, Value};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::{Vhost, eventually_eq};

const EXCHANGES: &[&str] = &["x0", "x1", "x2"];
const QUEUES: &[&str] = &["q0", "q1", "q2"];
/// It has no limit, so its depth shows when RabbitMQ has finished dead-lettering.
const DEAD: &str = "dead";

type Name = &'static str;

#[derive(Clone, Debug)]
enum Step {
    DeclareExchange(ExchangeSpec),
    DeclareQueue(QueueSpec),
    Bind { source: Name, destination: Name, key: Name, arguments: Table },
    Unbind { source: Name, queue: Name, key: Name },
    Publish { exchange: Name, key: Name, message: Message },
    Get(Name, Verdict),
    Purge(Name),
    Delete(Name),
}

#[derive(Clone, Copy, Debug)]
enum Verdict {
    Ack,
    Requeue,
    Reject,
}

fn exchange(name: Name) -> impl Strategy<Value = Step> {
    let kind = select(&["direct", "fanout", "topic", "topic", "headers"][..]);
    (kind, prop::option::weighted(0.3, select(EXCHANGES))).prop_map(move |(kind, alternate)| {
        let spec = ExchangeSpec::of_type(name, kind);
        Step::DeclareExchange(alternate.into_iter().fold(spec, ExchangeSpec::alternate))
    })
}

fn queue(name: Name) -> impl Strategy<Value = Step> {
    (0..4, 0..4).prop_map(move |(kind, limit)| {
        let spec = match kind {
            0 => QueueSpec::quorum(name).argument("x-delivery-limit", 1),
            1 => QueueSpec::classic(name).max_priority(2),
            _ => QueueSpec::classic(name),
        };
        let spec = match limit {
            0 => spec.max_length(3).drop_oldest(),
            1 => spec.max_bytes(8).drop_oldest(),
            // When a full quorum queue starts to refuse is a race.
            2 if kind > 0 => spec.max_length(2),
            _ => spec,
        };
        let dying = spec.clone().dead_letter_exchange("").dead_letter_routing_key(DEAD);
        // The dead letters of two queues would race.
        Step::DeclareQueue(if name == QUEUES[0] { dying } else { spec })
    })
}

fn headers() -> impl Strategy<Value = Table> {
    let value = prop_oneof![Just(Value::I32(1)), Just(Value::I64(1)), Just("one".into())];
    prop::collection::vec((select(&["a", "b"][..]), value), 0..3).prop_map(Table::from_iter)
}

fn bind() -> impl Strategy<Value = Step> {
    let destination = prop_oneof![3 => select(QUEUES), 1 => select(EXCHANGES)];
    let key = select(&["", "a", "a.b", "*", "a.*", "#", "#.b", "a.#", "*.#.b"][..]);
    let arguments = (headers(), select(&["", "", "all", "any"][..])).prop_map(|(table, mode)| {
        if mode.is_empty() { table } else { table.with("x-match", mode) }
    });
    (select(EXCHANGES), destination, key, arguments).prop_map(
        |(source, destination, key, arguments)| Step::Bind { source, destination, key, arguments },
    )
}

fn step() -> impl Strategy<Value = Step> {
    let key = || select(&["", "a", "b", "a.b", "a.c.b"][..]);
    let route = prop_oneof![2 => (select(EXCHANGES), key()), 1 => (Just(""), select(QUEUES))];
    let message = (0..1000_u32, headers(), 0..4_u8).prop_map(|(body, headers, priority)| {
        Message::text(body.to_string()).headers(&headers).priority(priority)
    });
    let verdict = select(&[Verdict::Ack, Verdict::Requeue, Verdict::Requeue, Verdict::Reject][..]);
    prop_oneof![
        30 => (route, message).prop_map(|((exchange, key), message)| Step::Publish { exchange, key, message }),
        20 => (select(QUEUES), verdict).prop_map(|(queue, verdict)| Step::Get(queue, verdict)),
        4 => bind(),
        2 => (select(EXCHANGES), select(QUEUES), key()).prop_map(|(source, queue, key)| Step::Unbind { source, queue, key }),
        2 => select(EXCHANGES).prop_flat_map(exchange),
        2 => select(QUEUES).prop_flat_map(queue),
        1 => select(QUEUES).prop_map(Step::Purge),
        1 => select([QUEUES, EXCHANGES].concat()).prop_map(Step::Delete),
    ]
}

/// It leaves the broker as it found it.
fn script() -> impl Strategy<Value = Vec<Step>> {
    let exchanges: Vec<_> = EXCHANGES.iter().copied().map(exchange).collect();
    let queues: Vec<_> = QUEUES.iter().copied().map(queue).collect();
    let (binds, steps) = (prop::collection::vec(bind(), 8), prop::collection::vec(step(), 50));
    (exchanges, queues, binds, steps).prop_map(|(exchanges, queues, binds, steps)| {
        let dead = vec![Step::DeclareQueue(QueueSpec::classic(DEAD))];
        let reads = vec![Step::Get(DEAD, Verdict::Ack); 6];
        let deletes = [QUEUES, EXCHANGES, &[DEAD]].concat().into_iter().map(Step::Delete).collect();
        [dead, exchanges, queues, binds, steps, reads, deletes].concat()
    })
}

struct Side(Client, Option<Channel>);

impl Side {
    /// What the caller is told.
    async fn play(&mut self, step: &Step) -> String {
        let channel = match self.1.take() {
            Some(channel) => channel,
            None => self.0.channel().await.unwrap(),
        };
        let outcome = play(&channel, step.clone()).await;
        // A channel that has outlived a queue can crash on a new one with its name.
        self.1 = (outcome.is_ok() && !matches!(step, Step::Delete(_))).then_some(channel);
        outcome.unwrap_or_else(|error| format!("{:?} {:?}", error.kind(), error.code()))
    }

    async fn depths(&mut self, queues: &[String]) -> Vec<String> {
        let mut depths = Vec::new();
        for queue in queues {
            depths.push(self.play(&Step::DeclareQueue(QueueSpec::named(queue).existing())).await);
        }
        depths
    }
}

async fn play(channel: &Channel, step: Step) -> Result<String> {
    let none = Table::new();
    match step {
        Step::DeclareExchange(spec) => channel.exchange_declare(spec).await?,
        Step::DeclareQueue(spec) => return Ok(format!("{:?}", channel.queue_declare(spec).await?)),
        Step::Bind { source, destination, key, arguments } if QUEUES.contains(&destination) => {
            channel.queue_bind(destination, source, key, &arguments).await?;
        }
        Step::Bind { source, destination, key, arguments } => {
            channel.exchange_bind(destination, source, key, &arguments).await?;
        }
        Step::Unbind { source, queue, key } => {
            channel.queue_unbind(queue, source, key, &none).await?
        }
        Step::Publish { exchange, key, message } => {
            channel.confirm_select().await?;
            channel.publish(exchange, key, message).await?;
        }
        Step::Get(queue, verdict) => {
            let Some(delivery) = channel.get(queue).await? else { return Ok("empty".into()) };
            let seen = describe(&delivery)?;
            match verdict {
                Verdict::Ack => delivery.ack()?,
                Verdict::Requeue => delivery.requeue()?,
                Verdict::Reject => delivery.reject()?,
            }
            return Ok(seen);
        }
        Step::Purge(queue) => return Ok(channel.queue_purge(queue).await?.to_string()),
        Step::Delete(name) if EXCHANGES.contains(&name) => {
            channel.exchange_delete(name, false).await?
        }
        Step::Delete(queue) => _ = channel.queue_delete(queue, false, false).await?,
    }
    Ok("done".into())
}

/// All but the time of a death, and headers that differ among RabbitMQ's versions.
fn describe(delivery: &Delivery) -> Result<String> {
    let mut deaths = delivery.header("x-death")?;
    if let Some(Value::Array(deaths)) = &mut deaths
        && let [Value::Table(death)] = &mut deaths[..]
    {
        death.remove("time");
    }
    let route = (delivery.exchange(), delivery.routing_key());
    let headers = (delivery.header("a")?, delivery.header_text("x-first-death-reason"), deaths);
    Ok(format!("{:?}", (delivery.text()?, route, delivery.delivery_count(), headers)))
}

#[tokio::test]
async fn random_scripts_end_alike_on_both() -> Result<()> {
    let (vhost, stand_in) = (Vhost::new().await, Broker::new());
    let mut real = Side(leveret::connect(vhost.url()).await?, None);
    let mut model = Side(stand_in.connect().await?, None);
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() });
    let seeds = std::env::var("DRIFT_SEEDS").map_or(6, |seeds| seeds.parse().expect("a number"));
    for seed in 0..seeds {
        let script = script().new_tree(&mut runner).unwrap().current();
        for (index, step) in script.iter().enumerate() {
            let so_far = format!("script {seed}, after {:?}", &script[..=index]);
            assert_eq!(model.play(step).await, real.play(step).await, "{so_far}");
            let queues = stand_in.queues();
            let depths = model.depths(&queues).await;
            eventually_eq(&so_far, depths, async || real.depths(&queues).await).await;
        }
    }
    Ok(())
}
