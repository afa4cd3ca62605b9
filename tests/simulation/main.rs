//! A deterministic simulation: the state machine, joined to a model broker by a network that
//! splits, stalls and cuts, under an application that drops what it started.
//!
//! `SIMULATION_SEEDS` sets the number of scripts. The same number always gives the same scripts.

#![cfg(feature = "internals")]

mod app;
mod broker;
mod script;
mod verdict;
mod waiter;
mod world;

use proptest::test_runner::{Config, RngSeed, TestRunner};

#[test]
fn no_script_of_faults_loses_a_message_or_leaves_a_waiter() {
    let seeds = std::env::var("SIMULATION_SEEDS");
    let cases = seeds.map_or(2_000, |seeds| seeds.parse().expect("a number of seeds"));
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(1), None);
    let config = Config { cases, rng_seed, failure_persistence, ..Config::default() };
    let outcome = TestRunner::new(config).run(&script::scripts(), |script| {
        let mut world = world::World::new(script.resend, script.has_few_channels);
        script.steps.into_iter().for_each(|step| world.play(step));
        verdict::conclude(world, script.resend);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}
