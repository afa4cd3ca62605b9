//! The built `leveret` command, against real brokers.

mod consuming;
mod declaring;
mod envelopes;
mod inputs;
mod manual;
mod moving;
mod outages;
mod pipes;
mod pretty;
mod publishing;
mod restarts;
mod reviving;
mod rig;
mod selecting;
mod sick_queues;
mod streams;
mod tidying;
mod usage;
mod working;
