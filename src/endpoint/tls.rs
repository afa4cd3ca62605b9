//! The `tls` key.

use std::str::FromStr;

use crate::{Error, Result};

/// The `tls` key of an [`Endpoint`](super::Endpoint). With the `serde` feature it is parsed from
/// JSON, such as `{"required":true}`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(default, deny_unknown_fields))]
#[non_exhaustive]
pub struct TlsSettings {
    /// Turns `amqp` into `amqps`.
    pub required: bool,
    /// The certificates to trust, in place of the system's.
    pub ca_file: Option<String>,
    /// The client's certificate.
    pub cert_file: Option<String>,
    /// The key of the client's certificate.
    pub key_file: Option<String>,
}

impl TlsSettings {
    /// Takes over what `other` sets.
    pub fn merge(&mut self, other: Self) {
        self.required |= other.required;
        self.ca_file = other.ca_file.or(self.ca_file.take());
        self.cert_file = other.cert_file.or(self.cert_file.take());
        self.key_file = other.key_file.or(self.key_file.take());
    }

    /// Each file, with its key in a connection URL.
    pub(super) fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        [("cacertfile", &self.ca_file), ("certfile", &self.cert_file), ("keyfile", &self.key_file)]
            .into_iter()
            .filter_map(|(key, file)| Some((key, file.as_deref()?)))
    }
}

impl FromStr for TlsSettings {
    type Err = Error;

    #[cfg(feature = "serde")]
    fn from_str(json: &str) -> Result<Self> {
        serde_json::from_str(json).map_err(|error| {
            Error::invalid(format!(r#"tls must be JSON such as {{"required":true}}: {error}"#))
        })
    }

    #[cfg(not(feature = "serde"))]
    fn from_str(_: &str) -> Result<Self> {
        Err(Error::invalid(
            "the key tls needs leveret's serde feature; amqps:// and cacertfile do not",
        ))
    }
}
