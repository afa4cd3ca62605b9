//! What a client is told before it connects.

mod backoff;
mod credentials;
mod options;
mod tls;
pub(crate) mod url;

pub use backoff::Backoff;
pub(crate) use credentials::Provider;
pub use credentials::{Credentials, Mechanism};
pub use options::{MIN_FRAME_MAX, Options, PREFETCH};
#[cfg(feature = "tls")]
pub(crate) use tls::DECRYPT_KEY;
pub use tls::{Pem, Tls};
pub use url::Address;

use crate::error::{Error, Result};

/// Everything that a [`Builder`](crate::Builder) collects.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The brokers, in the order in which they are tried.
    pub addresses: Vec<Address>,
    pub(crate) provider: Option<Provider>,
    pub tls: Tls,
    pub options: Options,
}

impl Config {
    /// Adds a URL, or several separated by commas. Their query keys apply to all.
    pub fn add_urls(&mut self, urls: &str) -> Result<()> {
        for url in url::split_list(urls) {
            let (address, query) = url::parse(url)?;
            self.addresses.push(address);
            query.iter().try_for_each(|(key, value)| self.set(key, value))?;
        }
        Ok(())
    }

    /// Fails on settings that cannot work together.
    pub(crate) fn check(&self) -> Result<()> {
        // Errors quote the host, and a URL may hold a password.
        if self.addresses.iter().any(|address| address.host.contains(['/', '@'])) {
            return Err(Error::invalid("the host holds / or @; a whole URL goes to Builder::url"));
        }
        // Carrying on would send in the clear what the user believes to be encrypted.
        if self.tls.is_set() && self.addresses.iter().any(|address| !address.tls) {
            return Err(Error::invalid("TLS settings were given for an amqp:// URL; use amqps://"));
        }
        self.options.check()
    }
}
