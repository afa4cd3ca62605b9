//! A worker in a process of its own. A test starts its own program again, to run only itself, and
//! finds with [`assignment`] that it is the child.

use std::io::{Read, Write, stderr, stdin};
use std::process::{self, Stdio};
use std::{env, thread};

use leveret::{Queue, QueueSpec};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

const URL: &str = "LEVERET_CHILD_URL";
const QUEUE: &str = "LEVERET_CHILD_QUEUE";

/// The queue to work on, in a child.
pub async fn assignment() -> Option<Queue> {
    let (url, queue) = (env::var(URL).ok()?, env::var(QUEUE).ok()?);
    thread::spawn(|| {
        // The pipe closes when the parent ends, however it ends.
        stdin().read_to_end(&mut Vec::new()).ok();
        process::exit(0);
    });
    let builder = leveret::Client::builder().url(url).wait_for_broker(crate::support::PATIENCE);
    let client = builder.connect().await.unwrap();
    Some(client.queue(QueueSpec::named(queue).unchecked()).await.unwrap())
}

/// Tells the parent, in one write, that the job `number` was done.
pub fn report(number: usize) {
    stderr().write_all(format!("{number}\n").as_bytes()).unwrap();
}

pub struct Process {
    child: Child,
    output: JoinHandle<String>,
}

impl Process {
    /// `test` is the calling test's path below `jobs`.
    pub fn start(test: &str, url: &str, queue: &str) -> Self {
        let mut child = Command::new(env::current_exe().unwrap())
            .args(["--exact", &format!("jobs::{test}"), "--nocapture"])
            .envs([(URL, url), (QUEUE, queue)])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut pipe = child.stderr.take().unwrap();
        let output = tokio::spawn(async move {
            let mut output = String::new();
            pipe.read_to_string(&mut output).await.unwrap();
            output
        });
        Self { child, output }
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Sends SIGKILL, and returns what the child [reported](report).
    pub async fn kill(mut self) -> Vec<usize> {
        self.child.kill().await.unwrap();
        let output = self.output.await.unwrap();
        let number =
            |line: &str| line.parse().unwrap_or_else(|_| panic!("the child said {output}"));
        output.lines().map(number).collect()
    }
}
