//! One measurement: a queue is prepared, a child process works on it, and the broker is asked
//! whether the work was done.

use std::{
    env,
    io::{BufRead, BufReader},
    process::{self, Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use amq_protocol::types::{AMQPValue, FieldTable};
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::{
    contenders,
    link::Link,
    meter::Figures,
    null_broker,
    run::{QUEUE, Run},
    wire::method,
    workload::{self, Broker, Workload},
};

/// Far longer than any measurement: a child that is still there has hung.
const CHILD_DEADLINE: Duration = Duration::from_secs(120);
/// A queue's length can lag behind its confirms and acks.
const SETTLING_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Trial {
    pub workload: Workload,
    pub contender: &'static str,
    pub count: u64,
    pub threads: usize,
}

impl Trial {
    pub fn measure(&self) -> Result<Figures> {
        let setting = |name| env::var(name).with_context(|| format!("{name} is not set"));
        let (url, _null_broker) = match self.workload.broker {
            Broker::Absent => return self.in_child(""),
            Broker::Null => {
                let mut broker = Killed(self.child(Role::NullBroker, "")?.spawn()?);
                let output = BufReader::new(broker.0.stdout.take().context("no pipe")?);
                let url = output.lines().next().context("no null broker")??;
                (url, Some(broker))
            }
            _ => (setting("RABBITMQ_URL")?, None),
        };
        let (before, after) = self.workload.queue_lengths(self.count);
        let filling = Workload { window: 1_000, ..self.workload };
        let filler = Run::new(filling, before, 1, url.clone());
        let mut link = Link::open(&filler)?;
        if self.workload.broker != Broker::Null {
            renew_queue(&mut link, self.workload.broker)?;
            link.publish(&filler)?;
        }
        await_length(&mut link, before)?;
        let figures = match self.workload.broker {
            Broker::Tls => self.in_child(&setting("RABBITMQ_TLS_URL")?)?,
            _ => self.in_child(&url)?,
        };
        await_length(&mut link, after)?;
        link.close()?;
        Ok(figures)
    }

    fn in_child(&self, url: &str) -> Result<Figures> {
        let role = Role::Contender(self.contender.to_owned());
        let output = self.child(role, url)?.output()?;
        ensure!(output.status.success(), "{}", output.status);
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    fn child(&self, role: Role, url: &str) -> Result<Command> {
        let order = Order {
            role,
            workload: self.workload.name.to_owned(),
            count: self.count,
            threads: self.threads,
            url: url.to_owned(),
        };
        let mut command = Command::new(env::current_exe()?);
        command.env(Order::VARIABLE, serde_json::to_string(&order)?);
        command.stdout(Stdio::piped()).stderr(Stdio::inherit());
        Ok(command)
    }
}

fn renew_queue(link: &mut Link, broker: Broker) -> Result<()> {
    link.call(method!(Queue queue::Delete { queue: QUEUE.into(), ..Default::default() }))?;
    let mut arguments = FieldTable::default();
    if broker == Broker::Quorum {
        let quorum = AMQPValue::LongString("quorum".into());
        arguments.insert("x-queue-type".into(), quorum);
    }
    link.call(method!(Queue queue::Declare {
        queue: QUEUE.into(),
        durable: true,
        arguments,
        ..Default::default()
    }))?;
    Ok(())
}

/// Waits for the consumers to go too, since unacknowledged messages count only once they have.
fn await_length(link: &mut Link, expected: u64) -> Result<()> {
    let deadline = Instant::now() + SETTLING_DEADLINE;
    loop {
        let queue = QUEUE.into();
        let check = method!(Queue queue::Declare { queue, passive: true, ..Default::default() });
        match link.call(check)? {
            method!(Queue queue::DeclareOk { message_count, consumer_count: 0, .. })
                if u64::from(message_count) == expected =>
            {
                return Ok(());
            }
            reply if Instant::now() > deadline => bail!("expected {expected} messages: {reply:?}"),
            _ => thread::sleep(Duration::from_millis(5)),
        }
    }
}

/// A child that ends when this is dropped.
struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// What a child process is to do.
#[derive(Serialize, Deserialize)]
pub struct Order {
    role: Role,
    workload: String,
    count: u64,
    threads: usize,
    url: String,
}

#[derive(Serialize, Deserialize)]
enum Role {
    Contender(String),
    NullBroker,
}

impl Order {
    /// The environment variable that makes this program a child.
    pub const VARIABLE: &str = "LEVERET_BENCH_ORDER";

    pub fn obey(self) -> Result<()> {
        thread::spawn(|| {
            thread::sleep(CHILD_DEADLINE);
            eprintln!("still running after {CHILD_DEADLINE:?}");
            process::exit(1);
        });
        let workload = (workload::all().into_iter())
            .find(|workload| workload.name == self.workload)
            .context("no such workload")?;
        let run = Run::new(workload, self.count, self.threads, self.url);
        let run = Box::leak(Box::new(run));
        let Role::Contender(name) = self.role else {
            return null_broker::serve(run);
        };
        let contender = contenders::ALL.iter().find(|c| c.name == name);
        (contender.context("no such contender")?.run)(run)?;
        println!("{}", serde_json::to_string(&run.finish()?)?);
        Ok(())
    }
}
