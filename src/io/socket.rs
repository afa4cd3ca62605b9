//! One open socket, with what has been read from it and what waits to be written.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::Buf;
use tokio::io::{AsyncReadExt, AsyncWrite};

use super::dial::Stream;
use super::read_buffer::ReadBuffer;
use crate::error::{Error, ErrorKind};
use crate::wire::Outbox;

/// The most slices in one vectored write.
const SLICES: usize = 256;

/// What one round of reading brought.
#[derive(Default)]
pub struct Input {
    pub any: bool,
    /// Whether the buffer filled up before the socket ran dry.
    pub overflowed: bool,
    /// How the socket ended, after the bytes that were read.
    pub failure: Option<Error>,
}

pub struct Socket {
    stream: Box<dyn Stream>,
    pub input: ReadBuffer,
    pub output: Outbox,
    needs_flush: bool,
    write_failure: Option<io::Error>,
}

impl Socket {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        let (input, output) = (ReadBuffer::new(), Outbox::default());
        Self { stream, input, output, needs_flush: false, write_failure: None }
    }

    /// Reads until the socket is dry or the buffer is full.
    pub fn read(&mut self, cx: &mut Context<'_>) -> Input {
        let mut input = Input::default();
        self.input.make_room();
        while !self.input.is_full() {
            let failure = match pin!(self.stream.read_buf(&mut self.input.bytes)).poll(cx) {
                Poll::Ready(Ok(1..)) => {
                    input.any = true;
                    continue;
                }
                Poll::Ready(Ok(0)) => Some(io::ErrorKind::UnexpectedEof.into()),
                Poll::Ready(Err(error)) => Some(error),
                // Only now, since what the broker said last may explain the failed write.
                Poll::Pending => self.write_failure.take(),
            };
            return Input { failure: failure.map(lost), ..input };
        }
        self.input.grow();
        Input { overflowed: true, ..input }
    }

    /// Writes as much as the socket takes. Returns false if the write failed, which the next
    /// [`read`](Self::read) reports.
    pub fn write(&mut self, cx: &mut Context<'_>) -> bool {
        if let Poll::Ready(Err(error)) = self.poll_write(cx) {
            self.write_failure = Some(error);
        }
        self.write_failure.is_none()
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut stream = Pin::new(&mut self.stream);
        while self.output.has_remaining() {
            let first = self.output.chunk();
            let written = if first.len() == self.output.remaining() {
                ready!(stream.as_mut().poll_write(cx, first))?
            } else {
                let mut slices = [IoSlice::new(&[]); SLICES];
                let count = self.output.chunks_vectored(&mut slices);
                ready!(stream.as_mut().poll_write_vectored(cx, &slices[..count]))?
            };
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.output.advance(written);
            self.needs_flush = true;
        }
        // TLS keeps the end of a write to itself until it is flushed.
        if self.needs_flush {
            ready!(stream.poll_flush(cx))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }
}

fn lost(error: io::Error) -> Error {
    // In TLS 1.3 a refused client certificate shows only after the handshake.
    #[cfg(feature = "tls")]
    if super::tls::is_tls_error(&error) {
        return Error::new(ErrorKind::Tls, format!("TLS failed: {}", super::tls::explain(&error)));
    }
    match error.kind() {
        io::ErrorKind::UnexpectedEof => {
            Error::new(ErrorKind::Connection, "the peer closed the socket")
        }
        _ => Error::new(ErrorKind::Connection, format!("the connection was lost: {error}")),
    }
}
