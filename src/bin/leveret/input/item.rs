//! The pieces that the input is cut into.

use std::path::PathBuf;
use std::{io, mem};

use bytes::Bytes;
use tokio::sync::mpsc;

/// Stands for standard input among the files.
pub const STANDARD_INPUT: &str = "-";

#[derive(Clone, Copy)]
pub struct Place {
    /// An index into the list of files.
    pub file: usize,
    pub line: Option<u64>,
}

pub struct Item {
    pub place: Place,
    pub bytes: Bytes,
    /// Why this is not a whole item. The bytes are what could be saved of it.
    pub fault: Option<String>,
}

impl Place {
    pub fn describe(self, files: &[PathBuf]) -> String {
        match (&files[self.file], self.line) {
            (path, Some(line)) if path == STANDARD_INPUT => format!("line {line}"),
            (path, None) if path == STANDARD_INPUT => "standard input".into(),
            (path, Some(line)) => format!("{}, line {line}", path.display()),
            (path, None) => path.display().to_string(),
        }
    }
}

/// Collects the items of one read, so that they cross to the other thread together.
pub struct Items {
    sender: mpsc::Sender<Vec<Item>>,
    batch: Vec<Item>,
    pub file: usize,
    pub limit: usize,
}

impl Items {
    pub fn new(sender: mpsc::Sender<Vec<Item>>, limit: usize) -> Self {
        Self { sender, batch: Vec::new(), file: 0, limit }
    }

    pub fn push(&mut self, line: Option<u64>, bytes: Bytes) {
        self.batch.push(Item { place: Place { file: self.file, line }, bytes, fault: None });
    }

    pub fn fail(&mut self, line: Option<u64>, bytes: Bytes, cause: impl Into<String>) {
        let fault = Some(cause.into());
        self.batch.push(Item { place: Place { file: self.file, line }, bytes, fault });
    }

    pub fn refuse_long(&mut self, line: Option<u64>) {
        let cause = format!("longer than {} bytes, the limit set by --max-size", self.limit);
        self.fail(line, Bytes::new(), cause);
    }

    /// Fails once nobody wants any more.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        let next = Vec::with_capacity(self.batch.len());
        let sent = self.sender.blocking_send(mem::replace(&mut self.batch, next));
        sent.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}
