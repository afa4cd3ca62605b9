//! The top of the command line. Each command keeps its own flags.

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use clap_complete::Shell;

use crate::session::BrokerFlags;
use crate::{check, console, consume, failure, publish, relay, revive, work};

const EXAMPLES: &str = "\
Examples:
  export RABBITMQ_URL=amqp://localhost
  echo hello | leveret publish --queue greetings
  leveret consume --queue greetings --count 1

The exit status is 0 if every message succeeded, 1 if not, and 2 for wrong usage.";

/// Publishes, consumes and moves RabbitMQ messages without losing any
#[derive(Parser)]
#[command(name = "leveret", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub broker: BrokerFlags,
}

#[derive(Subcommand)]
pub enum Command {
    /// Publish files or standard input, and wait for the broker's confirms
    Publish(publish::Args),
    /// Print messages, and remove each once it is written
    Consume(consume::Args),
    /// Move messages to another queue, exchange or broker
    Move(relay::Args),
    /// Run a command for each job, with retries and dead letters
    Work(work::Args),
    /// Send dead letters back to the queues that they failed in, with their attempts reset
    Revive(revive::Args),
    /// Show what the broker says of itself and of a queue
    Check(check::Args),
    /// Print the completion script for a shell
    #[command(after_help = "Examples:\n  source <(leveret completions bash)")]
    Completions { shell: Shell },
}

/// Shows the help that was asked for, or a mistake. clap quotes a stray argument, which may be a
/// URL with a password.
pub fn explain(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() {
        return error.print().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    error.to_string().lines().for_each(console::line);
    ExitCode::from(failure::WRONG_USAGE)
}
