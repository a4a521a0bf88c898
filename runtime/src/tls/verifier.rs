//! Which server certificates are believed. The checks are rustls's; this chooses among them.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::certificates::{certificates, server_name};
use super::roots::default_roots;
use crate::endpoint::Tls;

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` believes every server.
    trust: Option<Trust>,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
struct Trust {
    roots: RootCertStore,
    /// The certificates that the URL gives. A server may show one of them as its own.
    given: Vec<CertificateDer<'static>>,
    checks_name: bool,
    seed_names: Vec<ServerName<'static>>,
}

impl Verifier {
    pub fn new(tls: &Tls, provider: &CryptoProvider) -> Result<Self, String> {
        let trust = if tls.skips_verification { None } else { Some(Trust::load(tls)?) };
        Ok(Self { trust, algorithms: provider.signature_verification_algorithms })
    }
}

impl Trust {
    fn load(tls: &Tls) -> Result<Self, String> {
        let mut given = Vec::new();
        for pem in tls.ca.iter().chain(&tls.more_cas) {
            given.extend(certificates(pem)?);
        }
        if let Some(directory) = &tls.ca_directory {
            let found = rustls_native_certs::load_certs_from_paths(None, Some(directory)).certs;
            if found.is_empty() {
                return Err(format!("found no certificate in the directory {}", directory.display()));
            }
            given.extend(found);
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(given.iter().cloned());
        if tls.ca.is_none() {
            roots.add_parsable_certificates(default_roots());
        }
        if roots.is_empty() {
            return Err(
                "no certificate authority is trusted; install ca-certificates, or add ca=FILE to the URL"
                    .into(),
            );
        }
        let seed_names = tls.seed_hosts.iter().filter_map(|host| server_name(tls, host).ok());
        Ok(Self {
            roots,
            given,
            checks_name: !tls.skips_name_check,
            seed_names: seed_names.filter(|name| matches!(name, ServerName::DnsName(_))).collect(),
        })
    }

    fn check_name(&self, certificate: &ParsedCertificate<'_>, name: &ServerName<'_>) -> Result<(), Error> {
        // Some Clusters announce their nodes by IP, while the certificate has only the name that users are given.
        let names_a_seed =
            || self.seed_names.iter().any(|seed| verify_server_name(certificate, seed).is_ok());
        match verify_server_name(certificate, name) {
            Err(_) if matches!(name, ServerName::IpAddress(_)) && names_a_seed() => Ok(()),
            outcome => outcome,
        }
    }
}

/// Whether all that is wrong is who signed it. `openssl req -x509` marks a self-signed certificate as an authority's.
pub(super) fn is_untrusted(problem: &CertificateError) -> bool {
    match problem {
        CertificateError::UnknownIssuer => true,
        CertificateError::Other(other) => {
            matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
        }
        _ => false,
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let certificate = ParsedCertificate::try_from(end_entity)?;
        let is_given = trust.given.iter().any(|given| given == end_entity);
        let algorithms = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(
            &certificate,
            &trust.roots,
            intermediates,
            now,
            algorithms,
        ) {
            // The very certificate that the user gave needs no signer. Its dates are checked before its signer is.
            Err(Error::InvalidCertificate(problem)) if is_given && is_untrusted(&problem) => {}
            outcome => outcome?,
        }
        if trust.checks_name {
            match trust.check_name(&certificate, name) {
                // Such a certificate often has only a common name, which rustls does not read.
                Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext {
                    presented,
                    ..
                })) if is_given && presented.is_empty() => {}
                outcome => outcome?,
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    // With verification off, a signature by an unknown key proves nothing, and rustls may be unable to read the key.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.trust {
            Some(_) => crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.trust {
            Some(_) => crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
