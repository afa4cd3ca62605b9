//! Real brokers, a faulty network and a scripted peer, for tests and the soak.
//!
//! Nothing here uses the library, so it can judge the library. Whatever goes wrong panics.

// Each program that includes this module uses a different part of it.
#![allow(dead_code, unused_imports)]

mod broker;
mod frame;
mod link;
pub mod method;
mod node;
mod peer;
mod proxy;
mod raw_client;
mod script;
mod vhost;
mod wait;

pub use broker::{Broker, Turn};
pub use frame::{Content, Fields, Frame, FrameKind, Method, Reader};
pub use link::Link;
pub use peer::{Peer, Publish, Session, Tune};
pub use proxy::Proxy;
pub use raw_client::RawClient;
pub use script::{python_with_pika, script};
pub use vhost::{Binding, Vhost};
pub use wait::{PATIENCE, eventually, eventually_eq, in_time};
