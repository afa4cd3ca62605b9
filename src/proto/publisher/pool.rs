//! The channels that the queue and exchange handles publish on.

use std::time::{Duration, Instant};

use super::reopen::ReopenAfterNack;
use super::unconfirmed::Unconfirmed;
use crate::proto::channel::{Channel, Confirm, Holder, IDLE_CHANNEL, Writer};
use crate::wire::method::ConfirmSelect;

/// With so many in use, destinations share channels.
const USUAL_SIZE: usize = 32;
/// More are opened, up to this, for messages that cannot share one.
const LARGEST_SIZE: usize = 128;
/// So many stay open however long they are idle.
const KEPT_OPEN: usize = 4;

/// How long confirms in bulk count as proof that a channel's queues are well.
const PROOF_LASTS: Duration = Duration::from_millis(250);

/// What a request on a publishing channel was for.
pub enum Asked {
    Confirms,
    Fence(u64),
}

#[derive(Default)]
pub struct PublishChannel {
    pub channel: Channel<Asked>,
    pub unconfirmed: Unconfirmed,
    pub reopen: ReopenAfterNack,
    /// Whether every message on it has passed its deadline. Only a close frees their room.
    pub has_timed_out: bool,
    /// Until then, it may have more in flight than the broker would take for a silent queue.
    is_well_until: Option<Instant>,
    idle_since: Option<Instant>,
}

impl PublishChannel {
    #[inline]
    pub fn takes_more(&self, now: Instant) -> bool {
        self.channel.is_usable()
            && !self.reopen.is_draining()
            && (Some(now) < self.is_well_until || !self.unconfirmed.has_spent_its_credit())
    }

    fn is_idle(&self, now: Instant) -> bool {
        self.unconfirmed.len() == 0 && self.takes_more(now)
    }

    /// To be called before the confirm is acted on.
    pub fn note_confirm(&mut self, confirm: Confirm, now: Instant) {
        self.reopen.note_answer(confirm.is_ack, now);
        self.has_timed_out = false;
        let blocking = self.unconfirmed.blocking_sequence();
        if blocking.is_some_and(|blocking| confirm.multiple || confirm.sequence <= blocking) {
            self.is_well_until = Some(now + PROOF_LASTS);
        }
    }

    /// Whether it should be closed now. Otherwise, when to ask again.
    pub fn is_spent(
        &mut self,
        place: usize,
        is_wanted: bool,
        now: Instant,
    ) -> Result<(), Option<Instant>> {
        let reopen_at = self.reopen.advance(now);
        let is_idle = self.unconfirmed.len() == 0;
        self.idle_since = is_idle.then(|| self.idle_since.unwrap_or(now));
        let expiry = self.idle_since.filter(|_| place >= KEPT_OPEN).map(|it| it + IDLE_CHANNEL);
        let is_unwanted =
            is_wanted || self.reopen.is_draining() || expiry.is_some_and(|it| it <= now);
        if self.has_timed_out || is_idle && is_unwanted {
            Ok(())
        } else {
            Err(reopen_at.or(expiry))
        }
    }

    pub fn note_ended(&mut self) {
        self.channel.unanswered();
        *self = Self { channel: std::mem::take(&mut self.channel), ..Self::default() };
    }
}

#[derive(Default)]
pub struct Pool(pub Vec<PublishChannel>);

impl Pool {
    /// A channel for a destination that has nothing in flight, and used the one at `last` before.
    pub fn pick(
        &mut self,
        last: usize,
        wants_its_own: bool,
        writer: &mut Writer<'_>,
        now: Instant,
    ) -> Option<usize> {
        let own = self.0.get(last).filter(|it| last < KEPT_OPEN && it.is_idle(now)).map(|_| last);
        if let Some(idle) = own.or_else(|| self.0.iter().position(|it| it.is_idle(now))) {
            return Some(idle);
        }
        let usable = self.0.iter().enumerate().filter(|(_, it)| it.takes_more(now));
        let shared = usable.min_by_key(|(_, it)| it.unconfirmed.len()).map(|(place, _)| place);
        let wish = if wants_its_own || shared.is_none() { LARGEST_SIZE } else { USUAL_SIZE };
        let size = writer.numbers.pool_size(wish);
        // Where channels are plentiful, one will soon be idle.
        self.open(size, writer).or(shared.filter(|_| !wants_its_own || size < USUAL_SIZE))
    }

    fn open(&mut self, size: usize, writer: &mut Writer<'_>) -> Option<usize> {
        if self.0.iter().filter(|it| !it.channel.is_closed()).count() >= size {
            return None;
        }
        let place = self.0.iter().position(|it| it.channel.is_closed()).unwrap_or_else(|| {
            self.0.push(PublishChannel::default());
            self.0.len() - 1
        });
        let PublishChannel { channel, unconfirmed, .. } = &mut self.0[place];
        channel.open(Holder::Publisher(place), writer).then_some(())?;
        channel.ask(&ConfirmSelect::default(), Asked::Confirms, writer.out);
        unconfirmed.start_confirming();
        Some(place)
    }
}
