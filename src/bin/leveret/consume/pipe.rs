//! Writing to a pipe, and knowing that the reader has taken it.
//!
//! A pipe that is shrunk to one page is writable only when it is empty. A write of up to `PIPE_BUF`
//! bytes then never blocks, so the flags that the pipe shares with other programs stay as they are.

use std::fs::File;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use rustix::io::{Errno, ioctl_fionread};
use rustix::pipe::PIPE_BUF;
use tokio::io::Interest;
use tokio::net::unix::pipe::Sender;
use tokio::time::timeout;

/// A reader that keeps up has taken a line within this time, which is less than sleeping would cost.
const SPIN: Duration = Duration::from_micros(100);

/// A pipe that could not be shrunk gives no sign of being empty, so it is asked this often.
const POLL: Duration = Duration::from_millis(5);

pub struct Pipe {
    file: File,
    /// The same pipe, only to wait on.
    events: Sender,
    former_size: Option<usize>,
}

impl Pipe {
    pub fn new(file: File) -> io::Result<Self> {
        let former_size = resize(&file, PIPE_BUF);
        Ok(Self { events: Sender::from_file_unchecked(file.try_clone()?)?, file, former_size })
    }

    /// Returns once the reader has all of `bytes`.
    pub async fn hand_over(&self, bytes: &[u8]) -> io::Result<()> {
        for piece in bytes.chunks(PIPE_BUF) {
            self.emptied().await?;
            (&self.file).write_all(piece)?;
        }
        self.emptied().await
    }

    async fn emptied(&self) -> io::Result<()> {
        let (began, mut has_reader) = (Instant::now(), true);
        while ioctl_fionread(&self.file)? > 0 {
            if !has_reader {
                return Err(Errno::PIPE.into());
            } else if began.elapsed() < SPIN {
                std::thread::yield_now();
            } else if let Ok(event) = timeout(POLL, self.events.ready(Interest::WRITABLE)).await {
                has_reader = !event?.is_write_closed();
                // This has tokio forget the event.
                _ = self.events.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
            }
        }
        Ok(())
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.former_size.and_then(|size| resize(&self.file, size));
    }
}

/// Returns the size that it had.
#[cfg(target_os = "linux")]
fn resize(pipe: &File, size: usize) -> Option<usize> {
    let former = rustix::pipe::fcntl_getpipe_size(pipe).ok()?;
    rustix::pipe::fcntl_setpipe_size(pipe, size).ok().map(|_| former)
}

#[cfg(not(target_os = "linux"))]
fn resize(_: &File, _: usize) -> Option<usize> {
    None
}
