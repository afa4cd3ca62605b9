//! Why TLS failed and what mends it, in words. rustls itself often prints only a variant's name.

use std::io;
use std::sync::Arc;

use rustls::{AlertDescription, CertificateError, Error, OtherError};

const REISSUE: &str = "issue it again with `openssl req -x509 -key KEY -CA CA_FILE -CAkey CA_KEY \
    -subj /CN=HOST -addext subjectAltName=DNS:HOST -addext basicConstraints=CA:false`";

const WRONG_PORT: &str = "does this port speak TLS?";

#[derive(Debug, thiserror::Error)]
#[error("has more intermediate certificates than the URL's depth allows")]
pub struct TooDeep;

impl From<TooDeep> for Error {
    fn from(too_deep: TooDeep) -> Self {
        CertificateError::Other(OtherError(Arc::new(too_deep))).into()
    }
}

pub fn is_tls_error(error: &io::Error) -> bool {
    rustls_error(error).is_some()
}

pub fn explain(error: &io::Error) -> String {
    let Some(error) = rustls_error(error) else { return format!("{error}; {WRONG_PORT}") };
    match error {
        Error::InvalidCertificate(fault) => {
            format!("the broker's certificate {}", of_certificate(error, fault))
        }
        Error::AlertReceived(alert) => of_alert(*alert),
        Error::InvalidMessage(_) => format!("the answer is not TLS; {WRONG_PORT}"),
        Error::PeerIncompatible(_) => "the broker offers no version or cipher that is safe; it \
            needs TLS 1.3, or 1.2 with ECDHE and GCM, in its ssl_options"
            .into(),
        Error::NoCertificatesPresented => "the broker showed no certificate".into(),
        Error::DecryptError => "what arrived cannot be decrypted".into(),
        Error::General(text) => text.clone(),
        _ => "the broker broke the TLS protocol".into(),
    }
}

fn of_certificate(error: &Error, fault: &CertificateError) -> String {
    use CertificateError::*;
    match (fault, webpki_error(error)) {
        (UnknownIssuer, _) => "is not trusted, so name its CA with cacertfile".into(),
        (BadSignature, _) => "is not trusted: another key than that of cacertfile signed it".into(),
        (_, Some(webpki::Error::CaUsedAsEndEntity)) => {
            "is self-signed and not trusted, so name that very certificate with cacertfile".into()
        }
        (_, Some(webpki::Error::UnsupportedCertVersion)) => {
            format!("is of X.509 version 1, which cannot list its names; {REISSUE}")
        }
        (NotValidForNameContext { expected, .. }, _) if lacks_names(error) => format!(
            "is not valid for name {:?}: it has only a common name and no subjectAltName; {REISSUE}",
            expected.to_str()
        ),
        (NotValidForNameContext { expected, presented }, _) => {
            // Each is like `DnsName("rabbit")` or `IpAddress(10.0.0.1)`.
            let names = presented.iter().filter_map(|name| name.split(['(', ')']).nth(1));
            format!(
                "is not valid for name {:?}, only for {}; give one of those as server_name_indication",
                expected.to_str(),
                names.collect::<Vec<_>>().join(", ")
            )
        }
        (NotValidForName, _) => "is for another name; give that as server_name_indication".into(),
        (Expired | ExpiredContext { .. }, _) => {
            "or its CA has expired; `openssl x509 -noout -dates -in FILE` shows when".into()
        }
        (NotValidYet | NotValidYetContext { .. }, _) => {
            "is not valid yet; is this machine's clock right?".into()
        }
        (Revoked, _) => "is revoked".into(),
        (InvalidPurpose | InvalidPurposeContext { .. }, _) => {
            format!("lacks serverAuth in its extendedKeyUsage; {REISSUE}")
        }
        (
            UnsupportedSignatureAlgorithmContext { .. }
            | UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
            _,
        ) => format!("is signed by an unsupported algorithm, such as SHA-1 or P-521; {REISSUE}"),
        (Other(OtherError(other)), None) => other.to_string(),
        _ => "or its chain is not well formed; `openssl verify -x509_strict FILE` says more".into(),
    }
}

fn of_alert(alert: AlertDescription) -> String {
    use AlertDescription::*;
    match alert {
        BadCertificate | DecryptError | UnknownCA | CertificateUnknown | UnsupportedCertificate => {
            "the broker does not accept the client certificate".into()
        }
        CertificateExpired => "the client certificate has expired".into(),
        CertificateRevoked => "the client certificate is revoked".into(),
        CertificateRequired => {
            "the broker wants a client certificate, so name one with certfile and keyfile".into()
        }
        HandshakeFailure | InsufficientSecurity | ProtocolVersion => "the broker shares no TLS \
            version or cipher with the client, or wants a client certificate (certfile and keyfile)"
            .into(),
        UnrecognisedName => "the broker does not know the name; see server_name_indication".into(),
        other => format!("the broker sent alert {}; its log says why", u8::from(other)),
    }
}

/// Whether the certificate was refused for having no `subjectAltName`.
pub fn lacks_names(error: &Error) -> bool {
    matches!(error,
        Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. })
            if presented.is_empty())
}

/// A fault in a certificate for which rustls has no variant.
pub fn webpki_error(error: &Error) -> Option<&webpki::Error> {
    let Error::InvalidCertificate(CertificateError::Other(other)) = error else { return None };
    other.0.downcast_ref()
}

fn rustls_error(error: &io::Error) -> Option<&Error> {
    error.get_ref()?.downcast_ref()
}
