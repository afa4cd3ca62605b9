//! Starting an example, and talking to it.

// Builds with fewer features leave out the tests that use some of this.
#![cfg_attr(not(feature = "serde"), allow(dead_code))]

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::support::{Vhost, in_time};

const FEATURES: [(&str, bool); 9] = [
    ("cli", cfg!(feature = "cli")),
    ("default", cfg!(feature = "default")),
    ("internals", cfg!(feature = "internals")),
    ("json", cfg!(feature = "json")),
    ("metrics", cfg!(feature = "metrics")),
    ("otel", cfg!(feature = "otel")),
    ("serde", cfg!(feature = "serde")),
    ("testing", cfg!(feature = "testing")),
    ("tls", cfg!(feature = "tls")),
];

/// `cargo run` with the features of this build, so that it finds the example built already.
pub fn example(name: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["run", "--quiet", "--frozen", "--no-default-features", "--example", name]);
    let enabled = FEATURES.iter().filter(|(_, is_enabled)| *is_enabled);
    cargo.args(enabled.flat_map(|(feature, _)| ["--features", feature])).arg("--");
    // Build scripts watch these, and would run again.
    let inherited = std::env::vars().map(|(name, _)| name);
    for name in inherited.filter(|it| it.starts_with("CARGO_PKG") || it.starts_with("CARGO_MANI")) {
        cargo.env_remove(name);
    }
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).kill_on_drop(true);
    cargo
}

/// The standard output of a success, or the standard error of a failure.
pub async fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// An example that is running.
pub struct Program {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
    printed: Vec<String>,
}

#[derive(Debug)]
pub struct Ending {
    pub printed: Vec<String>,
    pub complaint: String,
}

impl Program {
    /// Starts the example with `url` as its `RABBITMQ_URL`.
    pub fn start(name: &str, url: &str, arguments: &[&str]) -> Self {
        let mut command = example(name);
        command.args(arguments).env("RABBITMQ_URL", url);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, output, printed: Vec::new() }
    }

    /// Starts the example with the path of a file that holds `config`.
    pub fn configured(name: &str, vhost: &Vhost, url: &str, config: &str) -> Self {
        let path = vhost.broker().folder().join(format!("{}.{name}", vhost.name()));
        std::fs::write(&path, config).unwrap();
        Self::start(name, url, &[path.to_str().unwrap()])
    }

    pub async fn feed(&mut self, input: &str) {
        self.child.stdin.as_mut().unwrap().write_all(input.as_bytes()).await.unwrap();
    }

    /// Waits until the program has printed a line that begins with `start`, now or earlier.
    pub async fn expect(&mut self, start: &str) {
        while !self.printed.iter().any(|line| line.starts_with(start)) {
            if !self.read_line(start).await {
                let errors = self.child.stderr.as_mut().unwrap();
                let mut complaint = Vec::new();
                tokio::io::copy(errors, &mut complaint).await.unwrap();
                panic!("{start:?} is not in {:?}: {}", self.printed, complaint.escape_ascii());
            }
        }
    }

    /// What follows `start` in the line that [`expect`](Self::expect) waits for.
    #[cfg(all(feature = "json", feature = "metrics"))]
    pub async fn after(&mut self, start: &str) -> String {
        self.expect(start).await;
        self.printed.iter().find_map(|line| line.strip_prefix(start)).unwrap().into()
    }

    /// Sends SIGINT, expects a clean exit, and returns all that was printed.
    pub async fn press_ctrl_c(self) -> Vec<String> {
        let id = self.child.id().unwrap().to_string();
        run(Command::new("sh").args(["-c", r#"kill -INT "$0""#, &id])).await.unwrap();
        self.end_with(0).await.printed
    }

    /// Closes the input, and expects the program to exit with this status.
    pub async fn end_with(mut self, status: i32) -> Ending {
        self.child.stdin = None;
        while self.read_line("the program's end").await {}
        let output = self.child.wait_with_output().await.unwrap();
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{:?} {complaint}", self.printed);
        Ending { printed: self.printed, complaint }
    }

    async fn read_line(&mut self, awaited: &str) -> bool {
        let line = in_time(awaited, self.output.next_line()).await.unwrap();
        line.map(|line| self.printed.push(line)).is_some()
    }
}
