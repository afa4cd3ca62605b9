//! The broker's answers: ack, nack and return.

use super::slot::Claim;
use super::{PublishId, Publishes};
use crate::error::{Error, ErrorKind};
use crate::proto::assembly::Content;
use crate::proto::context::Context;
use crate::proto::loss::quote;
use crate::proto::returns::pair;
use crate::wire::method::BasicReturn;

impl Publishes {
    /// An ack or a nack. They come in any order, and a range may span numbers already answered.
    pub fn confirm(&mut self, sequence: u64, multiple: bool, stored: bool, cx: &mut Context) {
        if self.vetting.is_some() {
            self.renewal.note_answer(stored, cx.now);
        }
        if multiple {
            // Zero stands for everything.
            let last = if sequence == 0 { u64::MAX } else { sequence };
            while let Some((_, id)) = self.sent.pop_front_if(|(sequence, _)| *sequence <= last) {
                self.answered(id, stored, cx);
            }
        } else if let Ok(position) = self.sent.binary_search_by_key(&sequence, |sent| sent.0)
            && let Some((_, id)) = self.sent.remove(position)
        {
            self.answered(id, stored, cx);
        }
    }

    #[inline]
    fn answered(&mut self, id: PublishId, stored: bool, cx: &mut Context) {
        let slot = &self.slots[id.0];
        if self.alone == Some(id)
            && let Some(vetting) = &mut self.vetting
        {
            vetting.prove(slot.publish().fingerprint, &slot.publish().message);
        }
        cx.counters.confirmed += u64::from(stored && slot.is_open());
        let nacked = || {
            let text = "the broker nacked the message: a queue is full or has failed";
            Error::new(ErrorKind::Nacked, text)
        };
        self.finish(id, if stored { Ok(()) } else { Err(nacked()) }, cx);
    }

    /// Fails the publish that came back. It stays in flight, since an ack follows.
    ///
    /// Returns whether a publisher was told.
    pub fn returned(
        &mut self,
        method: BasicReturn<'_>,
        content: &Content,
        cx: &mut Context,
    ) -> bool {
        cx.counters.returned += 1;
        let start = self.sent.partition_point(|(sequence, _)| *sequence <= self.last_returned);
        let in_flight = self.sent.range(start..).map(|&(sequence, id)| {
            let publish = self.slots[id.0].publish();
            ((sequence, id), &publish.method[..], &publish.message)
        });
        let Some((sequence, id)) = pair(content, in_flight) else { return false };
        self.last_returned = sequence;

        let what = match (method.exchange, method.routing_key) {
            (exchange, queue) if exchange == "" => format!("there is no queue {queue:?}"),
            (exchange, key) => format!("exchange {exchange:?} has no queue for the key {key:?}"),
        };
        let error = quote(ErrorKind::Unroutable, &what, method.reply_code, method.reply_text);
        let slot = &mut self.slots[id.0];
        let told = matches!(slot.claim, Claim::Awaited(_));
        slot.conclude(Err(error), cx);
        told
    }
}
