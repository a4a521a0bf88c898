//! Which responses are stored, and how much of them.

use http::HeaderName;

use super::response::Response;
use crate::{Error, MAX_RESULT_BYTES};

/// No longer body can be stored, as three bytes take four in base64. An adapter need not keep more.
pub const MAX_BODY_BYTES: usize = MAX_RESULT_BYTES / 4 * 3;

/// With `true` or `false`, a handler says whether its response is stored.
const MARK: &str = "idempotency-store";

const ALWAYS_REPLAYED: [&str; 9] = [
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-location",
    "content-range",
    "content-type",
    "etag",
    "location",
    "retry-after",
];

/// A stored cookie would put a session in Redis. The others describe one message, or its connection.
const NEVER_REPLAYED: [&str; 7] =
    ["set-cookie", "connection", "content-length", "keep-alive", "trailer", "transfer-encoding", "upgrade"];

/// Whether a response is stored, rather than freeing its key. The names of its headers are in lower case.
pub(super) fn is_stored(
    status: u16,
    headers: &[(String, String)],
    choice: Option<bool>,
    is_returned: bool,
) -> bool {
    let header = |wanted| headers.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.trim());
    let mark = header(MARK).and_then(|mark| mark.to_ascii_lowercase().parse().ok());
    mark.or(choice)
        .unwrap_or_else(|| !(is_returned && was_not_carried_out(status, header("retry-after").is_some())))
}

/// The result for a response that is stored. `replayed` names the headers that the application adds to the usual ones.
pub(super) fn record(
    status: u16,
    mut headers: Vec<(String, String)>,
    body: Option<Vec<u8>>,
    replayed: &[String],
) -> String {
    headers.retain(|(name, _)| ALWAYS_REPLAYED.contains(&name.as_str()) || replayed.contains(name));
    let record = body.map(|body| Response { status, headers, body }.to_json());
    record.filter(|record| record.len() <= MAX_RESULT_BYTES).unwrap_or_else(|| {
        Response::problem(500, "The request was run, but its response was too large to be stored.").to_json()
    })
}

/// The result to store for a handler that raised an error or broke off its response.
pub fn failure_record() -> String {
    Response::failure().to_json()
}

/// Whether a response says that nothing was done, and that the request may be sent again.
///
/// The statuses are those of RFC 9110, 6585 and 8470 that turn a request away before its method is applied.
/// A 406 can come after the effect, and a 502, 503 or 504 may hide it. On a 202 or a 303, `Retry-After` says when to
/// fetch the result of a request that *was* accepted.
fn was_not_carried_out(status: u16, has_retry_after: bool) -> bool {
    match status {
        307 | 308 | 401 | 403..=405 | 407 | 408 | 411..=415 | 417 | 421 | 425 | 426 | 428 | 429 | 431 => true,
        501 | 505 | 511 => true,
        _ => status >= 400 && has_retry_after,
    }
}

pub(super) fn replayed_headers(names: &[String]) -> Result<Vec<String>, Error> {
    let checked = names.iter().map(|name| match header_name("each of replay_headers", name)?.as_str() {
        name if NEVER_REPLAYED.contains(&name) => Err(Error::InvalidArgument(format!(
            "replay_headers must not have {name:?}, which is never replayed"
        ))),
        name => Ok(name.to_owned()),
    });
    checked.collect()
}

pub(super) fn header_name(option: &str, name: &str) -> Result<HeaderName, Error> {
    name.parse().map_err(|_| Error::InvalidArgument(format!("{option} ({name:?}) must name a header")))
}
