//! What leveret is meant to reach.

use std::fmt;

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
