//! What a channel may touch.

use super::store::Store;
use crate::wire::{FrameLimit, Outbox};

/// How the model differs from a RabbitMQ with its defaults.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The release that it claims to be.
    pub version: &'static str,
    pub frame_max: u32,
    pub max_body: usize,
    /// Confirms wait until they are asked for.
    pub holds_confirms: bool,
    /// What reaches this queue is never confirmed.
    pub stalled_queue: Option<&'static str>,
    /// Whether the refusal of this body gives its size, as RabbitMQ's does.
    pub gives_size: fn(&[u8]) -> bool,
    pub keeps_journal: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            version: "4.2.5",
            frame_max: 131_072,
            max_body: 16 << 20,
            holds_confirms: false,
            stalled_queue: None,
            gives_size: |_| true,
            keeps_journal: false,
        }
    }
}

/// What a connection shares with its channels.
#[derive(Debug)]
pub struct Peer {
    pub connection: u64,
    pub user: String,
    pub settings: Settings,
    pub frame_limit: FrameLimit,
    pub output: Outbox,
}

pub struct Scope<'a> {
    pub store: &'a mut Store,
    pub peer: &'a mut Peer,
}
