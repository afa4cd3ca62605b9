//! What a connection runs over.

use tokio::io::{AsyncRead, AsyncWrite};

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Opens a stream in place of TCP and TLS.
#[cfg(feature = "testing")]
#[derive(Clone)]
pub struct Dialer(pub std::sync::Arc<dyn Fn() -> Box<dyn Stream> + Send + Sync>);

#[cfg(feature = "testing")]
impl std::fmt::Debug for Dialer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Dialer")
    }
}
