use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::UnixTime;
use rustls::{ClientConnection, Connection, ServerConfig, ServerConnection};
use url::form_urlencoded::byte_serialize;

use super::certificates::server_name;
use super::config::{client_config, identity, provider};
use super::errors::describe;
use super::verifier::Verifier;
use crate::endpoint::{Endpoint, Pem, Tls};

/// Certificates that last a day. `signed` and `own` name `cache.test`, and `nameless` has only a common name.
struct Certificates(PathBuf);

impl Certificates {
    fn new() -> Self {
        let directory = std::env::temp_dir().join(format!("watchlock-{}", uuid::Uuid::new_v4()));
        std::fs::create_dir(&directory).unwrap();
        let named = "-addext subjectAltName=DNS:cache.test";
        let signed = format!("{named} -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE");
        for (name, options) in [("ca", ""), ("nameless", ""), ("own", named), ("signed", &signed)] {
            let arguments = format!(
                "req -x509 -days 1 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} \
                 -keyout {name}.key -out {name}.crt {options}"
            );
            let output =
                Command::new("openssl").args(arguments.split_whitespace()).current_dir(&directory).output();
            assert!(output.as_ref().unwrap().status.success(), "{output:?}");
        }
        Self(directory)
    }

    fn pem(&self, file: &str) -> Pem {
        Pem::File(self.0.join(file))
    }

    fn escaped_text(&self, file: &str) -> String {
        byte_serialize(&self.pem(file).read().unwrap()).collect()
    }

    /// In `query`, `$` stands for the directory.
    fn tls(&self, query: &str) -> Tls {
        let directory: String = byte_serialize(self.0.to_str().unwrap().as_bytes()).collect();
        Endpoint::parse(&format!("rediss://cache.test?{}", query.replace('$', &directory)))
            .unwrap()
            .tls
            .unwrap()
    }

    /// Shakes hands in memory with a server at `host` that shows the certificate `shown`.
    fn connect(&self, query: &str, host: &str, shown: &str) -> Result<(), String> {
        let identity =
            identity(&self.pem(&format!("{shown}.crt")), &self.pem(&format!("{shown}.key")), &provider())?;
        let server =
            ServerConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions();
        let server = server.unwrap().with_no_client_auth().with_cert_resolver(Arc::new(identity));
        let tls = self.tls(query);
        let client = ClientConnection::new(client_config(&tls)?, server_name(&tls, host)?).unwrap();
        let mut sender = Connection::from(client);
        let mut receiver = Connection::from(ServerConnection::new(server.into()).unwrap());
        while sender.is_handshaking() || receiver.is_handshaking() {
            let mut bytes = Vec::new();
            sender.write_tls(&mut bytes).unwrap();
            receiver.read_tls(&mut &bytes[..]).unwrap();
            receiver.process_new_packets().map_err(|error| describe(&error))?;
            std::mem::swap(&mut sender, &mut receiver);
        }
        Ok(())
    }
}

impl Drop for Certificates {
    fn drop(&mut self) {
        _ = std::fs::remove_dir_all(&self.0);
    }
}

#[test]
fn believes_what_the_url_trusts() {
    let certificates = Certificates::new();
    let as_text = format!("ca={}", certificates.escaped_text("ca.crt"));
    for (query, host, shown) in [
        ("ca=$/ca.crt", "cache.test", "signed"),
        ("ssl_ca_certs=$/ca.crt&ssl_min_version=772", "cache.test", "signed"),
        ("ssl_ca_path=$", "cache.test", "signed"),
        (&as_text, "cache.test", "signed"),
        ("ca=$/ca.crt", "10.0.0.7", "signed"),
        ("ca=$/ca.crt&ssl_check_hostname=false", "other.test", "signed"),
        ("ca=$/ca.crt&server_name=cache.test", "other.test", "signed"),
        ("ca=$/own.crt", "cache.test", "own"),
        ("ca=$/nameless.crt", "cache.test", "nameless"),
        ("ssl_cert_reqs=none", "other.test", "own"),
    ] {
        assert_eq!(certificates.connect(query, host, shown), Ok(()), "{query} {host} {shown}");
    }
}

#[test]
fn refuses_the_rest_and_names_the_remedy() {
    let certificates = Certificates::new();
    for (query, host, shown, remedy) in [
        ("", "cache.test", "signed", "ca=FILE"),
        ("ca=$/ca.crt", "cache.test", "own", "ssl_cert_reqs=none"),
        ("ca=$/own.crt&ssl_check_hostname=false", "cache.test", "signed", "ca=FILE"),
        ("ca=$/ca.crt", "other.test", "signed", "ssl_check_hostname=false"),
        ("ca=$/own.crt", "other.test", "own", "ssl_check_hostname=false"),
        ("ca=$/ca.crt&server_name=other.test", "10.0.0.7", "signed", "server_name=NAME"),
        ("ca=$/ca.key", "cache.test", "signed", "ca.key holds no certificate"),
        ("ca=$/ca.crt&cert=$/own.crt&key=$/ca.key", "cache.test", "signed", "does not belong"),
    ] {
        let error = certificates.connect(query, host, shown).expect_err(query);
        assert!(error.contains(remedy), "{query} {host} {shown}: {error}");
    }
}

#[test]
fn a_servers_own_certificate_still_expires() {
    let certificates = Certificates::new();
    let verifier = Verifier::new(&certificates.tls("ca=$/own.crt"), &provider()).unwrap();
    let shown = super::certificates::certificates(&certificates.pem("own.crt")).unwrap();
    let later = SystemTime::now().duration_since(UNIX_EPOCH).unwrap() + Duration::from_secs(2 * 24 * 3600);
    let name = "cache.test".try_into().unwrap();
    let outcome = verifier.verify_server_cert(&shown[0], &[], &name, &[], UnixTime::since_unix_epoch(later));
    assert!(describe(&outcome.unwrap_err()).contains("expired"));
}

#[test]
fn a_damaged_key_is_not_repeated() {
    let certificates = Certificates::new();
    let key = certificates.escaped_text("own.key");
    assert!(client_config(&certificates.tls(&format!("cert=$/own.crt&key={key}"))).is_ok());
    let line = key.split("%0A").nth(1).unwrap();
    let error = client_config(&certificates.tls(&format!("cert=$/own.crt&key={}", key.replace("%0A", ""))))
        .unwrap_err();
    assert!(error.contains("%0A") && !error.contains(&line[..8]), "{error}");
}
