//! Writing without Rust's buffer, which would hide how far a failed write got.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Seek, Write};
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::pipe::PIPE_BUF;
use tokio::net::unix::pipe;

pub struct Writer {
    file: Arc<File>,
    /// A way to write that never waits for a reader, and so needs no other thread.
    prompt: Option<File>,
    is_stored: bool,
}

/// Formatted messages on their way out.
#[derive(Default)]
pub struct Records {
    pub bytes: Vec<u8>,
    pub ends: Vec<usize>,
    written: AtomicUsize,
}

impl Writer {
    pub fn new(file: File) -> io::Result<Self> {
        let kind = file.metadata()?.file_type();
        let prompt = if kind.is_fifo() {
            // Opened anew, as Linux allows, since other programs share the flags of the original.
            let reopened = pipe::OpenOptions::new().open_sender("/proc/self/fd/1");
            reopened.and_then(pipe::Sender::into_nonblocking_fd).ok().map(File::from)
        } else if kind.is_socket() || file.is_terminal() {
            None
        } else {
            Some(file.try_clone()?)
        };
        Ok(Self { file: file.into(), prompt, is_stored: kind.is_file() })
    }

    /// A slow reader is waited for on another thread, so that it holds up no heartbeat or signal.
    pub async fn write(&self, records: &Arc<Records>) -> io::Result<()> {
        match self.prompt.as_ref().map(|file| records.write_rest(file, usize::MAX)) {
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
            Some(result) => return result.inspect_err(|_| _ = self.take_back(records.partial())),
            None => {}
        }
        let (file, records) = (self.file.clone(), records.clone());
        // A larger write that blocks would not tell how much of it is out.
        tokio::task::spawn_blocking(move || records.write_rest(&file, PIPE_BUF)).await?
    }

    /// Waits until what was written would outlast a power cut, if the output is a file.
    pub async fn sync(&self) -> io::Result<()> {
        if !self.is_stored {
            return Ok(());
        }
        let file = self.file.clone();
        tokio::task::spawn_blocking(move || file.sync_data()).await?
    }

    /// Half a line on a full disk would spoil the next one that is appended. Only files allow this.
    fn take_back(&self, bytes: usize) -> io::Result<()> {
        let end = (&*self.file).stream_position()?;
        if bytes > 0 && end == self.file.metadata()?.len() {
            self.file.set_len(end.saturating_sub(bytes as u64))?;
        }
        Ok(())
    }
}

impl Records {
    /// How many are out.
    pub fn whole(&self) -> usize {
        let written = self.written();
        self.ends.partition_point(|end| *end <= written)
    }

    /// How many bytes of the next one are out.
    fn partial(&self) -> usize {
        self.written() - self.ends[..self.whole()].last().unwrap_or(&0)
    }

    fn written(&self) -> usize {
        self.written.load(Ordering::Relaxed)
    }

    fn write_rest(&self, mut file: &File, longest_write: usize) -> io::Result<()> {
        while let rest @ [_, ..] = &self.bytes[self.written()..] {
            match file.write(&rest[..rest.len().min(longest_write)]) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => _ = self.written.fetch_add(count, Ordering::Relaxed),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
