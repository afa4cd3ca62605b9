//! The life of one RabbitMQ node, by way of `scripts/broker-node`. Every call here blocks.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, fs, process};

use super::script::{output_of, script};

#[derive(Debug)]
pub(super) struct Node {
    pub folder: Folder,
    pub port: u16,
    pub tls_port: u16,
    pub tls_url: String,
}

impl Node {
    /// Creates and starts a node that is able to join `peer`.
    pub fn launch(config: &[String], peer: Option<&Path>) -> Result<Self, String> {
        let folder = Folder::guarded()?;
        output_of(folder.command("create").args(peer))?;
        output_of(folder.command("configure").args(config))?;
        output_of(&mut folder.command("start"))?;
        let variables = output_of(&mut folder.command("env"))?;
        let variable =
            |prefix| variables.lines().find_map(|line| line.strip_prefix(prefix)).unwrap();
        Ok(Self {
            folder,
            port: variable("RABBITMQ_PORT=").parse().unwrap(),
            tls_port: variable("RABBITMQ_TLS_PORT=").parse().unwrap(),
            tls_url: variable("RABBITMQ_TLS_URL=").to_owned(),
        })
    }
}

/// A node's folder. A guard process destroys the node when the pipe to it closes, which the
/// system sees to however this process ends.
#[derive(Debug)]
pub(super) struct Folder {
    pub path: PathBuf,
    guard: Child,
}

impl Folder {
    fn guarded() -> Result<Self, String> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let nonce = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().subsec_micros();
        let path =
            env::temp_dir().join(format!("leveret-broker.{}.{number}.{nonce}", process::id()));
        fs::create_dir(&path).map_err(|error| format!("{}: {error}", path.display()))?;
        let guard = broker_node("guard", &path)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Test runners kill whole process groups.
            .process_group(0)
            .spawn()
            .map_err(|error| format!("scripts/broker-node: {error}"))?;
        Ok(Self { path, guard })
    }

    pub fn command(&self, verb: &str) -> Command {
        broker_node(verb, &self.path)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        let _ = self.guard.wait();
    }
}

fn broker_node(verb: &str, folder: &Path) -> Command {
    let mut command = script("broker-node");
    command.arg(verb).arg(folder);
    command
}
