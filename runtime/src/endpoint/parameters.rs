//! The names that a URL's query may use, and what becomes of each: honoured, ignored or refused.

use std::collections::HashMap;

use url::{Position, Url};
use watchlock_core::Error;

use super::syntax::invalid;

/// Each setting that is honoured, followed by its other spellings.
const HONOURED: &[&[&str]] = &[
    &["addr"],
    &["db", "virtual_host"],
    &["direct"],
    &["family"],
    &["host"],
    &["keyPrefix"],
    &["lua_transaction_mode"],
    &["allow_eviction"],
    &["master_name"],
    &["password", "pass"],
    &["path"],
    &["port"],
    &["sentinel_password", "sentinelPassword"],
    &["sentinel_username", "sentinelUsername"],
    &["tls", "ssl"],
    &["username", "user"],
];

/// Settings that are honoured, and make sense only with TLS.
#[rustfmt::skip]
pub(super) const FOR_TLS: &[&str] = &[
    "ca", "cert", "key", "server_name", "ssl_ca_certs", "ssl_ca_data", "ssl_ca_path", "ssl_cert_reqs", "ssl_certfile",
    "ssl_check_hostname", "ssl_keyfile", "ssl_min_version", "ssl_validate_ocsp", "ssl_validate_ocsp_stapled",
];

/// What only tunes another library. None of these says where Redis is, who logs in, or asks for more security.
#[rustfmt::skip]
const IGNORED: &[&str] = &[
    // redis-py
    "client_name", "decode_responses", "encoding", "encoding_errors", "health_check_interval", "legacy_responses",
    "lib_name", "lib_version", "max_connections", "protocol", "retry_on_error", "retry_on_timeout",
    "socket_connect_timeout", "socket_keepalive", "socket_read_size", "socket_timeout", "ssl_exclude_verify_flags",
    "timeout",
    // Celery
    "connect_timeout", "failover_strategy", "heartbeat",
    // ioredis
    "autoResendUnfulfilledCommands", "autoResubscribe", "blockingTimeout", "blockingTimeoutGrace", "clientInfoTag",
    "commandTimeout", "connectTimeout", "connectionName", "disableClientInfo", "disconnectTimeout",
    "enableAutoPipelining", "enableOfflineQueue", "enableReadyCheck", "failoverDetector", "keepAlive", "lazyConnect",
    "maintEndpointType", "maintNotifications", "maintRelaxedCommandTimeout", "maintRelaxedSocketTimeout",
    "maxLoadingRetryTime", "maxRetriesPerRequest", "noDelay", "readOnly", "replyMapping", "sentinelCommandTimeout",
    "sentinelMaxConnections", "showFriendlyErrorStack", "socketTimeout", "stringNumbers", "updateSentinels",
];

/// What another library honours and watchlock cannot, with what to do instead.
const REFUSED: &[(&str, &str)] = &[
    ("credential_provider", "pass the client option credentials"),
    ("name", "for Sentinel, write master_name"),
    ("service_name", "for Sentinel, write master_name"),
    ("sentinels", "write redis://a:26379?master_name=NAME&addr=b:26379"),
    ("ssl_ciphers", "remove it to use TLS 1.2 or 1.3 with forward secrecy and authenticated encryption"),
    ("ssl_include_verify_flags", "certificates get only the standard checks"),
    ("ssl_ocsp_expected_cert", "certificates are not checked for revocation"),
    ("ssl_password", "decrypt the key first, with openssl pkey"),
];

/// An empty value is as good as none, as in redis-py. For these it is more likely a variable that was not set.
const NEVER_EMPTY: &[&str] = &["addr", "ca", "cert", "key", "master_name", "server_name"];

/// The honoured parameters of a URL, each under the first of its spellings.
pub(super) struct Parameters {
    values: HashMap<&'static str, String>,
    addresses: Vec<String>,
    /// A secret whose "/", "?" or "&" was not escaped spills over into the pieces after it.
    may_hold_secret: bool,
}

impl Parameters {
    pub fn read(urls: &[Url]) -> Result<Self, Error> {
        let may_hold_secret = urls.iter().any(|url| {
            let rest = url[Position::BeforePath..].to_ascii_lowercase();
            ["@", "pass=", "password=", "-----begin"].iter().any(|sign| rest.contains(sign))
        });
        let mut parameters = Self { values: HashMap::new(), addresses: Vec::new(), may_hold_secret };
        for (name, value) in urls.iter().flat_map(Url::query_pairs) {
            parameters.add(&name, value.into_owned())?;
        }
        Ok(parameters)
    }

    fn add(&mut self, spelling: &str, value: String) -> Result<(), Error> {
        let Some((_, name)) = spellings().find(|(known, _)| *known == spelling) else {
            return if IGNORED.contains(&spelling) { Ok(()) } else { Err(self.refusal(spelling)) };
        };
        if value.is_empty() {
            if NEVER_EMPTY.contains(&name) {
                return Err(invalid(format!("parameter {name} is empty")));
            }
        } else if name == "addr" {
            self.addresses.push(value);
        } else if self.values.insert(name, value.clone()).is_some_and(|earlier| earlier != value) {
            // redis-py takes the first and ioredis the last.
            return Err(invalid(format!("gives more than one {name}")));
        }
        Ok(())
    }

    fn refusal(&self, name: &str) -> Error {
        if let Some((_, remedy)) = REFUSED.iter().find(|(refused, _)| *refused == name) {
            return invalid(format!("parameter {name} is not supported; {remedy}"));
        }
        let known = spellings().map(|(spelling, _)| spelling).chain(IGNORED.iter().copied());
        let hint = watchlock_core::nearest(name, known).map(|known| format!("; did you mean {known}?"));
        // With ":" in place of "=", the name runs on into its value, which may be a password.
        let name =
            name.split(|each: char| !each.is_alphanumeric() && !"_-.".contains(each)).next().unwrap_or(name);
        invalid(format!("parameter ({}) is unknown{}", self.shown(name), hint.unwrap_or_default()))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>, Error> {
        match self.get(name).map(str::to_ascii_lowercase).as_deref() {
            None => Ok(None),
            Some("1" | "t" | "true" | "y" | "yes" | "on") => Ok(Some(true)),
            Some("0" | "f" | "false" | "n" | "no" | "off") => Ok(Some(false)),
            Some(_) => Err(invalid(format!("parameter {name} must be true or false"))),
        }
    }

    /// The values of `addr`.
    pub fn addresses(&self) -> &[String] {
        &self.addresses
    }

    /// A piece of the URL, as an error may show it.
    pub fn shown(&self, piece: &str) -> String {
        if self.may_hold_secret {
            "hidden; escape the password with %XX".into()
        } else {
            format!("{piece:?}")
        }
    }
}

/// Every honoured spelling, with its setting's name.
fn spellings() -> impl Iterator<Item = (&'static str, &'static str)> {
    let general = HONOURED.iter().flat_map(|names| names.iter().map(|spelling| (*spelling, names[0])));
    general.chain(FOR_TLS.iter().map(|name| (*name, *name)))
}
