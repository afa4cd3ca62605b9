//! What a client is told before it connects.

mod address;
mod backoff;
mod credentials;
mod options;
mod settings;
mod stream;
mod tls;
pub(crate) mod url;

pub use address::Address;
pub use backoff::Backoff;
pub(crate) use credentials::Provider;
pub use credentials::{Credentials, Mechanism};
pub use options::{MIN_FRAME_MAX, Options, PREFETCH};
pub use settings::Config;
pub(crate) use settings::KEYS;
#[cfg(feature = "testing")]
pub(crate) use stream::Dialer;
pub(crate) use stream::Stream;
#[cfg(feature = "tls")]
pub(crate) use tls::DECRYPT_KEY;
pub use tls::{Pem, Tls};
