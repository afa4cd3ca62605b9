//! What the client does when the network or the broker fails.

mod alarms;
mod closing;
mod consumers;
mod credentials;
mod delivery_limits;
mod isolation;
mod landmarks;
mod observing;
mod other_brokers;
mod other_owners;
mod outages;
mod permissions;
mod reconnecting;
mod refusals;
mod repairs;
mod resending;
mod rig;
mod runtimes;
mod slow_link;
mod streams;
mod topology;
mod truthfulness;
