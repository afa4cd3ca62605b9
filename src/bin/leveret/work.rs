//! `leveret work`.

use std::ffi::{OsStr, OsString};
use std::future::pending;
use std::io;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use leveret::jobs::{Job, Policy, Summary};
use leveret::{Backoff, Client};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::sync::watch;

use crate::endpoint::EndpointFlags;
use crate::failure::Result;
use crate::progress::Progress;
use crate::session::Session;

const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(60);

const EXAMPLES: &str = "\
Examples:
  leveret work --queue images --concurrency 4 -- ./resize --width 800
  leveret work --queue mail --max-attempts 5 --retry-delay 30s -- sendmail -t";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// How many commands may run at once
    #[arg(long, short, value_name = "N", default_value = "5")]
    concurrency: NonZeroUsize,
    /// How many failed attempts send a job to the dead-letter queue
    #[arg(long, value_name = "N", default_value = "3")]
    max_attempts: NonZeroU32,
    /// The pause before the first retry; it doubles, up to a minute
    #[arg(long, value_name = "TIME", default_value = "1s")]
    #[arg(value_parser = humantime::parse_duration)]
    retry_delay: Duration,
    /// Kill a command that runs for longer, as a failed attempt [default: 14m]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    time_limit: Option<Duration>,
    /// Where a job goes after its last attempt [default: <queue>.dead]
    #[arg(long, value_name = "QUEUE")]
    dead_letter: Option<String>,
    /// What to run, with no shell. It reads the body, and finds its attempt in $LEVERET_ATTEMPT
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    endpoint: EndpointFlags,
}

pub async fn run(args: &Args, session: &Session) -> Result<()> {
    let endpoint = args.endpoint.resolve(session)?;
    endpoint.check()?;
    let policy = Policy {
        concurrency: Some(args.concurrency.get()),
        prefetch: endpoint.prefetch_count,
        max_attempts: Some(args.max_attempts.get()),
        backoff: Some(Backoff::new(args.retry_delay, args.retry_delay.max(LONGEST_RETRY_DELAY))),
        timeout: args.time_limit,
        dead_letter: args.dead_letter.clone(),
        ..Policy::default()
    };
    let work = async |client: &Client| {
        let queue = session.prepare(endpoint.queue_on(client)).await?;
        let (alarm, unusable) = watch::channel(None);
        let (command, done) = (args.command.clone(), Progress::start("done", false));
        let runner = Arc::new(Runner { command, done, retries: 0.into(), alarm });
        let handler = runner.clone();
        let worker = queue.worker().policy(policy).shutdown_on(session.stopped());
        let mut watcher = unusable.clone();
        let worker = worker.abort_on(async move { watcher.changed().await });
        let summary = worker.run(move |job| handler.clone().attempt(job)).await?;
        let cause = unusable.borrow().as_ref().map(|error| explain(&args.command[0], error));
        cause.map_or_else(|| runner.verdict(summary), |cause| Err(cause.into()))
    };
    session.connected(endpoint.builder(), work).await
}

/// The system says "not found" of a script that is there, too.
fn explain(program: &OsStr, error: &io::Error) -> String {
    let is_here = error.kind() == io::ErrorKind::NotFound && Path::new(program).is_file();
    let hint = match (is_here, program.as_encoded_bytes().contains(&b'/')) {
        (false, _) => "",
        (true, false) => "; put ./ before the name of a file in this folder",
        (true, true) => "; its #! line names no program, or ends with a Windows line break",
    };
    format!("cannot run {}: {error}{hint}", program.display())
}

/// The leader of a process group. If it is dropped while it runs, what it has started is killed too.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process_group(leader, Signal::KILL).ok();
        }
    }
}

struct Runner {
    command: Vec<OsString>,
    done: Arc<Progress>,
    retries: AtomicU64,
    /// A command that cannot be started is no fault of the job's. It ends the worker, which would
    /// otherwise dead-letter the whole queue.
    alarm: watch::Sender<Option<io::Error>>,
}

impl Runner {
    async fn attempt(self: Arc<Self>, job: Job) -> Result<(), String> {
        self.retries.fetch_add((job.attempt() > 1).into(), Ordering::Relaxed);
        match self.execute(&job).await {
            Ok(status) if status.success() => self.done.advance(1),
            Ok(status) => return Err(format!("the command ended with {status}")),
            Err(error) => {
                self.alarm.send_replace(Some(error));
                pending().await
            }
        }
        Ok(())
    }

    async fn execute(&self, job: &Job) -> io::Result<ExitStatus> {
        let child = Command::new(&self.command[0])
            .args(&self.command[1..])
            .env("LEVERET_ATTEMPT", job.attempt().to_string())
            .stdin(Stdio::piped())
            // Ctrl-C goes to a whole group, and should let running jobs finish.
            .process_group(0)
            .spawn()?;
        let Group(child) = &mut Group(child);
        let mut input = child.stdin.take().expect("standard input is piped");
        // The command need not read it all, so only its exit status counts.
        let feed = async move {
            input.write_all(job.body()).await.ok();
            drop(input);
            pending().await
        };
        tokio::select! {
            status = child.wait() => status,
            never = feed => never,
        }
    }

    fn verdict(&self, summary: Summary) -> Result<()> {
        let Summary { succeeded, failed, dead_lettered, aborted, .. } = summary;
        let waiting = failed.saturating_sub(dead_lettered + self.retries.load(Ordering::Relaxed));
        if dead_lettered + waiting + aborted == 0 {
            return Ok(());
        }
        Err(format!(
            "{succeeded} succeeded, {dead_lettered} dead-lettered, {waiting} left for a retry, \
             {aborted} aborted"
        )
        .into())
    }
}
