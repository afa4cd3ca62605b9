//! One run of the user's command.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, Command};
use tokio::sync::watch;
use tokio::time::timeout;

/// How much of the end of its standard error is kept. A dead letter's error holds 1,024 bytes.
const TAIL: usize = 768;

/// How long its standard error may stay open once it has ended: a child may have inherited that.
const LAST_WORDS: Duration = Duration::from_millis(200);

pub struct Ended {
    pub status: ExitStatus,
    pub last_errors: String,
}

/// Unless the command succeeds, all that it has started is killed, also if this is dropped.
pub async fn run(
    command: &[OsString],
    environment: Vec<(OsString, Option<OsString>)>,
    input: &[u8],
) -> io::Result<Ended> {
    let mut builder = Command::new(&command[0]);
    for (name, value) in environment {
        match value {
            Some(value) => builder.env(name, value),
            None => builder.env_remove(name),
        };
    }
    // Ctrl-C goes to a whole group, and should let running jobs finish.
    builder.args(&command[1..]).stdin(whole_file(input)?).stderr(Stdio::piped()).process_group(0);
    let mut child = builder.spawn()?;
    let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
    let (tail, kept) = watch::channel(Vec::new());
    let passing_on = tokio::spawn(pass_on(child.stderr.take().expect("it is piped"), tail));
    let status = child.wait().await?;
    group.0.take_if(|_| status.success());
    drop(group);
    _ = timeout(LAST_WORDS, passing_on).await;
    let text = String::from_utf8_lossy(&kept.borrow()).into_owned();
    let start = text.ceil_char_boundary(text.len().saturating_sub(TAIL));
    Ok(Ended { status, last_errors: text[start..].trim().into() })
}

/// Kills a process group when it is dropped.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}

async fn pass_on(mut errors: ChildStderr, tail: watch::Sender<Vec<u8>>) {
    let (mut piece, mut ours) = (vec![0; 8 << 10], tokio::io::stderr());
    while let Ok(length @ 1..) = errors.read(&mut piece).await {
        tail.send_modify(|tail| {
            tail.extend_from_slice(&piece[..length]);
            tail.drain(..tail.len().saturating_sub(TAIL));
        });
        // The command must not fail because nobody reads our own errors.
        _ = ours.write_all(&piece[..length]).await.and(ours.flush().await);
    }
}

/// A pipe would give the command half a body and a clean end if the worker were killed.
fn whole_file(contents: &[u8]) -> io::Result<File> {
    let mut file = nameless_file()?;
    file.write_all(contents)?;
    file.rewind().map(|()| file)
}

#[cfg(target_os = "linux")]
fn nameless_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("leveret-job", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

#[cfg(not(target_os = "linux"))]
fn nameless_file() -> io::Result<File> {
    use std::hash::{BuildHasher, RandomState};
    use std::os::unix::fs::OpenOptionsExt;

    let path = std::env::temp_dir().join(format!("leveret-{:x}", RandomState::new().hash_one(0)));
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
    std::fs::remove_file(path).map(|()| file)
}
