//! Writing messages to standard output, and knowing which of them got there.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use leveret::Delivery;

use super::sink::{Lines, Sink};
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
    sink: Sink,
    progress: Arc<Progress>,
}

impl Output {
    pub fn open(format: Format) -> Result<Self> {
        let sink = Sink::open()?;
        let is_terminal = sink.is_terminal();
        Ok(Self { format, is_terminal, sink, progress: Progress::start("written", is_terminal) })
    }

    pub fn total(&self) -> u64 {
        self.progress.count()
    }

    /// Returns how many of `batch` are written, and why the others are not.
    pub async fn write(&mut self, batch: &[Delivery], session: &Session) -> (usize, Result<()>) {
        let mut lines = Lines::default();
        let formatted = batch.iter().try_for_each(|delivery| self.add(delivery, &mut lines));
        let lines = Arc::new(lines);
        let sent = tokio::select! {
            biased;
            sent = self.sink.write(&lines) => sent,
            () = async { session.stopped().await; tokio::time::sleep(LAST_WRITE).await } => {
                Err(io::Error::other("interrupted while nothing was reading it"))
            }
        };
        let synced = self.sink.sync().await;
        let written = if synced.is_ok() { lines.whole() } else { 0 };
        self.progress.advance(written as u64);
        let result =
            sent.and(synced).map_err(|error| format!("cannot write the output: {error}").into());
        let explained = |cause: Failure| {
            format!("{cause}; {} written, and no others acked", self.total()).into()
        };
        (written, result.and(formatted).map_err(explained))
    }

    fn add(&self, delivery: &Delivery, Lines { text, ends, .. }: &mut Lines) -> Result<()> {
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
