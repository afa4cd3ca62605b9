//! Carries one connection's bytes, under the conditions of the moment.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::tap::Tap;
use super::{Conditions, Shared};

const READ_SIZE: usize = 64 * 1024;
/// Reads that can be in delay at once. More hold up the broker, as a full network would.
const DELAYED_READS: usize = 256;
/// A limited link sends its bytes in this many steps a second.
const STEPS_PER_SECOND: u32 = 50;

#[derive(Clone, Copy)]
pub struct Relay<'a> {
    pub shared: &'a Shared,
    pub number: usize,
}

impl Relay<'_> {
    /// Runs until both ends have hung up, or fails after `cut_after` of the client's frames.
    pub async fn run(
        self,
        client: &mut TcpStream,
        broker: &mut TcpStream,
        cut_after: Option<usize>,
    ) -> io::Result<()> {
        client.set_nodelay(true)?;
        broker.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_broker, to_broker) = broker.split();
        tokio::try_join!(
            self.carry_requests(from_client, to_broker, Tap::new(cut_after)),
            self.carry_replies(from_broker, to_client),
        )?;
        Ok(())
    }

    async fn carry_requests(
        self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        mut tap: Tap,
    ) -> io::Result<()> {
        let mut buffer = vec![0; READ_SIZE];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            self.thawed().await;
            let (frames, cut_at) = tap.feed(&buffer[..length]);
            // Recorded first, so that a reply never overtakes the record of its request.
            if let Some(record) = &mut self.shared.state().record {
                record.extend(frames.into_iter().map(|frame| (self.number, frame)));
            }
            let written = self.write(&mut to, &buffer[..cut_at.unwrap_or(length)]).await;
            if cut_at.is_some() {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            if written.is_err() {
                break;
            }
        }
        self.hang_up(to).await;
        Ok(())
    }

    async fn carry_replies(self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let (enqueue, mut delayed) = mpsc::channel(DELAYED_READS);
        let read = async move {
            let mut buffer = vec![0; READ_SIZE];
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                let due = Instant::now() + self.shared.conditions.borrow().reply_delay;
                if enqueue.send((due, buffer[..length].to_vec())).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        let write = async move {
            while let Some((due, bytes)) = delayed.recv().await {
                // Even a timer that is due costs a millisecond.
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                self.write(&mut to, &bytes).await?;
            }
            self.hang_up(to).await;
            io::Result::Ok(())
        };
        // A client that has gone ends this direction only: its last requests may be on their way.
        let _ = tokio::try_join!(read, write);
        Ok(())
    }

    async fn write(self, to: &mut WriteHalf<'_>, mut bytes: &[u8]) -> io::Result<()> {
        let mut due = Instant::now();
        while !bytes.is_empty() {
            let mut step = bytes.len();
            if let Some(rate) = self.thawed().await.bytes_per_second {
                step = step.min(rate.div_ceil(STEPS_PER_SECOND) as usize);
                due += Duration::from_secs(step as u64) / rate;
                sleep_until(due).await;
                self.thawed().await;
            }
            let written = to.write(&bytes[..step]).await?;
            bytes = &bytes[written..];
        }
        Ok(())
    }

    async fn hang_up(self, mut to: WriteHalf<'_>) {
        self.thawed().await;
        let _ = to.shutdown().await;
    }

    async fn thawed(self) -> Conditions {
        let mut conditions = self.shared.conditions.subscribe();
        *conditions.wait_for(|now| self.number >= now.frozen_below).await.unwrap()
    }
}
