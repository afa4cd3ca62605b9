//! The `leveret` command. `docs/cli.md` is its manual.

#![forbid(unsafe_code)]

mod args;
mod check;
mod condition;
mod console;
mod consume;
mod context;
mod declare;
mod depth;
mod envelope;
mod failure;
mod flags;
mod input;
mod json_layout;
mod log;
mod plain;
mod progress;
mod properties;
mod publish;
mod relay;
mod revive;
mod signals;
mod tidy;
mod transfer;
mod work;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;

use args::{Cli, Command};
use context::Context;
use failure::{Failure, Result};
use signals::Signals;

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
        let context = Context { flags: cli.broker, signals: Signals::listen()? };
        tokio::select! {
            result = dispatch(cli.command, &context) => result,
            () = context.signals.second() => Err("stopped at once by a second signal".into()),
        }
    });
    // A write to a pipe that nobody reads never ends.
    runtime.shutdown_background();
    result
}

async fn dispatch(command: Command, context: &Context) -> Result<()> {
    match command {
        Command::Publish(args) => publish::run(&args, context).await,
        Command::Consume(args) => consume::run(&args, context).await,
        Command::Move(args) => relay::run(&args, context).await,
        Command::Work(args) => work::run(&args, context).await,
        Command::Revive(args) => revive::run(&args, context).await,
        Command::Check(args) => check::run(&args, context).await,
        Command::Declare(args) => declare::run(&args, context).await,
        Command::Bind(args) => tidy::bind(&args, context).await,
        Command::Unbind(args) => tidy::unbind(&args, context).await,
        Command::Purge(args) => tidy::purge(&args, context).await,
        Command::Delete(args) => tidy::delete(&args, context).await,
        Command::Completions(args) if args.names_broker(&context.flags) => {
            Err(Failure::usage("completions takes no --url and no --timeout"))
        }
        Command::Completions(args) => print_completions(args.shell),
    }
}

fn print_completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "leveret", &mut script);
    Ok(console::print(&script)?)
}
