//! What the client does when the network or the broker fails.

mod alarms;
mod closing;
mod consumers;
mod credentials;
mod landmarks;
mod observing;
mod outages;
mod reconnecting;
mod refusals;
mod repairs;
mod resending;
mod rig;
mod runtimes;
mod streams;
mod topology;
