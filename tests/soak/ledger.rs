//! What became of each numbered message, and the verdict on a run.

use std::fmt;
use std::time::Duration;

use leveret::{Counters, Error};

use crate::usage::Usage;

/// The deadline of every call.
pub const DEADLINE: Duration = Duration::from_secs(30);
/// How long after its deadline a call may be seen to end, on a busy machine.
const GRACE: Duration = Duration::from_secs(1);
/// The client's tables and the proxy's buffers grow to fit the largest window so far.
const HEAP_SLACK: usize = 2 << 20;

#[derive(Clone, Copy, Default)]
struct Entry {
    is_confirmed: bool,
    is_delivered: bool,
}

#[derive(Default)]
pub struct Ledger {
    entries: Vec<Entry>,
    submitted: usize,
    confirmed: usize,
    failed: usize,
    /// These are published again.
    nacks: usize,
    first_failure: Option<Error>,
    /// Confirmed, and not delivered so far.
    pub missing: usize,
    duplicates: usize,
    slowest_call: Duration,
    late_calls: usize,
}

impl Ledger {
    pub fn new(messages: usize) -> Self {
        Self { entries: vec![Entry::default(); messages], ..Self::default() }
    }

    pub fn submitted(&mut self) {
        self.submitted += 1;
    }

    pub fn published(&mut self, number: usize, result: leveret::Result<()>, took: Duration) {
        self.called(took);
        match result {
            Ok(()) => {
                self.entries[number].is_confirmed = true;
                self.confirmed += 1;
                self.missing += usize::from(!self.entries[number].is_delivered);
            }
            Err(error) => {
                self.failed += 1;
                self.first_failure.get_or_insert(error);
            }
        }
    }

    pub fn nacked(&mut self, took: Duration) {
        self.called(took);
        self.nacks += 1;
    }

    pub fn called(&mut self, took: Duration) {
        self.slowest_call = self.slowest_call.max(took);
        self.late_calls += usize::from(took > DEADLINE + GRACE);
    }

    pub fn delivered(&mut self, number: usize) {
        let entry = &mut self.entries[number];
        if std::mem::replace(&mut entry.is_delivered, true) {
            self.duplicates += 1;
        } else {
            self.missing -= usize::from(entry.is_confirmed);
        }
    }

    pub fn awaiting_results(&self) -> usize {
        self.submitted - self.confirmed - self.failed
    }
}

#[derive(Default)]
pub struct Report {
    pub ledger: Ledger,
    pub counters: Counters,
    /// The messages that awaited a confirm or an ack at each fault, summed.
    pub in_flight: usize,
    pub times_to_flow: Vec<Duration>,
    /// From just before the first fault, and from after each.
    pub usage: Vec<Usage>,
    pub took: Duration,
}

impl Report {
    pub fn check(&self) {
        let Ledger { missing, late_calls, duplicates, confirmed, ref entries, .. } = self.ledger;
        assert_eq!(missing, 0, "confirmed messages are missing");
        assert_eq!(late_calls, 0, "calls outlasted their deadline");
        assert!(duplicates <= self.in_flight, "more duplicates than the faults explain");
        assert!(confirmed > entries.len() / 2, "most publishes failed");
        let [early, _, late] = self.usage_by_thirds();
        assert!(late.is_level_with(early, HEAP_SLACK), "something leaks");
    }

    pub fn median_time_to_flow(&self) -> Option<Duration> {
        let mut times = self.times_to_flow.clone();
        times.sort();
        times.get(times.len() / 2).copied()
    }

    fn usage_by_thirds(&self) -> [Usage; 3] {
        let third = self.usage.len().div_ceil(3);
        let last = self.usage.len() - third;
        [0, last / 2, last].map(|start| Usage::floor(&self.usage[start..][..third]))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ledger, counters: Counters { resent, reconnects, .. }, in_flight, took, .. } =
            self;
        let Ledger { confirmed, failed, missing, duplicates, slowest_call, late_calls, .. } =
            ledger;
        let [early, middle, late] = self.usage_by_thirds();
        writeln!(f, "  confirmed             {confirmed} ({failed} failed, {resent} resent)")?;
        writeln!(f, "  nacked and retried    {}", ledger.nacks)?;
        if let Some(error) = &ledger.first_failure {
            writeln!(f, "  first failure         {error:?}")?;
        }
        writeln!(f, "  confirmed, missing    {missing}")?;
        writeln!(f, "  past their deadline   {late_calls} (slowest call {slowest_call:.1?})")?;
        writeln!(f, "  duplicates            {duplicates} ({in_flight} in flight at the faults)")?;
        writeln!(f, "  early                 {early}")?;
        writeln!(f, "  middle                {middle}")?;
        writeln!(f, "  late                  {late}")?;
        if let Some(median) = self.median_time_to_flow() {
            writeln!(f, "  flow after a cut      {median:.0?} (median)")?;
        }
        write!(f, "  took                  {took:.0?}, with {reconnects} reconnects")
    }
}
