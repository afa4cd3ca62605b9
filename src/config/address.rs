//! Where a broker is.

use std::fmt;

use super::Credentials;

/// One broker, and how to log in to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    /// `None` stands for the scheme's own.
    pub port: Option<u16>,
    pub tls: bool,
    pub vhost: String,
    pub credentials: Credentials,
}

impl Address {
    pub fn port(&self) -> u16 {
        self.port.unwrap_or(if self.tls { 5671 } else { 5672 })
    }
}

impl Default for Address {
    fn default() -> Self {
        let (host, vhost) = ("localhost".into(), "/".into());
        Self { host, port: None, tls: false, vhost, credentials: Credentials::default() }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            host if host.contains(':') => write!(f, "[{host}]:{}", self.port()),
            host => write!(f, "{host}:{}", self.port()),
        }
    }
}
