//! Time, CPU, latency and memory of this process.

use std::{
    fs,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use anyhow::{Context, Result};
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use serde::{Deserialize, Serialize};

/// Enough for a 99th percentile, and too few for their clock reads or memory to show.
const MAX_SAMPLES: u64 = 2048;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Figures {
    /// Messages a second.
    pub rate: f64,
    /// User and system time of all threads, per message.
    pub cpu_us: f64,
    pub p50_us: Option<f64>,
    pub p99_us: Option<f64>,
    pub peak_mib: f64,
}

/// Measures one timed section.
///
/// Latency is the round trip of one place in the window: from a publish to its confirm, or from a
/// delivery to the one that its ack makes room for.
pub struct Meter {
    count: u64,
    window: u64,
    /// Messages whose index is a multiple of two to this power are sampled.
    stride_bits: u32,
    /// When each sampled message began and ended, in nanoseconds from `epoch`; zero until it has.
    samples: Vec<[AtomicU64; 2]>,
    epoch: Instant,
    started: OnceLock<Reading>,
    stopped: OnceLock<Reading>,
}

impl Meter {
    pub fn new(count: u64, window: u16) -> Self {
        let stride = count.div_ceil(MAX_SAMPLES).next_power_of_two();
        let samples = (0..count.div_ceil(stride)).map(|_| Default::default());
        Self {
            count,
            window: window.into(),
            stride_bits: stride.ilog2(),
            samples: samples.collect(),
            epoch: Instant::now(),
            started: OnceLock::new(),
            stopped: OnceLock::new(),
        }
    }

    pub fn start(&self) {
        self.started.get_or_init(Reading::now);
    }

    pub fn stop(&self) {
        self.stopped.get_or_init(Reading::now);
    }

    #[inline]
    pub fn sent(&self, index: u64) {
        self.stamp(index, 0);
    }

    #[inline]
    pub fn confirmed(&self, index: u64) {
        self.stamp(index, 1);
    }

    #[inline]
    pub fn delivered(&self, index: u64) {
        self.stamp(index, 0);
        if let Some(made_room) = index.checked_sub(self.window) {
            self.stamp(made_room, 1);
        }
    }

    #[inline]
    fn stamp(&self, index: u64, end: usize) {
        if index.trailing_zeros() >= self.stride_bits {
            let now = self.epoch.elapsed().as_nanos() as u64;
            self.samples[(index >> self.stride_bits) as usize][end].store(now, Relaxed);
        }
    }

    pub fn figures(&self) -> Result<Figures> {
        let started = self.started.get().context("the meter never started")?;
        let stopped = self.stopped.get().context("the meter never stopped")?;
        let mut latencies: Vec<u64> = (self.samples.iter())
            .filter_map(|[began, ended]| ended.load(Relaxed).checked_sub(began.load(Relaxed)))
            .filter(|&nanos| nanos > 0)
            .collect();
        latencies.sort_unstable();
        let percentile = |p| Some(*latencies.get(latencies.len() * p / 100)? as f64 / 1e3);
        Ok(Figures {
            rate: self.count as f64 / (stopped.time - started.time).as_secs_f64(),
            cpu_us: (stopped.cpu_us - started.cpu_us) as f64 / self.count as f64,
            p50_us: percentile(50),
            p99_us: percentile(99),
            peak_mib: peak_kib()? / 1024.0,
        })
    }
}

struct Reading {
    time: Instant,
    cpu_us: i64,
}

impl Reading {
    fn now() -> Self {
        let usage = getrusage(UsageWho::RUSAGE_SELF).expect("a process can read its own usage");
        Self {
            time: Instant::now(),
            cpu_us: (usage.user_time() + usage.system_time()).num_microseconds(),
        }
    }
}

/// Not from `getrusage`, whose peak starts at the parent's.
fn peak_kib() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let mut words = status.split_whitespace().skip_while(|&w| w != "VmHWM:");
    Ok(words.nth(1).context("no VmHWM in the status")?.parse()?)
}
