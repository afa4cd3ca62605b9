//! Whether a consumer's acks have arrived. The broker confirms none, so only its answer to a later
//! request on their channel shows it.

use crate::error::{Error, ErrorKind, Result};

/// What a caller wants to know, once the broker has read all that the channel has sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// Nothing more.
    RoundTrip,
    /// Whether any ack may have been lost since the last such question.
    Acks,
    /// Whether any may have been lost whose message has not come again since.
    Close,
}

/// How far the consumer is with the messages whose acks were lost.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Arrears {
    #[default]
    None,
    /// It is subscribed, so they come to it.
    Coming,
    Left,
}

#[derive(Default)]
pub struct LostAcks {
    /// Acks so far, and how many of those are known to have arrived or are counted as lost.
    made: u64,
    decided: u64,
    lost: u64,
    cause: Option<Error>,
    arrears: Arrears,
    /// The acks that were written before the client began to close.
    before_closing: Option<u64>,
}

impl LostAcks {
    #[inline]
    pub fn note_ack(&mut self) {
        self.made += 1;
    }

    /// An ack came too late for its channel.
    pub fn note_stale(&mut self) {
        self.lost += 1;
        self.arrears = self.arrears.max(Arrears::Coming);
    }

    /// To be given to [`note_arrived`](Self::note_arrived) when a request made now is answered.
    pub fn mark(&self) -> u64 {
        self.made
    }

    pub fn note_arrived(&mut self, mark: u64) {
        self.decided = self.decided.max(mark);
    }

    pub fn note_closing(&mut self, unwritten: u64) {
        self.before_closing = Some(self.made.saturating_sub(unwritten));
    }

    /// The channel has ended without an answer. Returns how many acks `Client::close` must report.
    pub fn note_loss(&mut self, cause: &Error) -> u64 {
        let decided = std::mem::replace(&mut self.decided, self.made);
        self.lost += self.made - decided;
        self.cause = Some(cause.clone());
        if self.made > decided || self.arrears != Arrears::None {
            self.arrears = Arrears::Left;
        }
        self.before_closing.map_or(0, |before| self.made - decided.max(before))
    }

    pub fn note_subscribed(&mut self) {
        self.arrears = self.arrears.min(Arrears::Coming);
    }

    /// What was requeued comes before any message that is new.
    #[inline]
    pub fn note_new_message_taken(&mut self) {
        self.arrears = Arrears::None;
    }

    pub fn note_redelivery_left(&mut self) {
        if self.arrears != Arrears::None {
            self.arrears = Arrears::Left;
        }
    }

    pub fn answer(&mut self, flush: Flush) -> Result<()> {
        let is_lost = match flush {
            Flush::RoundTrip => false,
            Flush::Acks => std::mem::take(&mut self.lost) > 0,
            Flush::Close => self.arrears == Arrears::Left,
        };
        let text = "acks may have been lost with their channel, and those messages come again";
        let lost = || {
            self.cause.iter().cloned().fold(Error::new(ErrorKind::Unknown, text), Error::because)
        };
        if is_lost { Err(lost()) } else { Ok(()) }
    }
}
