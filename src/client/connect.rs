//! The two ways to a client.

use super::{Builder, Client};
use crate::error::Result;

/// Connects to the broker at `url`, with the default settings of [`Builder`]. It must be called on
/// a tokio runtime, where it leaves a task that serves the connection.
///
/// # Errors
///
/// As [`Builder::connect`], which is also cancel-safe.
pub async fn connect(url: impl AsRef<str>) -> Result<Client> {
    Client::builder().url(url.as_ref()).connect().await
}

impl Client {
    /// Starts on the settings for a client.
    pub fn builder() -> Builder {
        Builder::default()
    }
}
