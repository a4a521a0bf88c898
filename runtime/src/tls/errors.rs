//! What to tell the user when a handshake fails.

use rustls::{AlertDescription, CertificateError, Error};
use watchlock_core::Failure;
use watchlock_core::router::Address;

use super::verifier;

/// Why a new connection failed. What TLS itself has refused will not pass.
pub(super) fn failure(address: &Address, error: &std::io::Error) -> Failure {
    match error.get_ref().and_then(|error| error.downcast_ref()) {
        Some(error) => Failure::unsent(format!("cannot connect to {address}: {}", describe(error))).finally(),
        None => Failure::unsent(format!("cannot connect to {address}: {error}")),
    }
}

/// Says why a handshake failed, and what would mend it.
pub(super) fn describe(error: &Error) -> String {
    use AlertDescription::{
        BadCertificate, CertificateExpired, CertificateRequired, CertificateUnknown, UnknownCA,
    };
    use CertificateError::*;

    const UNVERIFIED: &str = "or ssl_cert_reqs=none to go without verification";
    match error {
        Error::InvalidCertificate(problem) => match problem {
            _ if verifier::is_untrusted(problem) => format!(
                "the server's certificate is not signed by a trusted authority; add ca=FILE to the URL, with that \
                 authority's certificate or the server's own, {UNVERIFIED}"
            ),
            NotValidForName | NotValidForNameContext { .. } => format!(
                "the server's {problem}; connect by a name that it has, or add server_name=NAME or \
                 ssl_check_hostname=false to the URL"
            ),
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
                format!("the server's {problem}; renew it, or correct this machine's clock")
            }
            _ => format!(
                "the server's certificate cannot be verified ({problem}); use an X.509 version 3 certificate for \
                 server authentication, {UNVERIFIED}"
            ),
        },
        Error::AlertReceived(CertificateRequired) => {
            "the server wants a client certificate; add cert=FILE&key=FILE to the URL".into()
        }
        Error::AlertReceived(alert @ (BadCertificate | CertificateExpired | CertificateUnknown | UnknownCA)) => {
            format!("the server refused the client certificate ({alert:?}); give one that it trusts as cert and key")
        }
        Error::AlertReceived(AlertDescription::HandshakeFailure) => {
            "the server broke off the TLS handshake; if it wants a client certificate, add cert=FILE&key=FILE to the URL"
                .into()
        }
        Error::InvalidMessage(_) => format!("the server does not speak TLS ({error}); write redis://, or use its TLS port"),
        _ => format!("TLS failed: {error}"),
    }
}
