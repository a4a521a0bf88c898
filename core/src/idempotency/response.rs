//! A whole response, and how it is kept as the result of a `once` record.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::HeaderName;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::problem::Problem;
use super::redirect::Visit;
use crate::{Error, MAX_RESULT_BYTES};

/// A stored cookie would put a session in Redis. The others describe one message, or its connection.
const NEVER_REPLAYED: [&str; 7] =
    ["set-cookie", "connection", "content-length", "keep-alive", "trailer", "transfer-encoding", "upgrade"];

/// A whole response.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Response {
    /// The status code.
    pub status: u16,
    /// Names in lower case, and values with one character for each byte, as in Latin-1.
    pub headers: Vec<(String, String)>,
    /// In JSON, as base64.
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub body: Vec<u8>,
}

/// The result in a `once` record.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    /// The request that this redirects. It comes first, since `once/acquire` knows a redirect by that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redirect: Option<Visit>,
    #[serde(flatten)]
    pub response: Response,
}

impl Record {
    pub fn read(text: &str) -> Result<Self, Response> {
        serde_json::from_str(text).ok().filter(|record: &Self| record.response.can_be_sent()).ok_or_else(
            || {
                Problem::ResponseUnreadable
                    .response("The request has been run, but its stored response cannot be read.")
            },
        )
    }

    /// Nothing, if it is too large to store.
    pub fn write(&self) -> Option<String> {
        serde_json::to_string(self).ok().filter(|text| text.len() <= MAX_RESULT_BYTES)
    }
}

impl Response {
    /// The answer for a handler that left no whole response.
    pub fn failure() -> Self {
        Problem::OutcomeUnknown.response("The request failed or was broken off, and may have had its effect.")
    }

    /// The answer for a request whose body did not all arrive.
    pub fn incomplete() -> Self {
        Problem::BodyIncomplete.response("The request was not run, as its body did not all arrive.")
    }

    /// The answer for a body with no length, on a server that cannot then tell where it ends.
    pub fn length_required() -> Self {
        Problem::LengthRequired.response("The request was not run, as this server needs its Content-Length.")
    }

    /// The result with which an operator resolves a request. It fails for what could not be stored or replayed.
    pub fn to_record(&self) -> Result<String, Error> {
        let refuse = |why: &str| Error::InvalidArgument(format!("the response {why}"));
        let mut response = self.clone();
        response.headers.retain(|(name, _)| !name.eq_ignore_ascii_case("content-length"));
        for (name, _) in &mut response.headers {
            *name = replayable("each header of the response", name)?;
        }
        if !response.can_be_sent() {
            return Err(refuse("must have a status from 200 to 999, and headers of printable Latin-1"));
        }
        Record { redirect: None, response }.write().ok_or_else(|| refuse("is too large to store"))
    }

    pub(super) fn header(&self, wanted: &str) -> Option<&str> {
        self.headers.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.trim())
    }

    pub(super) fn replayed(mut self) -> Self {
        self.headers.push(("idempotent-replayed".into(), "true".into()));
        self
    }

    /// Any caller of `once` can write a record, and not every server checks what it is given to send.
    fn can_be_sent(&self) -> bool {
        let is_allowed = |character| matches!(character, '\t' | ' '..='~' | '\u{80}'..='\u{ff}');
        let is_header = |(name, value): &(String, String)| {
            name.parse::<HeaderName>().is_ok() && value.chars().all(is_allowed)
        };
        (200..1000).contains(&self.status) && self.headers.iter().all(is_header)
    }
}

/// Text with one character for each byte.
pub fn latin_1(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

/// The name in lower case, if such a header may be replayed.
pub(super) fn replayable(option: &str, name: &str) -> Result<String, Error> {
    match header_name(option, name)?.as_str() {
        name if NEVER_REPLAYED.contains(&name) => Err(Error::InvalidArgument(format!(
            "{option} must be one that is replayed, which {name:?} never is"
        ))),
        name => Ok(name.into()),
    }
}

pub(super) fn header_name(option: &str, name: &str) -> Result<HeaderName, Error> {
    name.parse().map_err(|_| Error::InvalidArgument(format!("{option} ({name:?}) must name a header")))
}

pub(super) fn to_base64<S: Serializer>(body: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&STANDARD.encode(body))
}

pub(super) fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}
