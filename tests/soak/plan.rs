//! Which faults strike, and when.

use std::ops::Range;
use std::{env, fmt};

/// The number in the environment variable `name`, or else that of the short form.
pub fn size(name: &str, short: usize) -> usize {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} is not a number"));
    env::var(name).map_or(short, parse)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Cut,
    Freeze,
    Kill,
}

/// A share of the messages, and the fault that strikes among them.
pub struct Round {
    pub numbers: Range<usize>,
    pub fault: Fault,
    /// The first message to be submitted after the fault has begun.
    pub strikes_at: usize,
}

pub struct Plan {
    pub messages: usize,
    pub cuts: usize,
    freezes: usize,
    kills: usize,
    seed: u64,
}

impl Plan {
    pub fn new(messages: usize, cuts: usize, freezes: usize, kills: usize) -> Self {
        let faults = cuts + freezes + kills;
        assert!(faults > 0 && messages >= 10 * faults, "a soak needs ten messages for each fault");
        Self { messages, cuts, freezes, kills, seed: size("SOAK_SEED", 1) as u64 }
    }

    pub fn rounds(&self) -> Vec<Round> {
        let mut random = Random(self.seed);
        let kinds =
            [(Fault::Cut, self.cuts), (Fault::Freeze, self.freezes), (Fault::Kill, self.kills)];
        let mut faults: Vec<_> =
            kinds.into_iter().flat_map(|(it, count)| vec![it; count]).collect();
        faults.sort_by_cached_key(|_| random.below(1 << 30));
        let start = |round: usize| round * self.messages / faults.len();
        let round = |(index, &fault)| {
            let numbers = start(index)..start(index + 1);
            let strikes_at = numbers.start + numbers.len() / 4 + random.below(numbers.len() / 2);
            Round { numbers, fault, strikes_at }
        };
        faults.iter().enumerate().map(round).collect()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { messages, cuts, freezes, kills, seed } = self;
        write!(f, "{messages} messages, {cuts} cuts, {freezes} freezes, {kills} kills, seed {seed}")
    }
}

/// Knuth's linear congruential generator.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }
}
