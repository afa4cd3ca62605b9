//! A session's counters, as metrics. Each driver adds what has changed, so a process's connections
//! sum up.

use std::time::{Duration, Instant};

use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

use crate::proto::{Counters, Session, Status};

/// The counts and the status at one time.
type Reading = (Counters, Status);
type Read = fn(&Reading) -> u64;

const PUBLISHES: &str = "leveret_publishes_total";
const SETTLEMENTS: &str = "leveret_settlements_total";
const CONNECTIONS: &str = "leveret_connections";

pub struct Export {
    totals: Vec<(Counter, Read)>,
    levels: Vec<(Gauge, Read)>,
    confirm_seconds: Histogram,
    exported: Reading,
    confirm_times: Vec<Duration>,
    latest: Reading,
}

impl Export {
    pub fn new() -> Self {
        let totals: Vec<(Counter, Read)> = vec![
            (counter!("leveret_messages_sent_total"), |it| it.0.published),
            (counter!("leveret_messages_resent_total"), |it| it.0.resent),
            (counter!(PUBLISHES, "outcome" => "confirmed"), |it| it.0.confirmed),
            (counter!(PUBLISHES, "outcome" => "returned"), |it| it.0.returned),
            (counter!(PUBLISHES, "outcome" => "nacked"), |it| it.0.nacked),
            (counter!(PUBLISHES, "outcome" => "refused"), |it| it.0.refused),
            (counter!(PUBLISHES, "outcome" => "not_sent"), |it| it.0.not_sent),
            (counter!(PUBLISHES, "outcome" => "unknown"), |it| it.0.unknown),
            (counter!("leveret_deliveries_total"), |it| it.0.delivered),
            (counter!(SETTLEMENTS, "outcome" => "acked"), |it| it.0.acked),
            (counter!(SETTLEMENTS, "outcome" => "requeued"), |it| it.0.requeued),
            (counter!(SETTLEMENTS, "outcome" => "rejected"), |it| it.0.rejected),
            (counter!(SETTLEMENTS, "outcome" => "stale"), |it| it.0.stale),
            (counter!("leveret_reconnects_total"), |it| it.0.reconnects),
        ];
        let levels: Vec<(Gauge, Read)> = vec![
            (gauge!("leveret_unconfirmed_messages"), |it| it.0.unconfirmed),
            (gauge!("leveret_unconfirmed_bytes"), |it| it.0.unconfirmed_bytes),
            (gauge!(CONNECTIONS, "status" => "connected"), |it| (it.1 == Status::Connected).into()),
            (gauge!(CONNECTIONS, "status" => "blocked"), |it| (it.1 == Status::Blocked).into()),
            (gauge!(CONNECTIONS, "status" => "recovering"), |it| {
                (it.1 == Status::Recovering).into()
            }),
            (gauge!(CONNECTIONS, "status" => "login_refused"), |it| {
                (it.1 == Status::LoginRefused).into()
            }),
        ];
        let (confirm_seconds, none) =
            (histogram!("leveret_confirm_seconds"), (Counters::default(), Status::Closed));
        Self {
            totals,
            levels,
            confirm_seconds,
            exported: none,
            confirm_times: Vec::new(),
            latest: none,
        }
    }

    /// The part that needs the session's lock.
    pub fn read(&mut self, session: &mut Session, now: Instant) {
        self.latest = (session.counters(), session.status());
        session.take_confirm_times(now, &mut self.confirm_times);
    }

    /// The part that calls the recorder.
    pub fn write(&mut self) {
        let (old, new) = (&self.exported, &self.latest);
        for (counter, read) in self.totals.iter().filter(|(_, read)| read(new) > read(old)) {
            counter.increment(read(new) - read(old));
        }
        for (gauge, read) in self.levels.iter().filter(|(_, read)| read(new) != read(old)) {
            gauge.increment(read(new) as f64 - read(old) as f64);
        }
        self.confirm_times.drain(..).for_each(|time| self.confirm_seconds.record(time));
        self.exported = self.latest;
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        self.latest = (Counters::default(), Status::Closed);
        self.write();
    }
}
