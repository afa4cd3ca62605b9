//! A count of messages that shows itself on a terminal during long work.

use std::io::{IsTerminal, stderr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::console;

const REFRESH: Duration = Duration::from_millis(500);

pub struct Progress {
    verb: &'static str,
    count: AtomicU64,
    start: Instant,
    is_shown: bool,
}

impl Progress {
    /// It stays hidden if the messages themselves are typed or shown on the terminal.
    pub fn start(verb: &'static str, terminal_is_busy: bool) -> Arc<Self> {
        let is_shown = stderr().is_terminal() && !terminal_is_busy;
        let progress = Arc::new(Self { verb, count: 0.into(), start: Instant::now(), is_shown });
        if is_shown {
            let watched = Arc::downgrade(&progress);
            tokio::spawn(async move {
                let mut before = 0;
                loop {
                    tokio::time::sleep(REFRESH).await;
                    let Some(progress) = watched.upgrade() else { return };
                    let count = progress.count();
                    console::show(&progress.describe(count - before, REFRESH));
                    before = count;
                }
            });
        }
        progress
    }

    pub fn advance(&self, messages: u64) {
        self.count.fetch_add(messages, Ordering::Relaxed);
    }

    pub fn verb(&self) -> &'static str {
        self.verb
    }

    pub fn count(&self) -> u64 {
        self.count.load(Ordering::Relaxed)
    }

    fn describe(&self, messages: u64, time: Duration) -> String {
        let rate = messages as f64 / time.as_secs_f64();
        format!("{} {}, {rate:.0} a second", self.count(), self.verb)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        let time = self.start.elapsed();
        if self.is_shown && time >= REFRESH {
            console::say(self.describe(self.count(), time));
        }
    }
}
