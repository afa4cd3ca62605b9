//! Cutting files and standard input into items, on a thread that may block.

mod buffer;
mod item;
mod json;
mod lines;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::thread;

use bytes::Bytes;
use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio::sync::mpsc;

use crate::failure::Failure;
use buffer::Buffer;
use item::Items;
pub use item::{Item, Place, STANDARD_INPUT};

#[derive(Clone, Copy)]
pub enum Cut {
    Lines,
    Json,
    Whole,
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
        let mut items = Items::new(sender, limit);
        for path in files {
            if let Err(error) = read_file(&path, cut, &mut items) {
                items.fail(None, Bytes::new(), format!("cannot be read: {error}"));
            }
            if items.flush().is_err() {
                return;
            }
            items.file += 1;
        }
    });
    receiver
}

fn read_file(path: &Path, cut: Cut, items: &mut Items) -> io::Result<()> {
    match cut {
        Cut::Lines => lines::cut(&mut Buffer::new(open_text(path)?, items)),
        Cut::Json => json::cut(&mut Buffer::new(open_text(path)?, items)),
        Cut::Whole => {
            let mut bytes = Vec::new();
            match open(path)?.take(items.limit as u64 + 1).read_to_end(&mut bytes)? {
                size if size > items.limit => items.refuse_long(None),
                _ => items.push(None, bytes.into()),
            }
            Ok(())
        }
    }
}

fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if path == STANDARD_INPUT { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

/// Gives UTF-8 for a file with a byte-order mark, and any other as it is.
pub fn open_text(path: &Path) -> io::Result<Box<dyn Read>> {
    let mut reader = BufReader::new(open(path)?);
    // The decoder waits for three bytes, which would hold back a first line such as "1".
    if reader.fill_buf()?.first().is_none_or(u8::is_ascii) {
        return Ok(Box::new(reader));
    }
    Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader)))
}
