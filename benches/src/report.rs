//! Medians and ratios, as Markdown tables.

use crate::{
    contenders::floor,
    meter::Figures,
    target::{Rival, Target},
    workload::Workload,
};

/// A workload's medians, for each contender that ran it.
pub struct Row {
    pub workload: Workload,
    pub results: Vec<(&'static str, Figures)>,
}

impl Row {
    pub fn of(&self, contender: &str) -> Option<Figures> {
        let (_, figures) = self.results.iter().find(|(name, _)| *name == contender)?;
        Some(*figures)
    }

    /// For each figure, the best that any client but `subject` reached.
    pub fn best_peer(&self, subject: &str) -> Option<Figures> {
        let peers: Vec<_> = (self.results.iter())
            .filter(|(name, _)| !name.starts_with(subject) && *name != floor::CONTENDER.name)
            .map(|(_, figures)| *figures)
            .collect();
        Some(Figures {
            rate: peers.iter().map(|peer| peer.rate).reduce(f64::max)?,
            ..combine(&peers, |sorted| sorted.first())?
        })
    }

    /// The figure that `subject` reached and whether it is enough, if those compared both ran.
    fn judge(&self, target: Target, subject: &str) -> Option<(f64, bool)> {
        let ours = self.of(subject)?;
        let figures = |rival| -> Option<Figures> {
            match rival {
                Rival::Named(name) => self.of(name),
                Rival::BestPeer => self.best_peer(subject),
            }
        };
        Some(match target {
            Target::Cpu(limit, rival) => {
                let ratio = ours.cpu_us / figures(rival)?.cpu_us;
                (ratio, ratio <= limit)
            }
            Target::Rate(limit, rival) => {
                let ratio = ours.rate / figures(rival)?.rate;
                (ratio, ratio >= limit)
            }
            Target::PeakMib(limit) => (ours.peak_mib, ours.peak_mib <= limit),
        })
    }
}

pub fn median(rounds: &[Figures]) -> Option<Figures> {
    combine(rounds, |sorted| sorted.get(sorted.len() / 2))
}

/// Picks each figure separately, from its values in ascending order.
fn combine(all: &[Figures], pick: fn(&[f64]) -> Option<&f64>) -> Option<Figures> {
    let of = |figure: fn(&Figures) -> Option<f64>| {
        let mut values: Vec<_> = all.iter().filter_map(figure).collect();
        values.sort_by(f64::total_cmp);
        pick(&values).copied()
    };
    Some(Figures {
        rate: of(|f| Some(f.rate))?,
        cpu_us: of(|f| Some(f.cpu_us))?,
        p50_us: of(|f| f.p50_us),
        p99_us: of(|f| f.p99_us),
        peak_mib: of(|f| Some(f.peak_mib))?,
    })
}

pub fn print_heading() {
    println!("Medians, with the ratio to the best peer in brackets.\n");
    println!("| Workload | Client | Thousand/s | CPU µs each | p50 µs | p99 µs | Peak MiB |");
    println!("|---|---|--:|--:|--:|--:|--:|");
}

pub fn print_row(row: &Row, subject: &str) {
    let columns = |f: Figures| {
        let (rate, cpu, peak) = (Some(f.rate / 1e3), Some(f.cpu_us), Some(f.peak_mib));
        [rate, cpu, f.p50_us, f.p99_us, peak]
    };
    let best = row.best_peer(subject).map(columns).unwrap_or_default();
    let mut title = row.workload.name;
    for (name, figures) in &row.results {
        print!("| {} | {name} |", std::mem::take(&mut title));
        for pair in columns(*figures).into_iter().zip(best) {
            match pair {
                (Some(own), Some(best)) => print!(" {} ({}×) |", round(own), round(own / best)),
                (Some(own), None) => print!(" {} |", round(own)),
                (None, _) => print!(" – |"),
            }
        }
        println!();
    }
}

pub fn print_targets(rows: &[Row], subject: &str) {
    if rows.iter().all(|row| row.of(subject).is_none()) {
        return;
    }
    println!("\n| Workload | Target for {subject} | Measured | Met |\n|---|---|--:|---|");
    for row in rows {
        for target in row.workload.targets {
            if let Some((reached, met)) = row.judge(*target, subject) {
                let (name, met) = (row.workload.name, if met { "yes" } else { "**no**" });
                println!("| {name} | {target} | {} | {met} |", round(reached));
            }
        }
    }
}

/// To three significant figures, but at most three decimals.
pub fn round(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 3.0) as usize;
    format!("{value:.decimals$}")
}
