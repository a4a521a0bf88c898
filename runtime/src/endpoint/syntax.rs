//! From the text that people paste to parsed URLs, or to an error that says what to write.

use percent_encoding::percent_decode_str;
use url::{ParseError, Url};
use watchlock_core::Error;

const TCP_SCHEMES: [&str; 5] = ["redis", "rediss", "valkey", "valkeys", "sentinel"];
const SOCKET_SCHEMES: [&str; 4] = ["unix", "redis+unix", "redis+socket", "socket"];

/// Gives one URL, or one for each Sentinel of Celery's `sentinel://a;sentinel://b`.
pub(super) fn split(text: &str) -> Result<Vec<Url>, Error> {
    let text = text.trim();
    if text.starts_with(['"', '\'', '`', '“', '‘']) {
        return Err(invalid(
            "is in quotes; remove them, so that it begins with redis://, rediss:// or unix://",
        ));
    }
    if text.contains('#') {
        return Err(invalid("has a \"#\"; in a password, write it as %23"));
    }
    if text.contains(";redis://") || text.contains(";rediss://") {
        return Err(invalid(
            "lists servers to fall back on, which would each grant the same lock; name one, or use Sentinel",
        ));
    }
    if text.starts_with('/') && !text.starts_with("//") {
        // ioredis takes a socket's bare path, and does not decode it.
        let (path, query) = text.split_once('?').unwrap_or((text, ""));
        return Ok(vec![parse(&format!("unix://{}?{query}", path.replace('%', "%25")))?]);
    }
    match text.strip_prefix("sentinel://") {
        Some(list) => {
            let sentinels = list.trim_end_matches(';').split(";sentinel://");
            sentinels.map(|rest| parse(&format!("sentinel://{rest}"))).collect()
        }
        None => Ok(vec![parse(text)?]),
    }
}

pub(super) fn is_socket(url: &Url) -> bool {
    SOCKET_SCHEMES.contains(&url.scheme())
}

pub(super) fn decode(text: &str) -> Result<String, Error> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| invalid("has a %-escape that is not UTF-8"))
}

fn parse(text: &str) -> Result<Url, Error> {
    // With no "//", what looks like a scheme may be a user name.
    let is_scheme = |scheme: &str| scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-".contains(c));
    let Some((scheme, rest)) = text.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) else {
        return Err(without_scheme(text));
    };
    let scheme = scheme.to_ascii_lowercase();
    if !(TCP_SCHEMES.contains(&&*scheme) || SOCKET_SCHEMES.contains(&&*scheme)) {
        return Err(invalid(format!("scheme ({scheme:?}) must be redis, rediss or unix")));
    }
    let url = match Url::parse(text) {
        Err(ParseError::EmptyHost) => Url::parse(&format!("{scheme}://{}", with_localhost(rest))),
        url => url,
    };
    url.map_err(|error| {
        let hint =
            if rest.contains('@') { "; in a password, write \"/\" as %2F and \"?\" as %3F" } else { "" };
        invalid(format!("is malformed: {error}{hint}"))
    })
}

/// redis-py and Celery take a login or a port with no host, as in `unix://me@/run/redis.sock`. The URL standard does not.
fn with_localhost(rest: &str) -> String {
    let authority = &rest[..rest.find(['/', '?']).unwrap_or(rest.len())];
    let (login, after) = rest.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    format!("{login}localhost{after}")
}

fn without_scheme(text: &str) -> Error {
    let is_address = text.rsplit_once(':').is_some_and(|(host, port)| {
        port.parse::<u16>().is_ok() && !host.is_empty() && url::Host::parse(host).is_ok()
    });
    let example = if is_address { text } else { "host:6379" };
    invalid(format!("must begin with redis://, rediss:// or unix://, as in redis://{example}"))
}

pub(super) fn invalid(problem: impl std::fmt::Display) -> Error {
    Error::InvalidArgument(format!("the Redis URL {problem}"))
}
