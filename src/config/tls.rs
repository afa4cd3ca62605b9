//! What to trust, and what to show, in a TLS handshake.

use std::fmt;
use std::path::PathBuf;

pub(crate) const DECRYPT_KEY: &str = "decrypt it with `openssl pkey -in KEY -out PLAIN_KEY`";

/// Certificates or a private key in PEM form.
#[derive(Clone)]
pub enum Pem {
    /// A file. It is read on each connect, so a renewed certificate needs no restart.
    File(PathBuf),
    /// The contents of such a file.
    Memory(Vec<u8>),
}

impl Pem {
    /// The file at `path`.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::File(path.into())
    }

    /// PEM text that is already in memory.
    pub fn memory(pem: impl Into<Vec<u8>>) -> Self {
        Self::Memory(pem.into())
    }
}

impl fmt::Debug for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.fmt(f),
            Self::Memory(_) => f.write_str("the PEM in memory"),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// Trusted in place of the system's roots.
    pub ca: Option<Pem>,
    pub certificate: Option<Pem>,
    pub key: Option<Pem>,
    /// The name to expect in the broker's certificate, where it is not the host's.
    pub server_name: Option<String>,
    /// Leaves the name out of the handshake. It is checked all the same.
    pub withholds_name: bool,
    /// The most intermediate certificates in the broker's chain.
    pub depth: Option<u8>,
    #[cfg(feature = "tls")]
    pub custom: Option<std::sync::Arc<rustls::ClientConfig>>,
}

impl Tls {
    pub(crate) fn is_set(&self) -> bool {
        #[cfg(feature = "tls")]
        if self.custom.is_some() {
            return true;
        }
        let pems = [&self.ca, &self.certificate, &self.key];
        self.server_name.is_some()
            || self.withholds_name
            || self.depth.is_some()
            || pems.iter().any(|pem| pem.is_some())
    }
}
