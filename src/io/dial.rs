//! Opens a socket, and keeps its login fresh.

use std::sync::{Arc, PoisonError};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::link::{Link, Setup};
use crate::config::{Address, Credentials};
use crate::error::{Error, ErrorKind, Result};
use crate::proto::Login;

/// The least time between two questions to a credentials provider.
const REFRESH_GAP: Duration = Duration::from_secs(1);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Connects to the address with this index. The session, not this future, keeps the deadline.
pub async fn dial(setup: Arc<Setup>, index: usize) -> Result<(Box<dyn Stream>, Login)> {
    let address = &setup.config.addresses[index];
    let credentials = credentials(&setup, address).await?;
    let stream = match address.tls {
        false => Box::new(connect(address).await?),
        #[cfg(feature = "tls")]
        true => super::tls::secure(&setup.config.tls, address, connect(address)).await?,
        #[cfg(not(feature = "tls"))]
        true => return Err(Error::invalid("amqps:// needs leveret's `tls` feature")),
    };
    Ok((stream, Login { credentials, vhost: address.vhost.clone(), tls: address.tls }))
}

/// Resolves the name afresh, and tries each of its addresses.
async fn connect(address: &Address) -> Result<TcpStream> {
    let stream = TcpStream::connect((address.host.as_str(), address.port())).await;
    stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream)).map_err(|error| {
        Error::new(ErrorKind::Connection, format!("cannot connect to {address}: {error}"))
    })
}

async fn credentials(setup: &Setup, address: &Address) -> Result<Credentials> {
    if let Some(provider) = &setup.config.provider {
        return provider.0().await;
    }
    let renewed = setup.renewed_secret.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let given = address.credentials.clone();
    Ok(Credentials { secret: renewed.unwrap_or(given.secret), ..given })
}

/// Gives the broker each new secret from the provider, for as long as they keep expiring.
pub async fn refresh(link: Arc<Link>, mut after: Option<Duration>) {
    let config = &link.setup.config;
    while let Some((pause, provider)) = after.zip(config.provider.as_ref()) {
        sleep(pause.max(REFRESH_GAP)).await;
        let renewal = async {
            let credentials = provider.0().await?;
            link.update_secret(&credentials.secret).await.map(|()| credentials.refresh_after)
        };
        let silent = |_| Error::new(ErrorKind::Timeout, "the credentials provider did not answer");
        let renewed = timeout(config.options.request_timeout, renewal).await.map_err(silent);
        after = renewed.flatten().unwrap_or_else(|error| {
            tracing::warn!(%error, "could not renew the secret");
            Some(REFRESH_GAP)
        });
    }
}
