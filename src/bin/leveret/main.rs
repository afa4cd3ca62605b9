//! The `leveret` command. `docs/cli.md` is its manual.

#![forbid(unsafe_code)]

mod args;
mod check;
mod console;
mod consume;
mod endpoint;
mod envelope;
mod failure;
mod input;
mod intake;
mod log;
mod progress;
mod properties;
mod publish;
mod relay;
mod revive;
mod session;
mod window;
mod work;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;

use args::{Cli, Command};
use failure::{Failure, Result};
use session::Session;

fn main() -> ExitCode {
    match Cli::try_parse() {
        Ok(cli) => run(cli).map_or_else(Failure::report, |()| ExitCode::SUCCESS),
        Err(error) => args::explain(&error),
    }
}

fn run(cli: Cli) -> Result<()> {
    log::install();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        let session = Session::start(cli.broker)?;
        tokio::select! {
            result = dispatch(cli.command, &session) => result,
            () = session.abandoned() => Err("stopped at once by a second signal".into()),
        }
    });
    // A write to a pipe that nobody reads never ends.
    runtime.shutdown_background();
    result
}

async fn dispatch(command: Command, session: &Session) -> Result<()> {
    match command {
        Command::Publish(args) => publish::run(&args, session).await,
        Command::Consume(args) => consume::run(&args, session).await,
        Command::Move(args) => relay::run(&args, session).await,
        Command::Work(args) => work::run(&args, session).await,
        Command::Revive(args) => revive::run(&args, session).await,
        Command::Check(args) => check::run(&args, session).await,
        Command::Completions { shell } => print_completions(shell),
    }
}

fn print_completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "leveret", &mut script);
    console::print(&script)
}
