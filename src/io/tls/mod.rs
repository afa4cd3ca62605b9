//! TLS on rustls, with its own crypto provider rather than the process's.

mod explain;
mod verifier;

use std::borrow::Cow;
use std::fmt::Display;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

pub use self::explain::{explain, is_tls_error};
use self::verifier::Verifier;
use crate::config::{Address, DECRYPT_KEY, Pem, Stream, Tls};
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
            Err(Error::new(kind, format!("TLS with {address} failed: {}", explain(&error))))
        }
    }
}

fn client_config(tls: Tls) -> Result<Arc<ClientConfig>> {
    if let Some(custom) = tls.custom {
        return Ok(custom);
    }
    // Post-quantum key exchange needs aws-lc, a far larger build; `tls_config` can bring it.
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let given = tls.ca.as_ref().map(certificates).transpose()?.unwrap_or_default();
    let roots = tls.ca.as_ref().map_or_else(system_roots, |ca| roots(ca, &given))?;
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::new(ErrorKind::Tls, error.to_string()))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier {
            roots,
            given,
            depth: tls.depth,
            algorithms,
        }));
    let mut config = match (&tls.certificate, &tls.key) {
        (None, None) => builder.with_no_client_auth(),
        (None, Some(_)) => return Err(Error::invalid("a TLS key was given without a certificate")),
        // One file often holds both.
        (Some(chain), key) => {
            let identity = identity(chain, key.as_ref().unwrap_or(chain), &provider)?;
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
    };
    config.enable_sni = !tls.withholds_name;
    Ok(Arc::new(config))
}

fn identity(chain: &Pem, key: &Pem, provider: &CryptoProvider) -> Result<CertifiedKey> {
    let (chain, text) = (certificates(chain)?, read(key)?);
    // Both forms say so: `BEGIN ENCRYPTED PRIVATE KEY` and `Proc-Type: 4,ENCRYPTED`.
    let private =
        PrivateKeyDer::from_pem_slice(&text).map_err(|_| {
            match String::from_utf8_lossy(&text).contains("ENCRYPTED") {
                true => unusable(key, format!("the key is encrypted; {DECRYPT_KEY}")),
                false => unusable(key, "it holds no private key in PEM form"),
            }
        })?;
    let signer = provider.key_provider.load_private_key(private).map_err(|_| {
        unusable(key, "the key is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")
    })?;
    let identity = CertifiedKey::new(chain, signer);
    // A certificate that rustls cannot read, such as one of version 1, is the broker's to judge.
    match identity.keys_match() {
        Err(rustls::Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)) => {
            Err(unusable(key, "it is not the key of the first certificate in the chain"))
        }
        _ => Ok(identity),
    }
}

fn roots(ca: &Pem, certificates: &[CertificateDer<'_>]) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(certificates.iter().cloned()) {
        (_, 0) => Ok(roots),
        _ => Err(unusable(ca, "a certificate in it is not well formed")),
    }
}

fn system_roots() -> Result<RootCertStore> {
    let (mut roots, found) = (RootCertStore::empty(), rustls_native_certs::load_native_certs());
    if roots.add_parsable_certificates(found.certs).0 > 0 {
        return Ok(roots);
    }
    let why = found.errors.first().map(|error| format!(" ({error})")).unwrap_or_default();
    Err(Error::new(
        ErrorKind::Tls,
        format!(
            "this system has no root certificates{why}; install them, as with `apt-get install \
         ca-certificates`, or name the broker's CA with cacertfile"
        ),
    ))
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
