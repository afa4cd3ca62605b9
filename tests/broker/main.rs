//! Tests against real brokers and scripted peers. They are one program so that they share a broker.

#[path = "../support/mod.rs"]
mod support;

mod basics;
#[cfg(feature = "cli")]
mod cli;
mod endpoints;
mod examples;
mod faults;
mod harness;
mod jobs;
mod observing;
#[cfg(feature = "testing")]
mod testing;
