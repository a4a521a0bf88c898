//! Certificates and server names, as a URL gives them.

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};

use crate::endpoint::{Pem, Tls};

/// The name to open a connection to `host` with.
pub(super) fn server_name(tls: &Tls, host: &str) -> Result<ServerName<'static>, String> {
    let name = tls.server_name.as_deref().unwrap_or(host);
    ServerName::try_from(name.to_owned())
        .map_err(|_| format!("{name:?} is not a name that a certificate can have"))
}

pub(super) fn certificates(pem: &Pem) -> Result<Vec<CertificateDer<'static>>, String> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem.read()?).collect();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| lacks(pem, "certificate"))
}

pub(super) fn lacks(pem: &Pem, what: &str) -> String {
    match pem {
        Pem::File(path) => format!("{} holds no {what} in PEM format", path.display()),
        Pem::Text(_) => {
            format!("the PEM text holds no {what}; in a URL, escape its line breaks as %0A and \"+\" as %2B")
        }
    }
}
