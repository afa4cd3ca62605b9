//! Targets, and whether a row's results meet them.

use std::fmt;

use crate::{meter::Figures, report::Row};

#[derive(Clone, Copy)]
pub enum Target {
    /// CPU per message at most this many times the rival's.
    Cpu(f64, Rival),
    /// A rate at least this many times the rival's.
    Rate(f64, Rival),
    /// Peak memory at most this many MiB.
    PeakMib(f64),
}

#[derive(Clone, Copy)]
pub enum Rival {
    Named(&'static str),
    BestPeer,
}

impl Target {
    /// The figure that `subject` reached and whether it is enough, if those compared both ran.
    pub fn judge(self, row: &Row, subject: &str) -> Option<(f64, bool)> {
        let ours = row.of(subject)?;
        let figures = |rival| -> Option<Figures> {
            match rival {
                Rival::Named(name) => row.of(name),
                Rival::BestPeer => row.best_peer(subject),
            }
        };
        Some(match self {
            Self::Cpu(limit, rival) => {
                let ratio = ours.cpu_us / figures(rival)?.cpu_us;
                (ratio, ratio <= limit)
            }
            Self::Rate(limit, rival) => {
                let ratio = ours.rate / figures(rival)?.rate;
                (ratio, ratio >= limit)
            }
            Self::PeakMib(limit) => (ours.peak_mib, ours.peak_mib <= limit),
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu(limit, rival) => write!(f, "CPU ≤ {limit:.2} × {rival}"),
            Self::Rate(limit, rival) => write!(f, "rate ≥ {limit} × {rival}"),
            Self::PeakMib(limit) => write!(f, "peak memory ≤ {limit} MiB"),
        }
    }
}

impl fmt::Display for Rival {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Named(name) => name,
            Self::BestPeer => "best peer",
        })
    }
}
