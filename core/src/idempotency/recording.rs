//! The copy of a handler's response, and what became of its request.

use std::sync::Arc;

use super::claim::Claim;
use super::problem::Problem;
use super::response::{Record, Response};
use crate::{Ending, MAX_RESULT_BYTES};

/// No longer body can be stored, as three bytes take four in base64.
const MAX_BODY_BYTES: usize = MAX_RESULT_BYTES / 4 * 3;

/// With `false`, the application says that a request had no effect. With `true`, it overrules its own `store`.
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

/// Is shown a response as it goes to the client.
///
/// When [`start`](Self::start) or [`add`](Self::add) gives true, the hold has to end before that part is sent. That is
/// so for the last byte of a declared length, and for a body that has grown too large to store.
#[derive(Debug)]
pub struct Recording {
    claim: Claim,
    replayed_headers: Arc<[String]>,
    response: Option<Response>,
    length: usize,
    is_stored: bool,
    /// The type of what the handler raised.
    error: Option<String>,
}

impl Recording {
    pub(super) fn new(claim: Claim, replayed_headers: Arc<[String]>) -> Self {
        Self { claim, replayed_headers, response: None, length: 0, is_stored: true, error: None }
    }

    /// Begins a response, in place of any earlier one. Header values are as in [`Response`], and `choice` is what the
    /// application's `store` gave.
    pub fn start(&mut self, status: u16, mut headers: Vec<(String, String)>, choice: Option<bool>) -> bool {
        headers.iter_mut().for_each(|(name, _)| name.make_ascii_lowercase());
        let mut response = Response { status, headers, body: Vec::new() };
        let mark = response.header(MARK).and_then(|mark| mark.to_ascii_lowercase().parse().ok());
        self.is_stored = mark.or(choice).unwrap_or(true);
        let declared = match status {
            204 | 304 => Some(0),
            _ => response.header("content-length").and_then(|length| length.parse().ok()),
        };
        self.length = declared.unwrap_or(usize::MAX).min(MAX_BODY_BYTES + 1);
        let is_replayed =
            |name: &String| ALWAYS_REPLAYED.contains(&name.as_str()) || self.replayed_headers.contains(name);
        response.headers.retain(|(name, _)| is_replayed(name));
        self.response = Some(response);
        self.length == 0
    }

    /// Goes on with its body.
    pub fn add(&mut self, chunk: &[u8]) -> bool {
        let Some(Response { body, .. }) = &mut self.response else { return false };
        body.extend_from_slice(&chunk[..chunk.len().min(self.length - body.len())]);
        body.len() == self.length
    }

    /// The handler has raised an error of this type, which the framework may go on to answer.
    pub fn raised(&mut self, error: &str) {
        self.error.get_or_insert_with(|| error.into());
    }

    /// What has come so far is no whole response, because of an error of this type.
    pub fn fail(&mut self, error: &str) {
        self.raised(error);
        (self.response, self.is_stored) = (None, true);
    }

    /// How the hold is to end. Nothing but the application's own word frees the key.
    pub fn finish(&mut self) -> Ending {
        if self.is_stored { self.store().0 } else { Ending::Retryable }
    }

    /// Whether the outcome is unknown. A timeout or a server's error may hide the effect, and so may an exception,
    /// whatever the framework makes of it.
    pub fn is_unknown(&self) -> bool {
        let is_in_doubt = self.response.as_ref().is_none_or(|it| it.status == 408 || it.status >= 500);
        self.is_stored && (is_in_doubt || self.error.is_some())
    }

    pub(super) fn recovered(mut self, response: Response) -> (Ending, Response) {
        self.start(response.status, response.headers, None);
        self.add(&response.body);
        self.is_stored = true;
        let (ending, stored) = self.store();
        (ending, stored.replayed())
    }

    fn store(&mut self) -> (Ending, Response) {
        let is_unknown = self.is_unknown();
        let response = self.response.take().unwrap_or_else(Response::failure);
        let error =
            is_unknown.then(|| self.error.take().unwrap_or_else(|| format!("status {}", response.status)));

        let mut record = Record { redirect: self.claim.visit().redirected_by(&response), response };
        let result = record.write().unwrap_or_else(|| {
            let detail = "The request was run, but its response was too large to be stored.";
            record = Record { redirect: None, response: Problem::ResponseTooLarge.response(detail) };
            record.write().unwrap_or_default()
        });
        let ending = match error {
            Some(error) => Ending::Provisional { result, error },
            None => Ending::Returned(result),
        };
        (ending, record.response)
    }
}
