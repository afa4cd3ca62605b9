//! The signals that end a command.

use std::io;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::timeout;

/// A signal that is repeated this soon counts once: `timeout` signals a child and then its group.
const ECHO: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Signals(watch::Receiver<usize>);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let (counter, count) = watch::channel(0);
        let hangup = (!is_under_nohup()).then(SignalKind::hangup);
        for kind in [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup) {
            let (mut signal, counter) = (signal(kind)?, counter.clone());
            // A terminal that closes hangs up twice, which is no sign of impatience.
            let most = if Some(kind) == hangup { 1 } else { usize::MAX };
            tokio::spawn(async move {
                while signal.recv().await.is_some() {
                    counter.send_modify(|count| *count += usize::from(*count < most));
                    _ = timeout(ECHO, async { while signal.recv().await.is_some() {} }).await;
                }
            });
        }
        Ok(Self(count))
    }

    /// Completes at the first signal, which asks for an orderly end.
    pub fn first(&self) -> impl Future<Output = ()> + Send + use<> {
        self.reach(1)
    }

    /// Completes at the second signal, which asks for an end at once.
    pub fn second(&self) -> impl Future<Output = ()> {
        self.reach(2)
    }

    fn reach(&self, times: usize) -> impl Future<Output = ()> + Send + use<> {
        let mut count = self.0.clone();
        async move { _ = count.wait_for(|count| *count >= times).await }
    }
}

/// Listening would undo `nohup`. Only Linux tells which signals are ignored without `unsafe`.
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).is_some_and(|it| it & 1 == 1)
}
