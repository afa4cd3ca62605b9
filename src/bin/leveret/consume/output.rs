//! Writing messages to standard output, and knowing which of them got there.

use std::fs::File;
use std::io::{self, IsTerminal, Seek, Write, stdout};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use leveret::Delivery;

use crate::failure::{Failure, Result};
use crate::progress::Progress;
use crate::session::Session;
use crate::{console, envelope};

/// How long a write may go on after a signal.
const LAST_WRITE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// The body, on a line
    Lines,
    /// The body, properties and headers, as a line of JSON that `publish` can restore
    Envelope,
}

pub struct Output {
    format: Format,
    is_terminal: bool,
    sink: Arc<Sink>,
    progress: Arc<Progress>,
}

/// Standard output without Rust's buffer, which would hide how far a failed write got.
struct Sink {
    file: File,
    /// How many lines of the current batch are out.
    lines: AtomicUsize,
}

#[derive(Default)]
struct Lines {
    text: Vec<u8>,
    ends: Vec<usize>,
}

impl Output {
    pub fn open(format: Format) -> Result<Self> {
        let file = File::from(stdout().as_fd().try_clone_to_owned()?);
        let is_terminal = file.is_terminal();
        let sink = Arc::new(Sink { file, lines: 0.into() });
        Ok(Self { format, is_terminal, sink, progress: Progress::start("written", is_terminal) })
    }

    pub fn total(&self) -> u64 {
        self.progress.count()
    }

    /// Returns how many of `batch` are written, and why the others are not.
    pub async fn write(&mut self, batch: &[Delivery], session: &Session) -> (usize, Result<()>) {
        let mut lines = Lines::default();
        let formatted = batch.iter().try_for_each(|delivery| self.add(delivery, &mut lines));
        self.sink.lines.store(0, Ordering::Relaxed);
        // A slow reader must not hold up heartbeats or signals.
        let sink = self.sink.clone();
        let sent = tokio::select! {
            biased;
            sent = tokio::task::spawn_blocking(move || sink.write(&lines)) => {
                sent.unwrap_or_else(|panic| Err(panic.into()))
            }
            () = async { session.stopped().await; tokio::time::sleep(LAST_WRITE).await } => {
                Err(io::Error::other("interrupted while nothing was reading it"))
            }
        };
        let written = self.sink.lines.load(Ordering::Relaxed);
        self.progress.advance(written as u64);
        let result = sent.map_err(|error| format!("cannot write the output: {error}").into());
        let explained = |cause: Failure| {
            format!("{cause}; {} written, and the rest is still queued", self.total()).into()
        };
        (written, result.and(formatted).map_err(explained))
    }

    fn add(&self, delivery: &Delivery, Lines { text, ends }: &mut Lines) -> Result<()> {
        let (start, body) = (text.len(), delivery.body());
        match self.format {
            Format::Lines if self.is_terminal || memchr::memchr2(b'\r', b'\n', body).is_none() => {
                text.extend_from_slice(body);
            }
            Format::Lines => return Err("a body holds a line break; use --format envelope".into()),
            Format::Envelope => {
                let route = [delivery.exchange(), delivery.routing_key()].map(|it| it.as_bytes());
                envelope::write(text, route, delivery.properties(), body)?;
            }
        }
        if self.is_terminal {
            let shown = console::printable(&text.split_off(start));
            text.extend_from_slice(shown.as_bytes());
        }
        text.push(b'\n');
        ends.push(text.len());
        Ok(())
    }
}

impl Sink {
    fn write(&self, Lines { text, ends }: &Lines) -> io::Result<()> {
        let (mut written, mut whole, total) = (0, 0, ends.last().copied().unwrap_or(0));
        while written < total {
            match (&self.file).write(&text[written..total]) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => written += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    self.take_back((written - whole) as u64).ok();
                    return Err(error);
                }
            }
            let lines = ends.partition_point(|end| *end <= written);
            whole = ends[..lines].last().copied().unwrap_or(0);
            self.lines.store(lines, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Half a line on a full disk would spoil the next one that is appended. Only files allow this.
    fn take_back(&self, bytes: u64) -> io::Result<()> {
        let end = (&self.file).stream_position()?;
        if bytes > 0 && end == self.file.metadata()?.len() {
            self.file.set_len(end.saturating_sub(bytes))?;
        }
        Ok(())
    }
}
