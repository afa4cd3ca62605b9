//! Cutting files and standard input into items, on a thread that may block.

mod json;
mod lines;
mod text;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::{mem, thread};

use bytes::Bytes;
use tokio::sync::mpsc;

use crate::failure::Failure;
use text::Text;

/// Stands for standard input among the files.
pub const STANDARD_INPUT: &str = "-";

#[derive(Clone, Copy)]
pub enum Cut {
    Lines,
    Json,
    Whole,
}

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

/// Finding out half-way would have the next run send the earlier files again.
pub fn check_exists(path: &Path) -> Result<(), Failure> {
    let error = path.metadata().err().filter(|_| path != STANDARD_INPUT);
    error.map_or(Ok(()), |error| {
        let hint = "the arguments are files, and a message is given on standard input";
        Err(Failure::usage(format!("{}: {error}; {hint}", path.display())))
    })
}

/// Reads `files` in turn, a little ahead of the receiver. No item is longer than `limit` bytes.
pub fn read(files: Vec<PathBuf>, cut: Cut, limit: usize) -> mpsc::Receiver<Vec<Item>> {
    let (sender, receiver) = mpsc::channel(1);
    thread::spawn(move || {
        let mut sink = Sink { sender, batch: Vec::new(), file: 0, limit };
        for path in files {
            if let Err(error) = read_file(&path, cut, &mut sink) {
                sink.fail(None, Bytes::new(), format!("cannot be read: {error}"));
            }
            if sink.flush().is_err() {
                return;
            }
            sink.file += 1;
        }
    });
    receiver
}

fn read_file(path: &Path, cut: Cut, sink: &mut Sink) -> io::Result<()> {
    let reader: Box<dyn Read> =
        if path == STANDARD_INPUT { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    match cut {
        Cut::Lines => lines::cut(&mut Text::decode(reader, sink)?),
        Cut::Json => json::cut(&mut Text::decode(reader, sink)?),
        Cut::Whole => {
            let mut bytes = Vec::new();
            match reader.take(sink.limit as u64 + 1).read_to_end(&mut bytes)? {
                size if size > sink.limit => sink.refuse_long(None),
                _ => sink.push(None, bytes.into()),
            }
            Ok(())
        }
    }
}

/// Collects the items of one read, so that they cross to the other thread together.
struct Sink {
    sender: mpsc::Sender<Vec<Item>>,
    batch: Vec<Item>,
    file: usize,
    limit: usize,
}

impl Sink {
    fn push(&mut self, line: Option<u64>, bytes: Bytes) {
        self.batch.push(Item { place: Place { file: self.file, line }, bytes, fault: None });
    }

    fn fail(&mut self, line: Option<u64>, bytes: Bytes, cause: impl Into<String>) {
        let fault = Some(cause.into());
        self.batch.push(Item { place: Place { file: self.file, line }, bytes, fault });
    }

    fn refuse_long(&mut self, line: Option<u64>) {
        let cause = format!("longer than {} bytes, the limit set by --max-size", self.limit);
        self.fail(line, Bytes::new(), cause);
    }

    /// Fails once nobody wants any more.
    fn flush(&mut self) -> io::Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        let next = Vec::with_capacity(self.batch.len());
        let sent = self.sender.blocking_send(mem::replace(&mut self.batch, next));
        sent.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}
