//! Whether to believe the broker's certificate.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use webpki::{EndEntityCert, KeyUsage, VerifiedPath};

use super::explain::{TooDeep, lacks_names, webpki_error};

/// The checks of rustls, but that a certificate which the user gave may stand for itself.
#[derive(Debug)]
pub struct Verifier {
    pub roots: RootCertStore,
    /// The certificates in `cacertfile`.
    pub given: Vec<CertificateDer<'static>>,
    /// The most intermediate certificates in a chain.
    pub depth: Option<u8>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn has_chain_within(
        &self,
        depth: u8,
        certificate: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> bool {
        let is_short = |path: &VerifiedPath<'_>| {
            let fits = path.intermediate_certificates().count() <= depth.into();
            fits.then_some(()).ok_or(webpki::Error::UnknownIssuer)
        };
        let (all, roots, usage) = (self.algorithms.all, &self.roots.roots, KeyUsage::server_auth());
        EndEntityCert::try_from(certificate).is_ok_and(|it| {
            it.verify_for_usage(all, roots, others, now, usage, None, Some(&is_short)).is_ok()
        })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        let (is_given, all) = (self.given.contains(certificate), self.algorithms.all);
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, others, now, all) {
            // `openssl req -x509` marks a certificate as an authority. Its dates are checked first.
            Err(error)
                if is_given && webpki_error(&error) == Some(&webpki::Error::CaUsedAsEndEntity) => {}
            Err(error) => return Err(error),
            Ok(())
                if self
                    .depth
                    .is_some_and(|it| !self.has_chain_within(it, certificate, others, now)) =>
            {
                return Err(TooDeep.into());
            }
            Ok(()) => {}
        }
        match verify_server_name(&parsed, name) {
            Err(error) if is_given && lacks_names(&error) && has_common_name(certificate, name) => {
            }
            named => named?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Looks for the attribute as DER has it. That is sound only in a certificate that is trusted whole.
fn has_common_name(certificate: &CertificateDer<'_>, name: &ServerName<'_>) -> bool {
    const COMMON_NAME: &[u8] = &[0x06, 0x03, 0x55, 0x04, 0x03];
    const UTF8_STRING: u8 = 0x0C;
    const PRINTABLE_STRING: u8 = 0x13;
    let name = name.to_str();
    let is_the_name = |attribute: &[u8]| {
        matches!(attribute.strip_prefix(COMMON_NAME),
            Some([UTF8_STRING | PRINTABLE_STRING, length, text @ ..])
                if usize::from(*length) == name.len() && text.eq_ignore_ascii_case(name.as_bytes()))
    };
    EndEntityCert::try_from(certificate)
        .is_ok_and(|it| it.subject().windows(COMMON_NAME.len() + 2 + name.len()).any(is_the_name))
}
