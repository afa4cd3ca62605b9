//! A channel's number, from its open to its close.

use bytes::Buf;

use super::numbers::{Holder, Numbers};
use crate::error::ReplyCode;
use crate::wire::Outbox;
use crate::wire::method::{ChannelClose, ChannelOpen};

/// No more messages are staged for one write, so that acks and requests never wait behind much.
const BATCH_BYTES: usize = 512 << 10;

/// The next batch for an open connection.
pub struct Writer<'a> {
    pub out: &'a mut Outbox,
    pub numbers: &'a mut Numbers,
}

impl Writer<'_> {
    #[inline]
    pub fn is_full(&self) -> bool {
        self.out.remaining() >= BATCH_BYTES
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Closed,
    /// Until `channel.open-ok`. Work follows the request without waiting.
    Opening,
    Open,
    /// Until `channel.close-ok`, before which the number must not be used again.
    Closing,
}

#[derive(Default)]
pub struct Lifecycle {
    pub(super) state: State,
    number: u16,
}

impl Lifecycle {
    #[inline]
    pub fn number(&self) -> u16 {
        self.number
    }

    /// Whether work can be written on the channel.
    #[inline]
    pub fn is_usable(&self) -> bool {
        matches!(self.state, State::Opening | State::Open)
    }

    pub fn is_opening(&self) -> bool {
        self.state == State::Opening
    }

    pub fn is_closing(&self) -> bool {
        self.state == State::Closing
    }

    /// Whether it holds no number.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    /// Returns whether there was a number for it.
    pub fn open(&mut self, holder: Holder, writer: &mut Writer<'_>) -> bool {
        let Some(number) = writer.numbers.take(holder) else { return false };
        *self = Self { state: State::Opening, number };
        writer.out.method(number, &ChannelOpen::default());
        true
    }

    pub fn close(&mut self, out: &mut Outbox) {
        let close = ChannelClose { reply_code: ReplyCode::SUCCESS.0, ..Default::default() };
        out.method(self.number, &close);
        self.state = State::Closing;
    }

    pub fn disconnect(&mut self) {
        self.state = State::Closed;
    }
}
