//! The built `leveret` command, against real brokers.

mod consuming;
mod envelopes;
mod inputs;
mod moving;
mod outages;
mod publishing;
mod restarts;
mod rig;
mod usage;
mod working;
