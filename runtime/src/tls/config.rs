//! The rustls configuration that a URL asks for.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, InconsistentKeys};

use super::certificates::{certificates, lacks};
use super::verifier::Verifier;
use crate::endpoint::{Pem, Tls};

/// Reads the files afresh, so that renewed certificates take effect. An error will not pass by itself.
pub(super) fn client_config(tls: &Tls) -> Result<Arc<ClientConfig>, String> {
    let provider = Arc::new(provider());
    let versions = if tls.needs_tls_1_3 { &[&rustls::version::TLS13] } else { rustls::ALL_VERSIONS };
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(versions)
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier::new(tls, &provider)?));
    Ok(Arc::new(match tls.cert.as_ref().zip(tls.key.as_ref()) {
        Some((cert, key)) => builder.with_client_cert_resolver(Arc::new(identity(cert, key, &provider)?)),
        None => builder.with_no_client_auth(),
    }))
}

/// It is never installed for the process, which is the application's choice to make.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds everywhere")]
pub(super) fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub(super) fn identity(cert: &Pem, key: &Pem, provider: &CryptoProvider) -> Result<SingleCertAndKey, String> {
    let chain = certificates(cert)?;
    // The parser's own errors may quote a line of the key.
    let der =
        PrivateKeyDer::from_pem_slice(&key.read()?).map_err(|_| lacks(key, "unencrypted private key"))?;
    let key = provider.key_provider.load_private_key(der);
    let identity =
        CertifiedKey::new(chain, key.map_err(|error| format!("the client's key is unusable: {error}"))?);
    // Other faults are for the server to judge: it may accept an X.509 version 1 certificate, which rustls cannot read.
    if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err("the client's key does not belong to its certificate".into());
    }
    Ok(identity.into())
}
