//! The top of the command line. Each command keeps its own flags.

use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};
use clap_complete::Shell;

use crate::context::BrokerFlags;
use crate::{check, console, consume, declare, failure, publish, relay, revive, tidy, work};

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
    /// Send dead letters back to the queues that they died in, with their attempts reset
    Revive(revive::Args),
    /// Show what the broker says of itself and of a queue
    Check(check::Args),
    /// Create a queue or an exchange, or all that a definitions file lists
    Declare(declare::Args),
    /// Bind a queue or an exchange to an exchange
    #[command(
        after_help = "Examples:\n  leveret bind --exchange logs --queue errors -k '*.error' -k '*.fatal'"
    )]
    Bind(tidy::BindArgs),
    /// Remove a binding
    #[command(
        after_help = "Examples:\n  leveret unbind --exchange logs --queue errors -k '*.fatal'"
    )]
    Unbind(tidy::BindArgs),
    /// Discard the messages that wait in a queue
    Purge(tidy::PurgeArgs),
    /// Delete a queue with its messages, or an exchange
    Delete(tidy::DeleteArgs),
    /// Print the completion script for a shell
    #[command(after_help = "Examples:\n  source <(leveret completions bash)")]
    Completions(CompletionsArgs),
}

#[derive(clap::Args)]
pub struct CompletionsArgs {
    pub shell: Shell,
    // These take the flags that other commands have out of the help.
    #[arg(long, hide = true)]
    url: Option<String>,
    #[arg(long, hide = true, value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
}

impl CompletionsArgs {
    pub fn names_broker(&self, global: &BrokerFlags) -> bool {
        self.url.is_some() || global.url.is_some() || self.timeout.or(global.timeout).is_some()
    }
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
