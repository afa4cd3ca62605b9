//! Opens a socket, and keeps its login fresh.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

use super::link::{Link, Setup};
pub(super) use crate::config::Stream;
use crate::config::{Address, Credentials};
use crate::error::{Error, ErrorKind, Result};
use crate::proto::Login;

/// The least time between two questions to a credentials provider.
const REFRESH_GAP: Duration = Duration::from_secs(1);

/// How long one of a name's addresses may stay silent: enough for a lost SYN to be sent again.
const ADDRESS_PATIENCE: Duration = Duration::from_secs(2);

/// Connects to the address with this index. The session, not this future, keeps the deadline.
pub async fn dial(setup: Arc<Setup>, index: usize) -> Result<(Box<dyn Stream>, Login)> {
    let address = &setup.config.addresses[index];
    let credentials = credentials(&setup, address).await?;
    let stream = match address.tls {
        #[cfg(feature = "testing")]
        _ if let Some(dialer) = &setup.config.dialer => dialer.0(),
        false => Box::new(connect(address).await?),
        #[cfg(feature = "tls")]
        true => super::tls::secure(&setup.config.tls, address, connect(address)).await?,
        #[cfg(not(feature = "tls"))]
        true => return Err(Error::invalid("amqps:// needs leveret's `tls` feature")),
    };
    Ok((stream, Login { credentials, vhost: address.vhost.clone(), tls: address.tls }))
}

/// Resolves the name afresh.
async fn connect(address: &Address) -> Result<TcpStream> {
    let resolved = lookup_host((address.host.as_str(), address.port())).await;
    let stream = async { connect_to_any(resolved?.collect()).await }.await;
    stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream)).map_err(|error| {
        Error::new(ErrorKind::Connection, format!("cannot connect to {address}: {error}"))
    })
}

/// Tries each in turn. Only the last may take as long as it likes.
async fn connect_to_any(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let (last, others) = addresses.split_last().ok_or(io::ErrorKind::AddrNotAvailable)?;
    for address in others {
        if let Ok(Ok(stream)) = timeout(ADDRESS_PATIENCE, TcpStream::connect(address)).await {
            return Ok(stream);
        }
    }
    TcpStream::connect(last).await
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

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    #[tokio::test]
    async fn a_silent_address_gives_way_to_the_next() {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        // A listener whose backlog is full ignores further callers.
        let full = socket.listen(1).unwrap();
        let (silent, mut backlog) = (full.local_addr().unwrap(), Vec::new());
        while let Ok(caller) = timeout(ADDRESS_PATIENCE / 10, TcpStream::connect(silent)).await {
            backlog.push(caller.unwrap());
        }
        let open = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let answering = open.local_addr().unwrap();

        let stream = timeout(ADDRESS_PATIENCE * 10, connect_to_any(vec![silent, answering])).await;

        assert_eq!(stream.unwrap().unwrap().peer_addr().unwrap(), answering);
    }
}
