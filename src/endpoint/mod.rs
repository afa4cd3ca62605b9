#![doc = include_str!("../../docs/endpoints.md")]

mod description;
#[cfg(feature = "serde")]
mod deserialize;
mod keys;
mod publisher;
#[cfg(feature = "serde")]
mod settings;
#[cfg(feature = "serde")]
mod table;
mod tls;

pub use description::Endpoint;
pub use keys::parse_argument;
pub use publisher::Publisher;
#[cfg(feature = "serde")]
pub use settings::{ConnectionSettings, ExchangeSettings, QueueSettings, RetrySettings};
pub use tls::TlsSettings;
