//! Times AMQP clients in turn, each in a process of its own, and prints medians and ratios.

mod chart;
mod contender;
mod contenders;
mod drive;
mod link;
mod meter;
mod null_broker;
mod report;
mod run;
mod specimen;
mod target;
mod trial;
mod wire;
mod workload;

use std::{env, fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Parser, builder::PossibleValuesParser};

use crate::{
    report::Row,
    trial::{Order, Trial},
    workload::{Broker, Set, Workload},
};

/// How long a measurement takes where its count is fitted to the contender.
const FITTED_SECONDS: f64 = 0.5;

/// Times AMQP clients in turn, and prints medians and ratios as Markdown.
#[derive(Parser)]
struct Flags {
    /// The sets of workloads to run [default: headline, or all with --row]
    #[arg(long, value_delimiter = ',')]
    set: Vec<Set>,
    /// Only workloads whose name contains this text (may be repeated)
    #[arg(long)]
    row: Vec<String>,
    /// Only these contenders
    #[arg(long, value_delimiter = ',', value_parser = contender_names())]
    only: Vec<String>,
    /// Measurements of each contender on each workload
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Multiplies the length of every measurement
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Use the null broker in place of RabbitMQ, and skip the TLS and quorum workloads
    #[arg(long)]
    null: bool,
    /// The contender that is held to the targets
    #[arg(long, default_value = "leveret")]
    subject: String,
    /// Write a chart of CPU per message to this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
}

fn contender_names() -> PossibleValuesParser {
    PossibleValuesParser::new(contenders::ALL.iter().map(|contender| contender.name))
}

fn main() -> Result<()> {
    if let Ok(order) = env::var(Order::VARIABLE) {
        return serde_json::from_str::<Order>(&order)?.obey();
    }
    let flags = Flags::parse();
    let workloads = flags.workloads();
    ensure!(!workloads.is_empty(), "no workload matches");

    report::print_heading();
    let (mut rows, mut failures) = (Vec::new(), 0);
    for workload in workloads {
        match flags.compare(workload) {
            Ok(row) => {
                report::print_row(&row, &flags.subject);
                rows.push(row);
            }
            Err(error) => {
                eprintln!("{}: {error:#}", workload.name);
                failures += 1;
            }
        }
    }
    report::print_targets(&rows, &flags.subject);
    if let Some(path) = &flags.chart {
        let chart = chart::draw(&rows, &flags.subject)?;
        fs::write(path, chart).with_context(|| format!("writing {}", path.display()))?;
    }
    ensure!(failures == 0, "{failures} of the workloads failed");
    Ok(())
}

impl Flags {
    fn workloads(&self) -> Vec<Workload> {
        let in_set = |workload: &Workload| match self.set[..] {
            [] => workload.set == Set::Headline || !self.row.is_empty(),
            _ => self.set.contains(&workload.set),
        };
        let named = |workload: &Workload| {
            self.row.is_empty() || self.row.iter().any(|text| workload.name.contains(text))
        };
        let place = |workload: Workload| match workload.broker {
            Broker::Classic if self.null => Some(workload.on(Broker::Null)),
            Broker::Tls | Broker::Quorum if self.null => None,
            _ => Some(workload),
        };
        let chosen = workload::all().into_iter().filter(in_set).filter(named);
        chosen.filter_map(place).collect()
    }

    fn compare(&self, workload: Workload) -> Result<Row> {
        let mut entries = Vec::new();
        for contender in contenders::ALL {
            let name = contender.name;
            let wanted = self.only.is_empty() || self.only.iter().any(|only| only == name);
            if wanted && (contender.takes_part)(&workload) {
                entries.push((self.plan(workload, name).context(name)?, Vec::new()));
            }
        }
        let rounds = match workload.set {
            Set::Memory => 1,
            _ => self.rounds.into(),
        };
        let len = entries.len();
        for round in 0..rounds {
            // Each round starts with another contender, so that none always has a fresh broker.
            for turn in round..round + len {
                let (trial, figures) = &mut entries[turn % len];
                figures.push(trial.measure().context(trial.contender)?);
            }
        }
        let results = (entries.iter())
            .filter_map(|(trial, figures)| Some((trial.contender, report::median(figures)?)))
            .collect();
        Ok(Row { workload, results })
    }

    /// RabbitMQ's speed depends on the queue's length, so there every contender has the same count.
    /// Elsewhere rates differ a hundredfold, and short trials choose the count and the threads.
    fn plan(&self, workload: Workload, contender: &'static str) -> Result<Trial> {
        let at_least_two = |count: f64| (count as u64).max(2);
        let mut best = Trial {
            workload,
            contender,
            count: at_least_two(workload.count as f64 * self.scale),
            threads: workload.threads[0],
        };
        if !matches!(workload.broker, Broker::Null | Broker::Absent) {
            return Ok(best);
        }
        let seconds = FITTED_SECONDS * self.scale;
        let mut best_rate = 0.0;
        for &threads in workload.threads {
            let mut trial = Trial { threads, ..best };
            trial.count = at_least_two(trial.measure()?.rate * seconds / 3.0);
            let rate = trial.measure()?.rate;
            if rate > best_rate {
                (best, best_rate) = (trial, rate);
            }
        }
        best.count = at_least_two(best_rate * seconds);
        Ok(best)
    }
}
