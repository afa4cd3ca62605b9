//! What is measured, and the targets: one table.

use clap::ValueEnum;

use crate::target::{Rival::*, Target, Target::*};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

#[rustfmt::skip]
pub fn all() -> Vec<Workload> {
    use {Broker::*, Consuming::*, Job::*, Publishing::*};

    const A_THIRD_OF_AMQPRS: Target = Cpu(1.0 / 3.0, Named("amqprs"));
    const FLOOR_RATE: Target = Rate(0.95, Named("floor"));
    const SMALL: Target = PeakMib(10.0);
    const NEAR_FLOOR: &[Target] = &[Cpu(1.3, Named("floor")), FLOOR_RATE];

    let headline = |name, job, body, window, count| Workload::new(Set::Headline, name, job, body, window, count);
    let wide = |name, job, body, window, count| Workload::new(Set::Wide, name, job, body, window, count).aim(&[Cpu(1.0, BestPeer)]);
    let worker = |name, job, body, window, count| wide(name, job, body, window, count).aim(&[Cpu(1.0, BestPeer), Rate(0.8, Named("leveret-recv"))]);
    let memory = |name, job, body, window, count| Workload::new(Set::Memory, name, job, body, window, count).aim(&[SMALL]);

    vec![
        //       name                                      job                       body      window count
        headline("publish 64 B, 1,000 in flight",          Publish(Submit),          64,       1_000, 40_000).aim(&[A_THIRD_OF_AMQPRS, FLOOR_RATE, Rate(2.0, Named("lapin")), Rate(2.0, Named("lapin-serial")), SMALL]),
        headline("publish 1 KiB, 1,000 in flight",         Publish(Submit),          KIB,      1_000, 25_000).aim(&[A_THIRD_OF_AMQPRS, FLOOR_RATE]),
        headline("consume 64 B, prefetch 100",             Consume(Recv),            64,       100,   40_000).aim(&[A_THIRD_OF_AMQPRS, Rate(1.4, Named("amqprs")), Rate(3.0, Named("lapin")), Rate(3.0, Named("lapin-serial")), SMALL]),
        headline("consume 1 KiB, prefetch 1,000",          Consume(Recv),            KIB,      1_000, 25_000).aim(NEAR_FLOOR),
        headline("publish 64 KiB, 100 in flight",          Publish(Submit),          64 * KIB, 100,   5_000).aim(NEAR_FLOOR),
        headline("consume 64 KiB, prefetch 100",           Consume(Recv),            64 * KIB, 100,   5_000).aim(NEAR_FLOOR),
        headline("publish 64 B, one at a time",            Publish(FromTasks),       64,       1,     2_500).aim(&[Cpu(1.5, Named("floor")), FLOOR_RATE]),
        headline("null broker: publish 64 B",              Publish(Submit),          64,       1_000, 10_000).on(Null).aim(&[Rate(10.0, BestPeer)]),
        headline("null broker: consume 64 B",              Consume(Recv),            64,       1_000, 10_000).on(Null).aim(&[Rate(10.0, BestPeer)]),

        wide("publish from 1 task",                        Publish(FromTasks),       64,       1,     1_500).two_threads(),
        wide("publish from 10 tasks",                      Publish(FromTasks),       64,       10,    12_000).two_threads(),
        wide("publish from 1,000 tasks",                   Publish(FromTasks),       64,       1_000, 40_000).two_threads(),
        wide("publish by submit",                          Publish(Submit),          64,       1_000, 40_000).two_threads(),
        wide("publish in batches",                         Publish(Batch),           64,       1_000, 40_000),
        wide("publish on a plain channel",                 Publish(PlainChannel),    64,       1_000, 40_000),
        wide("publish, half unroutable",                   Publish(HalfUnroutable),  64,       1_000, 40_000),
        wide("consume by recv",                            Consume(Recv),            64,       100,   30_000).two_threads(),
        wide("consume by recv_many",                       Consume(RecvMany),        64,       100,   30_000),
        wide("consume as a Stream",                        Consume(Stream),          64,       100,   30_000),
        wide("consume, acks out of order from 16 tasks",   Consume(AckFromTasks(16)), 64,      100,   30_000).two_threads(),
        wide("consume behind one held delivery",           Consume(BehindHeld),      64,       100,   30_000),
        wide("consume with 100 consumers",                 Consume(Consumers(100)),  64,       1_000, 30_000).two_threads(),
        worker("worker, prefetch 10",                      Consume(Worker),          64,       10,    15_000),
        worker("worker, prefetch 100",                     Consume(Worker),          64,       100,   30_000),
        wide("publish 0 B",                                Publish(Submit),          0,        1_000, 40_000),
        wide("consume 0 B",                                Consume(Recv),            0,        100,   30_000),
        wide("publish 8 KiB",                              Publish(Submit),          8 * KIB,  1_000, 16_000),
        wide("consume 8 KiB",                              Consume(Recv),            8 * KIB,  100,   12_000),
        wide("publish 1 MiB",                              Publish(Submit),          MIB,      16,    500),
        wide("consume 1 MiB",                              Consume(Recv),            MIB,      16,    400),
        wide("publish 15 MiB",                             Publish(Submit),          15 * MIB, 2,     24),
        wide("consume 15 MiB",                             Consume(Recv),            15 * MIB, 2,     24),
        wide("publish 20 headers",                         Publish(Submit),          64,       1_000, 20_000).headers(20),
        wide("consume 20 headers",                         Consume(Recv),            64,       100,   16_000).headers(20),
        wide("publish over TLS",                           Publish(Submit),          64,       1_000, 30_000).on(Tls),
        wide("consume over TLS",                           Consume(Recv),            64,       100,   20_000).on(Tls),
        wide("publish to a quorum queue",                  Publish(Submit),          64,       1_000, 20_000).on(Quorum),
        wide("consume from a quorum queue",                Consume(Recv),            64,       100,   16_000).on(Quorum),
        wide("connect, declare, publish, close",           Visit,                    64,       1,     200),
        wide("codec: encode",                              Encode,                   64,       1,     10_000).on(Absent).headers(3).aim(&[Rate(3.0, BestPeer)]),
        wide("codec: decode",                              Decode,                   64,       1,     10_000).on(Absent).headers(3).aim(&[Rate(3.0, BestPeer)]),

        memory("publish 64 B, ten times the count",        Publish(Submit),          64,       1_000, 400_000),
        memory("consume 64 B, ten times the backlog",      Consume(Recv),            64,       100,   400_000),
    ]
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub set: Set,
    pub name: &'static str,
    pub job: Job,
    /// Bytes in each body.
    pub body: usize,
    /// Text headers on each message.
    pub headers: usize,
    /// The most messages unconfirmed or unacknowledged at once, over all tasks and consumers.
    pub window: u16,
    /// Messages in a measurement. Without RabbitMQ, only where the search for a count starts.
    pub count: u64,
    pub broker: Broker,
    /// The runtime sizes to try. Each contender keeps its fastest.
    pub threads: &'static [usize],
    pub targets: &'static [Target],
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Set {
    Headline,
    Wide,
    /// Long runs that are only about peak memory, so they get one round.
    Memory,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    Publish(Publishing),
    Consume(Consuming),
    /// Connect, declare the queue, publish one confirmed message and close.
    Visit,
    /// Turn a ready-made publish into frames.
    Encode,
    /// Parse a delivery's frames and read every field.
    Decode,
}

/// How messages are published. A client that lacks the interface uses its best equivalent.
#[derive(Clone, Copy, PartialEq)]
pub enum Publishing {
    /// One task keeps the window full.
    Submit,
    /// A task for each place in the window, each awaiting its confirm before it publishes again.
    FromTasks,
    /// A window of messages to a call.
    Batch,
    /// As `Submit`, through the protocol-level interface.
    PlainChannel,
    /// As `Submit`, but the broker returns every second message.
    HalfUnroutable,
}

/// How deliveries are taken. Each is acknowledged by a call of its own.
#[derive(Clone, Copy, PartialEq)]
pub enum Consuming {
    Recv,
    RecvMany,
    Stream,
    /// Deliveries are dealt out to this many tasks, so that acks come out of order.
    AckFromTasks(usize),
    /// The first delivery is acknowledged last.
    BehindHeld,
    /// This many consumers share the queue and the window, each in its own task.
    Consumers(u16),
    /// An empty handler, half as many at once as the window. Other clients use a plain consumer.
    Worker,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Broker {
    /// RabbitMQ, with a durable classic queue.
    Classic,
    /// As `Classic`, over TLS.
    Tls,
    Quorum,
    Null,
    Absent,
}

impl Workload {
    fn new(set: Set, name: &'static str, job: Job, body: usize, window: u16, count: u64) -> Self {
        Self {
            set,
            name,
            job,
            body,
            headers: 0,
            window,
            count,
            broker: Broker::Classic,
            threads: &[1],
            targets: &[],
        }
    }

    pub fn on(mut self, broker: Broker) -> Self {
        if broker == Broker::Null && self.threads == [1] {
            self.threads = &[1, 2];
        }
        Self { broker, ..self }
    }

    fn two_threads(self) -> Self {
        let threads = &[2];
        Self { threads, ..self }
    }

    fn headers(self, headers: usize) -> Self {
        Self { headers, ..self }
    }

    fn aim(self, targets: &'static [Target]) -> Self {
        Self { targets, ..self }
    }

    pub fn is_codec(&self) -> bool {
        matches!(self.job, Job::Encode | Job::Decode)
    }

    pub fn consumers(&self) -> u16 {
        match self.job {
            Job::Consume(Consuming::Consumers(consumers)) => consumers,
            _ => 1,
        }
    }

    /// Each consumer's share of the window.
    pub fn prefetch(&self) -> u16 {
        self.window / self.consumers()
    }

    /// How many of `count` messages the broker returns.
    pub fn unroutable(&self, count: u64) -> u64 {
        match self.job {
            Job::Publish(Publishing::HalfUnroutable) => count / 2,
            _ => 0,
        }
    }

    /// The queue's length before and after a measurement of `count` messages.
    pub fn queue_lengths(&self, count: u64) -> (u64, u64) {
        match self.job {
            Job::Consume(_) => (count, 0),
            _ => (0, count - self.unroutable(count)),
        }
    }
}
