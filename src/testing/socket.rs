//! The model under tokio's clock, and the in-memory stream that a client has in place of TCP.
//!
//! It needs no task: a write runs the model, and a waiting read holds the timer for its deadline.

use std::collections::BTreeMap;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Waker, ready};
use std::time::SystemTime;

use bytes::{Buf, BufMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep_until};

use super::model::{Model, Settings};
use crate::io::now;

/// The model, and who waits to read from each connection.
pub struct Shared(Mutex<(Model, BTreeMap<u64, Waker>)>);

impl Default for Shared {
    fn default() -> Self {
        let unix_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        Self(Mutex::new((Model::new(Settings::default(), now(), unix_time), BTreeMap::new())))
    }
}

impl Shared {
    /// Wakes every reader afterwards, since each may have bytes or a new deadline.
    pub fn with<T>(&self, action: impl FnOnce(&mut Model) -> T) -> T {
        let (result, readers) =
            self.lock(|model, readers| (action(model), std::mem::take(readers)));
        readers.into_values().for_each(Waker::wake);
        result
    }

    fn lock<T>(&self, action: impl FnOnce(&mut Model, &mut BTreeMap<u64, Waker>) -> T) -> T {
        let (model, readers) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        model.advance(now());
        action(model, readers)
    }
}

pub struct Socket {
    shared: Arc<Shared>,
    connection: u64,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Socket {
    pub fn open(shared: &Arc<Shared>) -> Self {
        Self { shared: shared.clone(), connection: shared.with(Model::accept), timer: None }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { shared, connection, timer } = self.get_mut();
        loop {
            let (is_ready, deadline) = shared.lock(|model, readers| {
                readers.insert(*connection, cx.waker().clone());
                // A connection that is gone reads as the end of the stream.
                let is_ready = model.output(*connection).is_none_or(|output| {
                    let count = output.remaining().min(buffer.remaining());
                    buffer.put(output.take(count));
                    count > 0
                });
                (is_ready, model.deadline())
            });
            if is_ready {
                return Poll::Ready(Ok(()));
            }
            *timer = deadline.map(|deadline| Box::pin(sleep_until(deadline.into())));
            ready!(timer.as_mut().map_or(Poll::Pending, |timer| timer.as_mut().poll(cx)));
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.shared.with(|model| model.receive(self.connection, bytes));
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.shared.with(|model| {
            model.hang_up(self.connection);
            model.reap();
        });
    }
}
