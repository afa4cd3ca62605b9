//! Running the command.

use std::fs;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

use crate::support::{Proxy, RawClient, Vhost, eventually, in_time};

const LEVERET: &str = env!("CARGO_BIN_EXE_leveret");

/// A vhost, and a folder in which commands run.
pub struct Rig {
    pub vhost: Vhost,
    pub folder: PathBuf,
}

pub struct Running {
    pub child: Child,
    out: Capture,
    err: Capture,
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

struct Capture(Arc<Mutex<Vec<u8>>>, JoinHandle<()>);

impl Rig {
    pub async fn new() -> Self {
        let vhost = Vhost::new().await;
        let name = format!("cli-{}-{}", std::process::id(), vhost.name());
        let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
        fs::create_dir_all(&folder).unwrap();
        Self { vhost, folder }
    }

    /// Starts a line of `sh` in which `leveret` is the command and its broker is this vhost.
    pub fn shell(&self, line: &str) -> Running {
        let folder = LEVERET.strip_suffix("/leveret").unwrap();
        let mut child = Command::new("sh")
            .args(["-c", line])
            .env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()))
            .env("RABBITMQ_URL", self.vhost.url())
            .current_dir(&self.folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let out = Capture::of(child.stdout.take().unwrap());
        let err = Capture::of(child.stderr.take().unwrap());
        Running { child, out, err }
    }

    pub fn start(&self, arguments: &str) -> Running {
        self.shell(&format!("exec leveret {arguments}"))
    }

    pub async fn run(&self, arguments: &str) -> Ended {
        self.feed(arguments, "").await
    }

    pub async fn feed(&self, arguments: &str, input: impl AsRef<[u8]>) -> Ended {
        let mut running = self.start(arguments);
        running.send(input).await;
        running.child.stdin.take();
        running.end().await
    }

    /// What a line of `sh` shows on a terminal. It is also in the file `typescript` as it comes.
    pub async fn on_terminal(&self, line: &str) -> String {
        self.shell(&format!("script --quiet --flush --return -c '{line}'")).end().await.success()
    }

    /// Fills `queue` with these numbers.
    pub async fn fill(&self, queue: &str, numbers: RangeInclusive<usize>) {
        self.feed(&format!("publish -q {queue}"), lines(numbers)).await.success();
    }

    pub async fn raw(&self) -> RawClient {
        RawClient::connect(&self.vhost).await
    }

    /// Empties `queue` without the library.
    pub async fn bodies(&self, queue: &str) -> Vec<String> {
        let bodies = self.raw().await.drain(queue).await;
        bodies.into_iter().map(|body| String::from_utf8(body).unwrap()).collect()
    }

    pub async fn client(&self) -> leveret::Client {
        leveret::connect(self.vhost.url()).await.unwrap()
    }

    /// A quorum queue with this delivery limit.
    pub async fn quorum(&self, queue: &str, limit: i32) -> leveret::Queue {
        let spec = leveret::QueueSpec::quorum(queue).argument("x-delivery-limit", limit);
        self.client().await.queue(spec).await.unwrap()
    }

    /// The URL of a new user with these permissions to configure, write and read.
    pub async fn user(&self, permissions: [&str; 3]) -> String {
        let (vhost, user) = (self.vhost.name(), format!("{}-user", self.vhost.name()));
        self.vhost.add_user(&user, "secret").await;
        self.vhost.set_permissions(&user, permissions).await;
        format!("amqp://{user}:secret@{}/{vhost}", self.vhost.broker().address())
    }

    /// The flags of a `move` within this vhost, from the endpoint keys of its ends.
    pub fn route(&self, from: &str, to: &str) -> String {
        let url = self.vhost.url();
        format!("--from '{url}?{from}' --to '{url}?{to}'")
    }

    /// A link with 60 ms of round trip.
    pub fn slow_link(&self) -> Proxy {
        let proxy = self.vhost.proxy();
        proxy.delay_replies(Duration::from_millis(60));
        proxy
    }

    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.folder.join(file), contents).unwrap();
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.join(file)).unwrap_or_default()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.folder).ok();
    }
}

impl Running {
    /// The command may have ended without reading.
    pub async fn send(&mut self, input: impl AsRef<[u8]>) {
        let stdin = self.child.stdin.as_mut().unwrap();
        in_time("the input to be read", stdin.write_all(input.as_ref())).await.ok();
    }

    pub async fn prints(&self, text: &str) {
        eventually(text, async || self.out.text().contains(text)).await;
    }

    pub async fn says(&self, text: &str) {
        eventually(text, async || self.err.text().contains(text)).await;
    }

    pub async fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id().unwrap());
        assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
    }

    /// Waits for the end, with standard input still open.
    pub async fn end(mut self) -> Ended {
        let _input = self.child.stdin.take();
        let status = in_time("the command to end", self.child.wait()).await.unwrap().code();
        Ended { status, out: self.out.finish().await, err: self.err.finish().await }
    }
}

impl Ended {
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.status, Some(0), "{}", self.err);
        self.out
    }

    #[track_caller]
    pub fn failure(self, status: i32, causes: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.err);
        causes.iter().for_each(|cause| assert!(self.err.contains(cause), "{cause}: {}", self.err));
        self
    }
}

impl Capture {
    fn of(mut stream: impl AsyncRead + Send + Unpin + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let shared = bytes.clone();
        let task = tokio::spawn(async move {
            let mut chunk = vec![0; 1 << 16];
            while let Ok(length @ 1..) = stream.read(&mut chunk).await {
                shared.lock().unwrap().extend_from_slice(&chunk[..length]);
            }
        });
        Self(bytes, task)
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).into()
    }

    async fn finish(mut self) -> String {
        in_time("the output to end", &mut self.1).await.unwrap();
        self.text()
    }
}

pub fn lines(numbers: RangeInclusive<usize>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

/// The numbers in `text`, sorted and without repeats, as lines.
pub fn distinct(text: &str) -> String {
    let numbers = text.lines().map(|line| line.parse().unwrap());
    let numbers: std::collections::BTreeSet<usize> = numbers.collect();
    numbers.iter().map(|number| format!("{number}\n")).collect()
}
