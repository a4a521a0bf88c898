//! The authorities that are trusted where a URL names no `ca`.

use std::sync::OnceLock;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

static BROUGHT: OnceLock<Vec<CertificateDer<'static>>> = OnceLock::new();

/// Has this process trust the certificates in some PEM text as it does the system's, for a host that brings
/// authorities of its own. Only the first call counts, and what is no certificate is left out.
pub fn trust_authorities(pem: &str) {
    BROUGHT.get_or_init(|| CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect());
}

pub(super) fn default_roots() -> impl Iterator<Item = CertificateDer<'static>> {
    let brought = BROUGHT.get().into_iter().flatten().cloned();
    rustls_native_certs::load_native_certs().certs.into_iter().chain(brought)
}
