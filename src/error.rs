//! The one error type.

use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

/// The result of a leveret call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Match on [`kind`](Self::kind); the text names the cause and holds no secret.
#[derive(Clone, thiserror::Error)]
#[error("{}{}", .0.text, Because(&.0.cause))]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    text: Cow<'static, str>,
    reply: Option<(ReplyCode, String)>,
    cause: Option<Error>,
    // A failed publish's message. Untyped, because this module lies below the one that defines it.
    attachment: Option<Arc<dyn Any + Send + Sync>>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument, URL or file cannot be used. Nothing was sent.
    Invalid,
    /// The message reached no queue, and the broker returned it.
    Unroutable,
    /// A queue would not store the message, usually because it is full.
    Nacked,
    /// The broker refused this message or request; see [`Error::code`].
    Refused,
    /// The message was never written, and never will be.
    NotSent,
    /// The message or request was written, but no answer came. It may have taken effect.
    Unknown,
    /// The delivery's channel is gone, so nothing was sent, and its consumer does not go on. The
    /// broker delivers the message again.
    Stale,
    /// The deadline passed.
    Timeout,
    /// The broker could not be reached, or the connection was lost.
    Connection,
    /// The TLS handshake failed.
    Tls,
    /// The broker refused the login.
    Authentication,
    /// The virtual host does not exist, or the user may not use it.
    VirtualHost,
    /// The peer broke the protocol.
    Protocol,
    /// One part of one message cannot be read in the form asked for.
    Malformed,
    /// The broker cancelled the consumer.
    Cancelled,
    /// A limit was reached: no channel is free, or a reader fell too far behind.
    Limit,
    /// The client or channel is closed.
    Closed,
}

impl Error {
    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What led to this error: for a publish that was not sent, say, the lost connection.
    pub fn cause(&self) -> Option<&Error> {
        self.0.cause.as_ref()
    }

    /// The broker's reply code, if it gave one for this error or its cause.
    pub fn code(&self) -> Option<ReplyCode> {
        self.reply().map(|(code, _)| *code)
    }

    /// The broker's own words, if it gave any for this error or its cause.
    pub fn broker_text(&self) -> Option<&str> {
        self.reply().map(|(_, text)| text.as_str())
    }

    /// Whether a deadline ended the call. A publish that times out has the kind
    /// [`NotSent`](ErrorKind::NotSent) or [`Unknown`](ErrorKind::Unknown).
    pub fn is_timeout(&self) -> bool {
        self.kind() == ErrorKind::Timeout || self.cause().is_some_and(Error::is_timeout)
    }

    /// An error of your own making, as for a test double.
    pub fn new(kind: ErrorKind, text: impl Into<Cow<'static, str>>) -> Self {
        let text = text.into();
        Self(Arc::new(Details { kind, text, reply: None, cause: None, attachment: None }))
    }

    /// Short for [`new`](Self::new) with [`Invalid`](ErrorKind::Invalid).
    pub fn invalid(text: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::Invalid, text)
    }

    pub(crate) fn protocol(text: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Protocol, format!("the broker broke the protocol: {text}"))
    }

    pub(crate) fn client_closed() -> Self {
        Self::new(ErrorKind::Closed, "the client is closed")
    }

    pub(crate) fn channel_closed() -> Self {
        Self::new(ErrorKind::Closed, "the channel is closed")
    }

    pub(crate) fn not_sent(cause: Error) -> Self {
        Self::new(ErrorKind::NotSent, "the message was not sent").because(cause)
    }

    /// An error that quotes the broker after saying `what` happened.
    pub(crate) fn from_broker(kind: ErrorKind, what: &str, code: ReplyCode, text: String) -> Self {
        let mut error = Self::new(kind, format!("{what}: {code} {text}"));
        Arc::make_mut(&mut error.0).reply = Some((code, text));
        error
    }

    /// Sets the [`cause`](Self::cause).
    #[must_use]
    pub fn because(mut self, cause: Error) -> Self {
        Arc::make_mut(&mut self.0).cause = Some(cause);
        self
    }

    pub(crate) fn attach(mut self, attachment: impl Any + Send + Sync) -> Self {
        Arc::make_mut(&mut self.0).attachment = Some(Arc::new(attachment));
        self
    }

    pub(crate) fn attachment<T: Any>(&self) -> Option<&T> {
        self.0.attachment.as_ref()?.downcast_ref()
    }

    fn reply(&self) -> Option<&(ReplyCode, String)> {
        self.0.reply.as_ref().or_else(|| self.cause()?.reply())
    }
}

// `main` prints its error with `Debug`, so this reads as a sentence too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

struct Because<'a>(&'a Option<Error>);

impl fmt::Display for Because<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|cause| write!(f, ": {cause}"))
    }
}

/// The number with which the broker explains a close or a return.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReplyCode(pub u16);

macro_rules! reply_codes {
    ($($(#[$doc:meta])* $name:ident = $code:literal)*) => {
        impl ReplyCode {
            $($(#[$doc])* pub const $name: Self = Self($code);)*
        }
    };
}

include!("../spec/reply_codes.rs");

impl fmt::Display for ReplyCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
