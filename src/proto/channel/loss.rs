//! The end of a channel or a connection, and who is to blame.

use crate::error::{Error, ErrorKind, ReplyCode};
use crate::wire::method::{ChannelClose, ConnectionClose};
use crate::wire::{MethodId, ShortStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The broker has discarded whatever followed the guilty method.
    Channel,
    /// Whatever was written may or may not have arrived.
    Connection,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Culprit {
    Nobody,
    /// The broker crashed on something, and cannot say on what.
    Unnamed,
    Method(MethodId),
}

/// How likely it is that a method in flight caused a loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    None,
    Possible,
    /// A method of this kind did.
    Named,
}

#[derive(Clone, Debug)]
pub struct Loss {
    pub error: Error,
    pub scope: Scope,
    culprit: Culprit,
}

impl Loss {
    /// A loss that nothing in flight caused.
    pub fn blameless(scope: Scope, error: Error) -> Self {
        Self { error, scope, culprit: Culprit::Nobody }
    }

    pub fn of_channel(close: ChannelClose<'_>) -> Self {
        let what = "the broker closed the channel";
        let error = quote(ErrorKind::Refused, what, close.reply_code, close.reply_text);
        Self { error, scope: Scope::Channel, culprit: culprit(close.culprit) }
    }

    pub fn of_connection(close: ConnectionClose<'_>) -> Self {
        let what = "the broker closed the connection";
        let error = quote(ErrorKind::Connection, what, close.reply_code, close.reply_text);
        let forced = ReplyCode(close.reply_code) == ReplyCode::CONNECTION_FORCED;
        let culprit = if forced { Culprit::Nobody } else { culprit(close.culprit) };
        Self { error, scope: Scope::Connection, culprit }
    }

    pub fn blames(&self, method: MethodId) -> Blame {
        match self.culprit {
            Culprit::Method(culprit) if culprit == method => Blame::Named,
            Culprit::Unnamed => Blame::Possible,
            _ => Blame::None,
        }
    }

    /// The error for a new channel, if the broker allows this user or node no more of them.
    pub fn channel_limit(&self) -> Option<Error> {
        let error = || Error::new(ErrorKind::Limit, "the broker allows no more channels");
        self.error.is_channel_limit().then(|| error().because(self.error.clone()))
    }

    /// The error for the guilty party, which is `what`.
    pub fn refusal(&self, what: &str) -> Error {
        match self.error.code().zip(self.error.broker_text()) {
            Some((code, text)) => {
                let what = format!("the broker refused the {what}");
                Error::from_broker(ErrorKind::Refused, &what, code, text.into())
            }
            None => self.error.clone(),
        }
    }

    /// The error for a request that was written and must not be repeated.
    pub fn unknown(&self) -> Error {
        let text = "the request may or may not have taken effect";
        Error::new(ErrorKind::Unknown, text).because(self.error.clone())
    }
}

fn culprit(method: MethodId) -> Culprit {
    if method == MethodId::default() { Culprit::Unnamed } else { Culprit::Method(method) }
}

/// An error in the broker's words, which older brokers may cut off in the middle of a character.
pub fn quote(kind: ErrorKind, what: &str, code: u16, text: ShortStr<'_>) -> Error {
    Error::from_broker(kind, what, ReplyCode(code), text.to_string())
}
