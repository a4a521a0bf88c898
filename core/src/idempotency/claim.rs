//! The calls of `once` that lead from a request to its handler, or to the response that stands in for that.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::fingerprint::{self, Request};
use super::problem::Problem;
use super::redirect::Visit;
use super::response::{Record, Response};
use crate::protocol::holder::MAX_LABEL_BYTES;
use crate::{Error, OnCrash, OnceOptions};

/// How many redirects one key may be taken through.
const MAX_REDIRECTS: u8 = 4;

/// What to ask of `once` for a request. After each method that gives no response, the adapter asks again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// Hashed, as it may be a credential, and must not run into the key.
    scope: String,
    key: String,
    /// How many stored redirects have led here.
    redirects: u8,
    method: String,
    visit: Visit,
    former_fingerprint: Option<[u8; 32]>,
    label: Option<String>,
    recovery: Recovery,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Recovery {
    Off,
    Wanted,
    Failed,
}

impl Claim {
    pub(super) fn new(key: &str, scope: &str, request: &Request<'_>) -> Self {
        let cut = |label: &str| {
            let characters =
                label.char_indices().take_while(|(at, it)| at + it.len_utf8() <= MAX_LABEL_BYTES);
            characters.map(|(_, character)| character).collect()
        };
        Self {
            scope: format!("{:x}", Sha256::digest(scope)),
            key: key.into(),
            redirects: 0,
            method: request.method.into(),
            visit: Visit::of(request),
            former_fingerprint: None,
            label: request.label.map(cut),
            recovery: if request.recovers { Recovery::Wanted } else { Recovery::Off },
        }
    }

    /// The `once` key.
    pub fn key(&self) -> String {
        once_key(&self.scope, self.redirects, &self.key)
    }

    /// The options of `once`, on top of those that the application has given.
    pub fn options(&self, given: &OnceOptions) -> OnceOptions {
        OnceOptions {
            fingerprint: Some(self.visit.fingerprint.clone()),
            former_fingerprint: self.former_fingerprint.map(Vec::from),
            request: Some(format!("{} {}", self.method, self.visit.path())),
            label: self.label.clone(),
            recovers: Some(self.recovery == Recovery::Wanted),
            on_crash: if self.has_recover() { OnCrash::Fail } else { given.on_crash },
            ..given.clone()
        }
    }

    /// `once` has given a stored result. That is the answer, unless it is a redirect that this request has followed.
    pub fn replayed(&mut self, record: &str) -> Result<(), Response> {
        let Record { redirect, response } = Record::read(record)?;
        match redirect {
            Some(from) if from.leads_to(&self.visit, &response) && self.redirects < MAX_REDIRECTS => {
                self.redirects += 1;
                Ok(())
            }
            Some(from) if from.fingerprint != self.visit.fingerprint => Err(key_reused()),
            _ => Err(response.replayed()),
        }
    }

    /// `once` has failed with this [code](Error::code). Says whether to ask again; if not, the error is a mistake in
    /// the application, and goes to its framework.
    ///
    /// `body` is the request's, as version 0.1 took it.
    pub fn failed(&mut self, code: &str, body: &[u8]) -> Result<bool, Response> {
        Err(match code {
            // Only a record of version 0.1 needs this hash, so only a mismatch pays for it.
            "MISMATCH" if self.former_fingerprint.is_none() => {
                self.former_fingerprint = Some(fingerprint::former(&self.method, &self.visit.target, body));
                return Ok(true);
            }
            "MISMATCH" => key_reused(),
            "BUSY" => Problem::InProgress.response("A request with this key is still in progress."),
            "OUTCOME_UNKNOWN" => Problem::OutcomeUnknown
                .response("The first request with this key was cut short; outcome unknown."),
            "UNAVAILABLE" | "CLOSED" | "LOCK_LOST" => {
                Problem::Unavailable.response("The request was not run, as its key could not be checked.")
            }
            _ => return Ok(false),
        })
    }

    /// Whether the application has a `recover`. What that cannot tell, `on_crash` does not run again.
    pub fn has_recover(&self) -> bool {
        self.recovery != Recovery::Off
    }

    /// Whether a hold with this attempt is for `recover`, before any handler.
    pub fn is_recovery(&self, attempt: u32) -> bool {
        self.recovery == Recovery::Wanted && attempt > 1
    }

    /// `recover` could not tell, and its hold has ended as unused. Asking again gives what was stored before.
    pub fn not_recovered(&mut self) {
        self.recovery = Recovery::Failed;
    }

    pub(super) fn visit(&self) -> &Visit {
        &self.visit
    }
}

/// The `once` keys that a scope's idempotency key may have: that of its first request, and one for each redirect.
pub fn keys_of(scope: &str, key: &str) -> Result<Vec<String>, Error> {
    if scope.is_empty() {
        return Err(Error::InvalidArgument("scope must not be empty".into()));
    }
    let key = super::key::parse(key).map_err(|why| Error::InvalidArgument(format!("key ({key:?}) {why}")))?;
    let scope = format!("{:x}", Sha256::digest(scope));
    Ok((0..=MAX_REDIRECTS).map(|redirects| once_key(&scope, redirects, &key)).collect())
}

/// Whether a `once` key has the form that an adapter gives it.
pub fn is_request_key(key: &str) -> bool {
    let scope = key.strip_prefix("http:").and_then(|rest| rest.split([':', '.']).next()).unwrap_or_default();
    scope.len() == 64 && scope.bytes().all(|it| it.is_ascii_hexdigit())
}

/// Refuses an operator's result for a request's key, unless it is a response that can be replayed.
pub(crate) fn check_result(key: &str, json: &str) -> Result<(), Error> {
    if is_request_key(key) && Record::read(json).is_err() {
        return Err(Error::InvalidArgument(format!(
            "key {key:?} is an HTTP request's, so it is resolved as a request, with a status, headers and a body"
        )));
    }
    Ok(())
}

fn once_key(scope: &str, redirects: u8, key: &str) -> String {
    match redirects {
        0 => format!("http:{scope}:{key}"),
        _ => format!("http:{scope}.{redirects}:{key}"),
    }
}

fn key_reused() -> Response {
    Problem::KeyReused.response("This key was used for a different request.")
}
