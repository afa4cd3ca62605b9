//! What the kernel and the broker allow.

use anyhow::Result;

use crate::{
    contender::Contender,
    link::Link,
    run::Run,
    workload::{Broker, Consuming, Job, Publishing, Workload},
};

pub const CONTENDER: Contender = Contender { name: "floor", takes_part, run };

/// Having no interfaces or threads to compare, it runs only the plain workloads.
fn takes_part(workload: &Workload) -> bool {
    let plain = matches!(
        workload.job,
        Job::Publish(Publishing::Submit | Publishing::FromTasks) | Job::Consume(Consuming::Recv)
    );
    plain && workload.threads.contains(&1) && workload.broker != Broker::Tls
}

fn run(run: &Run) -> Result<()> {
    let mut link = Link::open(run)?;
    match run.workload.job {
        Job::Consume(_) => link.consume(run)?,
        _ => link.publish(run)?,
    }
    link.close()
}
