//! Why an adapter answers by itself, as in RFC 9457. Clients go by the `type`, so those never change.

use serde::Serialize;

use super::response::Response;

#[derive(Clone, Copy, Debug)]
pub(super) enum Problem {
    KeyMissing,
    KeyInvalid,
    BodyIncomplete,
    NoScope,
    InProgress,
    LengthRequired,
    BodyTooLarge,
    KeyReused,
    OutcomeUnknown,
    ResponseTooLarge,
    ResponseUnreadable,
    Unavailable,
}

#[derive(Serialize)]
struct Body<'a> {
    r#type: String,
    title: &'a str,
    status: u16,
    detail: &'a str,
}

impl Problem {
    pub fn response(self, detail: &str) -> Response {
        let (status, name, title) = match self {
            Self::KeyMissing => (400, "key-missing", "Idempotency key missing"),
            Self::KeyInvalid => (400, "key-invalid", "Idempotency key invalid"),
            Self::BodyIncomplete => (400, "body-incomplete", "Body incomplete"),
            // A 401 has to name a scheme of authentication, which only the application knows.
            Self::NoScope => (403, "no-scope", "Not authenticated"),
            Self::InProgress => (409, "in-progress", "Request in progress"),
            Self::LengthRequired => (411, "length-required", "Length required"),
            Self::BodyTooLarge => (413, "body-too-large", "Body too large"),
            Self::KeyReused => (422, "key-reused", "Idempotency key reused"),
            Self::OutcomeUnknown => (500, "outcome-unknown", "Outcome unknown"),
            Self::ResponseTooLarge => (500, "response-too-large", "Response too large to replay"),
            Self::ResponseUnreadable => (500, "response-unreadable", "Stored response unreadable"),
            Self::Unavailable => (503, "unavailable", "Idempotency key not checked"),
        };
        let mut headers = vec![("content-type".into(), "application/problem+json".into())];
        if matches!(self, Self::InProgress | Self::Unavailable) {
            headers.push(("retry-after".into(), "1".into()));
        }
        let body = Body { r#type: format!("urn:watchlock:{name}"), title, status, detail };
        Response { status, headers, body: serde_json::to_vec(&body).unwrap_or_default() }
    }
}
