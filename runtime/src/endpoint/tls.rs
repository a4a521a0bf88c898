//! What a URL says about TLS.

#![cfg_attr(not(feature = "tls"), allow(dead_code, reason = "it is read only to be refused"))]

use std::path::PathBuf;

use url::Url;
use watchlock_core::Error;
use watchlock_core::router::Address;

use super::parameters::{FOR_TLS, Parameters};
use super::syntax::invalid;

/// Certificates or a key in PEM format.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Pem {
    File(PathBuf),
    Text(String),
}

impl Pem {
    /// Text that has lost its first line, or is a whole PEM in base64, is no path either: an error would show the key.
    fn new(value: &str) -> Self {
        let is_text = value.contains("-----") || value.contains('\n') || value.starts_with("LS0tLS");
        if is_text { Self::Text(value.into()) } else { Self::File(value.into()) }
    }

    pub fn read(&self) -> Result<Vec<u8>, String> {
        match self {
            Self::File(path) => {
                std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
            }
            Self::Text(text) => Ok(text.clone().into_bytes()),
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Tls {
    /// Trusted in place of the system's roots.
    pub ca: Option<Pem>,
    /// Trusted as well, which is how redis-py treats `ssl_ca_certs` and `ssl_ca_data`.
    pub more_cas: Vec<Pem>,
    pub ca_directory: Option<PathBuf>,
    /// Set together with `key`.
    pub cert: Option<Pem>,
    pub key: Option<Pem>,
    pub skips_verification: bool,
    pub skips_name_check: bool,
    pub needs_tls_1_3: bool,
    /// The name that every server is asked for and verified against, in place of its address.
    pub server_name: Option<String>,
    /// A node that is announced by IP may show a certificate for one of these.
    pub seed_hosts: Vec<String>,
}

impl Tls {
    /// `None` if the URL does not ask for TLS.
    pub(super) fn read(
        url: &Url,
        parameters: &Parameters,
        seeds: &[Address],
        is_socket: bool,
    ) -> Result<Option<Self>, Error> {
        let by_parameter = parameters.flag("tls")?;
        if by_parameter == Some(false) {
            // ioredis takes any text for true, even "false".
            return Err(invalid(
                "must not turn tls or ssl off; remove that, and choose by redis:// or rediss://",
            ));
        }
        if by_parameter.is_none() && !matches!(url.scheme(), "rediss" | "valkeys") {
            return match FOR_TLS.iter().find(|name| parameters.get(name).is_some()) {
                Some(name) if url.scheme() == "sentinel" => {
                    Err(invalid(format!("parameter {name} needs tls=true")))
                }
                Some(name) => Err(invalid(format!("parameter {name} needs rediss://"))),
                None => Ok(None),
            };
        }
        if !cfg!(feature = "tls") {
            return Err(invalid(
                "asks for TLS, which needs the cargo feature \"tls\" of the watchlock crate",
            ));
        }
        for name in ["ssl_validate_ocsp", "ssl_validate_ocsp_stapled"] {
            if parameters.flag(name)? == Some(true) {
                return Err(invalid(format!(
                    "parameter {name} is not supported; certificates are not checked for revocation"
                )));
            }
        }
        if is_socket {
            return Err(invalid("asks for TLS, which a Unix socket cannot have"));
        }
        let pem = |name| parameters.get(name).map(Pem::new);
        let tls = Self {
            ca: pem("ca"),
            more_cas: ["ssl_ca_certs", "ssl_ca_data"].into_iter().filter_map(pem).collect(),
            ca_directory: parameters.get("ssl_ca_path").map(Into::into),
            cert: pem("cert").or_else(|| pem("ssl_certfile")),
            // In Python, the certificate's file may hold the key too.
            key: pem("key").or_else(|| pem("ssl_keyfile")).or_else(|| pem("ssl_certfile")),
            skips_verification: skips_verification(parameters)?,
            skips_name_check: parameters.flag("ssl_check_hostname")? == Some(false),
            needs_tls_1_3: needs_tls_1_3(parameters)?,
            server_name: parameters.get("server_name").map(Into::into),
            seed_hosts: seeds.iter().map(|seed| seed.host.clone()).collect(),
        };
        if tls.cert.is_some() != tls.key.is_some() {
            return Err(invalid("parameters cert and key must be given together"));
        }
        if tls.skips_verification && tls.ca.is_some() {
            return Err(invalid("parameters ca and ssl_cert_reqs=none contradict each other"));
        }
        Ok(Some(tls))
    }
}

fn skips_verification(parameters: &Parameters) -> Result<bool, Error> {
    let value = parameters.get("ssl_cert_reqs").unwrap_or("required").to_ascii_lowercase();
    match value.trim_start_matches("cert_") {
        "none" => Ok(true),
        // A server always shows a certificate, so for a client Python treats the two alike.
        "optional" | "required" => Ok(false),
        _ => Err(invalid("parameter ssl_cert_reqs must be required, optional or none")),
    }
}

/// The values are those of Python's `ssl.TLSVersion`, where -1 is the latest and -2 the earliest.
fn needs_tls_1_3(parameters: &Parameters) -> Result<bool, Error> {
    match parameters.get("ssl_min_version").map(str::parse::<i16>) {
        None | Some(Ok(-2 | 768..=771)) => Ok(false),
        Some(Ok(-1 | 772)) => Ok(true),
        Some(_) => Err(invalid("parameter ssl_min_version must be 771 for TLS 1.2, or 772 for TLS 1.3")),
    }
}
