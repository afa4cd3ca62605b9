//! Who the client logs in as.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use crate::error::Result;

/// A user name with a password or token. `Debug` leaves the secret out.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub(crate) user: String,
    pub(crate) secret: String,
    pub(crate) refresh_after: Option<Duration>,
}

impl Credentials {
    /// Credentials for the `PLAIN` mechanism.
    pub fn new(user: impl Into<String>, secret: impl Into<String>) -> Self {
        Self { user: user.into(), secret: secret.into(), refresh_after: None }
    }

    /// For a token that expires: after this time the client asks its
    /// [provider](crate::Builder::credentials_from) again, and gives the broker the new secret
    /// without reconnecting.
    #[must_use]
    pub fn refresh_after(self, time: Duration) -> Self {
        Self { refresh_after: Some(time), ..self }
    }
}

impl Default for Credentials {
    /// RabbitMQ's `guest`, who may log in from the broker's own machine only.
    fn default() -> Self {
        Self::new("guest", "guest")
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("user", &self.user).finish_non_exhaustive()
    }
}

/// How the client proves who it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mechanism {
    /// With a user name and a password or token.
    Plain,
    /// With its TLS certificate. The broker needs the `rabbitmq_auth_mechanism_ssl` plugin.
    External,
}

impl Mechanism {
    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::External => "EXTERNAL",
        }
    }
}

type Fetch = Pin<Box<dyn Future<Output = Result<Credentials>> + Send>>;

/// The user's source of fresh credentials.
#[derive(Clone)]
pub(crate) struct Provider(pub Arc<dyn Fn() -> Fetch + Send + Sync>);

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Provider")
    }
}
