//! Tests against real brokers and scripted peers. They are one program so that they share a broker.

#[path = "../support/mod.rs"]
mod support;

mod harness;
