//! `leveret work`.

mod environment;
mod process;

use std::ffi::{OsStr, OsString};
use std::future::pending;
use std::io;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use leveret::jobs::{self, Job, Policy, Summary};
use leveret::{Backoff, Client};
use tokio::sync::watch;

use crate::context::Context;
use crate::envelope;
use crate::failure::Result;
use crate::flags::ConsumerFlags;
use crate::progress::Progress;
use process::Ended;

const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(60);

const EXAMPLES: &str = "\
Examples:
  leveret work --queue images --concurrency 4 -- ./resize --width 800
  leveret work --queue mail --max-attempts 5 --retry-delay 30s --permanent-exit 65 -- sendmail -t";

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
    /// Reject a job after its last attempt; a queue with no dead-letter exchange then discards it
    #[arg(long, conflicts_with = "dead_letter")]
    reject: bool,
    /// Run one job at a time, and retry it in place, so that none overtakes another
    #[arg(long, conflicts_with_all = ["concurrency", "prefetch_count"])]
    in_order: bool,
    /// An exit status that means "do not retry"; it can be repeated
    #[arg(long, value_name = "STATUS", value_parser = clap::value_parser!(u8).range(1..))]
    permanent_exit: Vec<u8>,
    /// What the command gets on standard input
    #[arg(long, short, value_enum, default_value_t = JobFormat::Raw)]
    format: JobFormat,
    /// What to run, with no shell. It finds the attempt, the properties and the headers in $LEVERET_*
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    endpoint: ConsumerFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum JobFormat {
    /// The body
    Raw,
    /// The whole message, as a line of JSON
    Envelope,
}

pub async fn run(args: &Args, context: &Context) -> Result<()> {
    let endpoint = args.endpoint.resolve(context)?;
    let policy = Policy {
        concurrency: Some(args.concurrency.get()),
        prefetch: endpoint.prefetch_count,
        max_attempts: Some(args.max_attempts.get()),
        backoff: Some(Backoff::new(args.retry_delay, args.retry_delay.max(LONGEST_RETRY_DELAY))),
        timeout: args.time_limit,
        dead_letter: args.dead_letter.clone(),
        reject: Some(args.reject),
        in_order: Some(args.in_order),
        ..Policy::default()
    };
    let work = async |client: &Client| {
        let queue = context.interruptible(args.endpoint.open(&endpoint, client)).await?;
        let (cannot_start, unusable) = watch::channel(None);
        let (command, done) = (args.command.clone(), Progress::start("done", false));
        let (format, permanent_exits) = (args.format, args.permanent_exit.clone());
        let runner = Arc::new(Runner {
            command,
            format,
            permanent_exits,
            done,
            retries: 0.into(),
            cannot_start,
        });
        let handler = runner.clone();
        let worker = queue.worker().policy(policy).shutdown_on(context.signals.first());
        let mut watcher = unusable.clone();
        let worker = worker.abort_on(async move { watcher.changed().await });
        let summary = worker.run(move |job| handler.clone().attempt(job)).await?;
        let cause = unusable.borrow().as_ref().map(|error| explain(&args.command[0], error));
        cause.map_or_else(|| runner.verdict(summary), |cause| Err(cause.into()))
    };
    context.connected(endpoint.builder(), work).await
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

struct Runner {
    command: Vec<OsString>,
    format: JobFormat,
    permanent_exits: Vec<u8>,
    done: Arc<Progress>,
    retries: AtomicU64,
    /// A command that cannot be started is no fault of the job's. It ends the worker, which would
    /// otherwise dead-letter the whole queue.
    cannot_start: watch::Sender<Option<io::Error>>,
}

impl Runner {
    async fn attempt(self: Arc<Self>, job: Job) -> Result<(), jobs::Failure> {
        self.retries.fetch_add((job.attempt() > 1).into(), Ordering::Relaxed);
        let mut envelope = Vec::new();
        if self.format == JobFormat::Envelope {
            envelope::write_delivery(&mut envelope, &job).map_err(jobs::Failure::permanent)?;
            envelope.push(b'\n');
        }
        let input = if self.format == JobFormat::Envelope { &envelope } else { job.body() };
        let Ended { status, last_errors } =
            match process::run(&self.command, environment::of(&job), input).await {
                Ok(ended) => ended,
                Err(error) => {
                    self.cannot_start.send_replace(Some(error));
                    pending().await
                }
            };
        if status.success() {
            self.done.advance(1);
            return Ok(());
        }
        let colon = if last_errors.is_empty() { "" } else { ": " };
        let text = format!("the command ended with {status}{colon}{last_errors}");
        let is_permanent =
            self.permanent_exits.iter().any(|it| status.code() == Some((*it).into()));
        Err(if is_permanent { jobs::Failure::permanent(text) } else { text.into() })
    }

    fn verdict(&self, summary: Summary) -> Result<()> {
        let Summary { succeeded, failed, dead_lettered, aborted, .. } = summary;
        let waiting = failed.saturating_sub(dead_lettered + self.retries.load(Ordering::Relaxed));
        if dead_lettered + waiting + aborted == 0 {
            return Ok(());
        }
        Err(format!(
            "{succeeded} succeeded, {dead_lettered} dead-lettered, {waiting} failed and still queued, \
             {aborted} aborted"
        )
        .into())
    }
}
