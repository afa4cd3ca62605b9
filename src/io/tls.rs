//! TLS on rustls, with its own crypto provider rather than the process's.

use std::borrow::Cow;
use std::fmt::Display;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::dial::Stream;
use crate::config::{Address, Pem, Tls};
use crate::error::{Error, ErrorKind, Result};

/// Checks the settings, and only then opens `tcp` and shakes hands over it.
pub async fn secure(
    tls: &Tls,
    address: &Address,
    tcp: impl Future<Output = Result<TcpStream>>,
) -> Result<Box<dyn Stream>> {
    let name = tls.server_name.as_ref().unwrap_or(&address.host);
    let server_name = ServerName::try_from(name.clone())
        .map_err(|_| Error::invalid(format!("{name:?} is not a name that TLS can verify")))?;
    let tls = tls.clone();
    let config = tokio::task::spawn_blocking(move || client_config(tls)).await;
    let config = config.map_err(|error| Error::new(ErrorKind::Tls, error.to_string()))??;
    match TlsConnector::from(config).connect(server_name, tcp.await?).await {
        Ok(stream) => Ok(Box::new(stream)),
        Err(error) => {
            let kind = if is_tls_error(&error) { ErrorKind::Tls } else { ErrorKind::Connection };
            Err(Error::new(kind, format!("TLS with {address} failed: {error}{}", hint(&error))))
        }
    }
}

pub fn is_tls_error(error: &std::io::Error) -> bool {
    rustls_error(error).is_some()
}

fn rustls_error(error: &std::io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

pub fn hint(error: &std::io::Error) -> &'static str {
    use rustls::AlertDescription::{BadCertificate, CertificateRequired, DecryptError, UnknownCA};
    use rustls::{CertificateError, Error};
    match rustls_error(error) {
        Some(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            "; the broker's certificate is not trusted, so name its CA with cacertfile"
        }
        Some(Error::AlertReceived(BadCertificate | DecryptError | UnknownCA)) => {
            "; the broker does not accept the client certificate"
        }
        Some(Error::AlertReceived(CertificateRequired)) => {
            "; the broker wants a client certificate, so name one with certfile and keyfile"
        }
        Some(Error::InvalidMessage(_)) | None => "; does this port speak TLS?",
        Some(_) => "",
    }
}

fn client_config(tls: Tls) -> Result<Arc<ClientConfig>> {
    if let Some(custom) = tls.custom {
        return Ok(custom);
    }
    // Post-quantum key exchange needs aws-lc, a far larger build; `tls_config` can bring it.
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::new(ErrorKind::Tls, error.to_string()))?
        .with_root_certificates(roots(tls.ca.as_ref())?);
    let config = match (&tls.certificate, &tls.key) {
        (None, None) => builder.with_no_client_auth(),
        (None, Some(_)) => return Err(Error::invalid("a TLS key was given without a certificate")),
        // One file often holds both.
        (Some(certificate), key) => {
            let key = key.as_ref().unwrap_or(certificate);
            let chain = certificates(certificate)?;
            let private = PrivateKeyDer::from_pem_slice(&read(key)?)
                .map_err(|_| unusable(key, "it holds no unencrypted private key in PEM form"))?;
            builder.with_client_auth_cert(chain, private).map_err(|error| unusable(key, error))?
        }
    };
    Ok(Arc::new(config))
}

fn roots(ca: Option<&Pem>) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    match ca {
        Some(ca) => (certificates(ca)?.into_iter())
            .try_for_each(|certificate| roots.add(certificate))
            .map_err(|error| unusable(ca, error))?,
        None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    }
    Ok(roots)
}

fn certificates(pem: &Pem) -> Result<Vec<CertificateDer<'static>>> {
    // The parser's errors quote lines, which in a mixed file could be a key's.
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(pem)?).collect();
    let found = parsed.ok().filter(|certificates| !certificates.is_empty());
    found.ok_or_else(|| unusable(pem, "it holds no certificate in PEM form"))
}

fn read(pem: &Pem) -> Result<Vec<u8>> {
    let bytes = match pem {
        Pem::File(path) => Cow::Owned(std::fs::read(path).map_err(|error| unusable(pem, error))?),
        Pem::Memory(bytes) => Cow::Borrowed(bytes),
    };
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn unusable(pem: &Pem, why: impl Display) -> Error {
    Error::invalid(format!("cannot use {pem:?} for TLS: {why}"))
}
