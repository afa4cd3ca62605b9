//! Which channel a request uses.
//!
//! A sick queue stalls a channel. A refusal closes it, and with it the reply address. So requests
//! share a channel only if the broker would treat them alike.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::channel::ReplyChannel;
use crate::{Exchange, Message};

/// No broker refuses a body for being this large.
const SMALL_BODY: usize = 64 << 10;
/// With this many channels busy, or a quarter of all that the broker allows, the rest share.
const MOST_CHANNELS: u16 = 128;

/// All that the broker may refuse or stall a request for.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    exchange: String,
    routing_key: Vec<u8>,
    user_id: Option<Vec<u8>>,
    /// Rounded up to a power of two, as the broker's usual limits are.
    body_size: usize,
}

#[derive(Default)]
pub struct ReplyChannels(Mutex<HashMap<Key, Arc<ReplyChannel>>>);

impl ReplyChannels {
    pub fn choose(
        &self,
        to: &Exchange,
        routing_key: &[u8],
        request: &Message,
    ) -> Arc<ReplyChannel> {
        let key = Key {
            exchange: to.name().into(),
            routing_key: routing_key.into(),
            user_id: request.properties().user_id().map(|user| user.as_bytes().into()),
            body_size: request.body().len().next_power_of_two().max(SMALL_BODY),
        };
        let mut channels = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(own) = channels.get(&key).filter(|channel| channel.is_usable()) {
            return own.clone();
        }
        channels.retain(|_, channel| channel.is_usable());
        let idle = channels.extract_if(|_, channel| Arc::strong_count(channel) == 1).next();
        let allowed = to.client().broker().channel_max;
        let most = if allowed == 0 { MOST_CHANNELS } else { MOST_CHANNELS.min(allowed / 4) };
        let channel = match (idle, channels.values().next()) {
            (Some((_, idle)), _) => idle,
            (None, Some(busy)) if channels.len() >= most.into() => return busy.clone(),
            (None, _) => Arc::default(),
        };
        channels.insert(key, channel.clone());
        channel
    }
}
