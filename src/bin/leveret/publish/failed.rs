//! The file that keeps failed items, in a form that can be published again.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use super::args::InputFormat;
use super::compose::Composer;
use crate::envelope;
use crate::failure::{Failure, Result};
use crate::input::Item;

pub struct FailedFile<'a> {
    path: &'a Path,
    file: File,
    format: InputFormat,
    kept: u64,
    /// A file that starts with an array would be read as that array's items, so it gets another
    /// around them all.
    is_array: bool,
}

impl<'a> FailedFile<'a> {
    /// A file with anything in it may be the input, or the only copy of earlier failures.
    pub fn create(path: &'a Path, format: InputFormat) -> Result<Self> {
        let refusal = |why| Failure::usage(format!("--failed {}: {why}", path.display()));
        let file = File::options().append(true).create(true).open(path);
        let file = file.map_err(|error| refusal(error.to_string()))?;
        if file.metadata()?.len() > 0 {
            return Err(refusal("it is not empty; name a new file".into()));
        }
        Ok(Self { path, file, format, kept: 0, is_array: false })
    }

    pub fn keep(&mut self, item: &Item, composer: &Composer) -> Result<()> {
        // Nothing of it could be read.
        if item.bytes.is_empty() && item.fault.is_some() {
            return Ok(());
        }
        let mut record = Vec::new();
        if self.is_array {
            record.push(b',');
        } else if self.kept == 0 && self.is_json() && item.bytes.trim_ascii().starts_with(b"[") {
            self.is_array = true;
            record.push(b'[');
        }
        if self.format == InputFormat::File {
            let (message, _) = composer.compose(item)?;
            envelope::write(&mut record, [b""; 2], message.properties(), message.body())?;
        } else {
            record.extend_from_slice(&item.bytes);
        }
        record.push(b'\n');
        self.file.write_all(&record).map_err(|error| self.unwritable(&error))?;
        self.kept += 1;
        Ok(())
    }

    /// Says what the file holds.
    pub fn close(mut self) -> Result<String> {
        if self.is_array {
            self.file.write_all(b"]\n").map_err(|error| self.unwritable(&error))?;
        }
        let form = if self.format == InputFormat::File { ", for --format envelope" } else { "" };
        Ok(format!("{} kept in {}{form}", self.kept, self.path.display()))
    }

    fn is_json(&self) -> bool {
        matches!(self.format, InputFormat::Json | InputFormat::Envelope)
    }

    fn unwritable(&self, error: &io::Error) -> Failure {
        format!("cannot keep it in {}: {error}", self.path.display()).into()
    }
}
