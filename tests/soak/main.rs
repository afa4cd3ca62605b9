//! Long runs through faults, and checks that nothing leaks. `scripts/soak` runs them at full size.
//!
//! They measure the whole process, so they are a program of their own and take turns.

#[path = "../support/mod.rs"]
mod support;

mod allocations;
mod leaks;
mod ledger;
mod plan;
mod run;
mod usage;

use std::time::Duration;

use tokio::sync::Mutex;

use plan::{Plan, size};
use support::Broker;

static TURN: Mutex<()> = Mutex::const_new(());

/// A median means little on fewer cuts than this, or in a build that is not optimised.
const CUTS_TO_JUDGE: usize = 100;
const FLOW_TARGET: Duration = Duration::from_millis(250);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_lost_through_cuts_freezes_and_kills() {
    let _turn = TURN.lock().await;
    let plan = Plan::new(
        size("SOAK_MESSAGES", 10_000),
        size("SOAK_CUTS", 7),
        size("SOAK_FREEZES", 1),
        size("SOAK_KILLS", 1),
    );
    let broker = Broker::exclusive().await;

    let report = run::soak(std::slice::from_ref(&*broker), &plan).await;

    println!("\nOne broker: {plan}\n{report}");
    report.check();
    if plan.cuts >= CUTS_TO_JUDGE && !cfg!(debug_assertions) {
        assert!(report.median_time_to_flow().unwrap() <= FLOW_TARGET);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_lost_as_the_nodes_of_a_cluster_are_killed_in_turn() {
    let _turn = TURN.lock().await;
    let plan =
        Plan::new(size("SOAK_CLUSTER_MESSAGES", 10_000), 0, 0, size("SOAK_CLUSTER_KILLS", 1));
    let nodes = Broker::cluster(3, &[]).await;

    let report = run::soak(&nodes, &plan).await;

    println!("\nThree nodes: {plan}\n{report}");
    report.check();
}
