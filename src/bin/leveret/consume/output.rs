//! Standard output as the sink of a transfer.

use std::fs::{self, File};
use std::io::{self, IsTerminal, stdout};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::Arc;
use std::time::Duration;

use leveret::transfer::{Outcome, Sink};
use leveret::{Delivery, Error, ErrorKind};
use rustix::fs::{OFlags, fcntl_getfl};

use super::format::OutputFormat;
use super::pipe::Pipe;
use super::writer::{Records, Writer};
use crate::failure::Result;
use crate::signals::Signals;

/// How long a write may go on after a signal.
const LAST_WRITE: Duration = Duration::from_secs(1);

/// Formatting stops at this size, so that large messages are not all in memory twice.
const BATCH_BYTES: usize = 4 << 20;

/// A reader that keeps up never makes a pipe wait, so the acks get their turn after this many.
const HANDED_PER_TURN: u64 = 32;

pub struct Output {
    format: OutputFormat,
    is_terminal: bool,
    target: Target,
    signals: Signals,
    handed: u64,
}

enum Target {
    /// A message is out when the reader has taken it.
    Pipe(Pipe),
    /// A message is out when it is written.
    Other(Writer),
}

impl Output {
    pub fn open(format: OutputFormat, fills_pipe: bool, signals: Signals) -> Result<Self> {
        let file = standard_output()?;
        let is_terminal = file.is_terminal();
        let target = match file.metadata()?.file_type().is_fifo() && !fills_pipe {
            true => Target::Pipe(Pipe::new(file)?),
            false => Target::Other(Writer::new(file)?),
        };
        Ok(Self { format, is_terminal, target, signals, handed: 0 })
    }

    pub fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    /// Returns how many are out, and why the others are not.
    async fn write(&mut self, records: Records) -> (usize, io::Result<()>) {
        match &self.target {
            Target::Pipe(pipe) => {
                self.handed += 1;
                if self.handed.is_multiple_of(HANDED_PER_TURN) {
                    tokio::task::yield_now().await;
                }
                let result = self.unless_too_late(pipe.hand_over(&records.bytes)).await;
                (if result.is_ok() { records.ends.len() } else { 0 }, result)
            }
            Target::Other(writer) => {
                let records = Arc::new(records);
                let written = self.unless_too_late(writer.write(&records)).await;
                let whole = records.whole();
                writer.sync().await.map_or_else(|error| (0, Err(error)), |()| (whole, written))
            }
        }
    }

    async fn unless_too_late(&self, write: impl Future<Output = io::Result<()>>) -> io::Result<()> {
        tokio::select! {
            biased;
            result = write => result,
            () = async { self.signals.first().await; tokio::time::sleep(LAST_WRITE).await } => {
                Err(io::Error::other("interrupted before the reader took the last message"))
            }
        }
    }
}

impl Sink for Output {
    async fn deliver(&mut self, batch: &[Delivery], outcomes: &mut Vec<Outcome>) {
        let (mut records, mut formatted) = (Records::default(), Ok(()));
        for message in batch.iter().take(self.batch_size()) {
            formatted = self.format.append(message, self.is_terminal, &mut records.bytes);
            if formatted.is_ok() {
                records.ends.push(records.bytes.len());
            }
            if formatted.is_err() || records.bytes.len() >= BATCH_BYTES {
                break;
            }
        }
        let (out, written) = self.write(records).await;
        outcomes.extend((0..out).map(|_| Outcome::Done));
        let written = written.map_err(|error| format!("cannot write the output: {error}").into());
        if let Err(cause) = written.and(formatted) {
            outcomes.push(Outcome::Failed(Error::new(ErrorKind::NotSent, cause.to_string())));
        }
    }

    fn batch_size(&self) -> usize {
        if matches!(self.target, Target::Pipe(_)) { 1 } else { usize::MAX }
    }
}

/// Before `main`, Rust opens `/dev/null` in place of a closed stream. Unlike a shell, it opens that
/// for reading too.
pub fn was_closed() -> io::Result<bool> {
    let output = standard_output()?;
    let ours = output.metadata()?;
    let is_null = ours.file_type().is_char_device()
        && fs::metadata("/dev/null").is_ok_and(|null| null.rdev() == ours.rdev());
    Ok(is_null && fcntl_getfl(output)?.contains(OFlags::RDWR))
}

fn standard_output() -> io::Result<File> {
    Ok(stdout().as_fd().try_clone_to_owned()?.into())
}
