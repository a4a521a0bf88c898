//! The rules of the `Idempotency-Key` header. `src/http/rules.ts` has the same shapes as types.
//!
//! Where a rule may refuse a request, its answer is `{"Ok": ...}` or `{"Err": response}`. A claim goes to and fro as
//! JSON, so that a request that gets no further leaves nothing to free.

use serde::{Deserialize, Serialize};
use serde_json::json;
use watchlock_core::idempotency::{self as core, Claim, Request, Response};
use watchlock_core::{Ending, Error, OnceOptions};

use crate::input::parse;
use crate::to_json;

/// All of a request but its body.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RequestHead {
    key: String,
    scope: String,
    method: String,
    origin: String,
    target: String,
    content_type: String,
    content_encoding: String,
    label: Option<String>,
    recovers: bool,
}

/// What has become of the last call of `once`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Event {
    Replayed,
    Failed,
    NotRecovered,
}

/// The next call of `once`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Step {
    claim: String,
    key: String,
    options: serde_json::Value,
    /// Whether a grant after the first attempt is for `recover`.
    recovers: bool,
}

impl Step {
    fn of(claim: &Claim) -> Self {
        let once = claim.options(&OnceOptions::default());
        let given = [
            ("fingerprint", json!(once.fingerprint)),
            ("formerFingerprint", json!(once.former_fingerprint)),
            ("label", json!(once.label)),
            ("request", json!(once.request)),
            ("recovers", json!(once.recovers)),
            ("onCrash", json!(claim.has_recover().then_some("fail"))),
        ];
        let options = given.into_iter().filter(|(_, value)| !value.is_null()).collect();
        Self { claim: to_json(claim), key: claim.key(), options, recovers: claim.is_recovery(2) }
    }
}

/// Checked options, and the rules that follow from them.
pub struct Rules(core::Rules);

impl Rules {
    /// Checks the options.
    pub fn new(options: &str) -> Result<Self, Error> {
        core::Rules::new(parse(options)?).map(Self)
    }

    /// What does not depend on the request, in the order of `Constants`.
    pub fn constants(&self) -> String {
        to_json(&(self.0.header(), self.0.body_limit(), self.0.too_large(), Response::incomplete()))
    }

    /// The key, or null if the request passes through.
    pub fn admit(&self, method: &str, header: Option<String>, content_length: Option<String>) -> String {
        to_json(&self.0.admit(method, header.as_deref(), content_length.as_deref()))
    }

    /// The first step.
    pub fn identify(&self, head: &str, body: &[u8], custom: Option<&[u8]>) -> Result<String, Error> {
        let head: RequestHead = parse(head)?;
        let request = Request {
            method: &head.method,
            origin: &head.origin,
            target: head.target.as_bytes(),
            content_type: head.content_type.as_bytes(),
            content_encoding: head.content_encoding.as_bytes(),
            body,
            custom,
            label: head.label.as_deref(),
            recovers: head.recovers,
        };
        Ok(to_json(&self.0.identify(&head.key, &head.scope, &request).map(|claim| Step::of(&claim))))
    }

    /// The next step, or null for an error that is the application's. `detail` is the record or the error's code.
    pub fn advance(&self, claim: &str, event: &str, detail: &str, body: &[u8]) -> Result<String, Error> {
        let mut claim: Claim = parse(claim)?;
        let goes_on = match parse(event)? {
            Event::Replayed => claim.replayed(detail).map(|()| true),
            Event::Failed => claim.failed(detail, body),
            Event::NotRecovered => {
                claim.not_recovered();
                Ok(true)
            }
        };
        Ok(to_json(&goes_on.map(|goes_on| goes_on.then(|| Step::of(&claim)))))
    }

    /// The call that ends a hold whose `recover` has given this response, and the answer.
    pub fn recovered(&self, claim: &str, hold: f64, response: &str) -> Result<String, Error> {
        let (ending, answer) = self.0.recovered(parse(claim)?, parse(response)?);
        Ok(to_json(&(call_of(ending, hold), answer)))
    }

    /// Begins the copy of a handler's response.
    pub fn record(&self, claim: &str) -> Result<Recording, Error> {
        Ok(Recording(self.0.record(parse(claim)?)))
    }

    /// The `once` keys of a scope's idempotency key.
    pub fn keys_of(&self, scope: &str, key: &str) -> Result<Vec<String>, Error> {
        core::keys_of(scope, key)
    }

    /// The result with which an operator resolves a request.
    pub fn to_record(&self, response: &str) -> Result<String, Error> {
        parse::<Response>(response)?.to_record()
    }
}

/// The copy of a response. What needs no JSON is asked of the core's own.
pub struct Recording(pub core::Recording);

impl Recording {
    /// `head` is `[status, headers, choice]`.
    pub fn start(&mut self, head: &str) -> Result<bool, Error> {
        let (status, headers, choice) = parse(head)?;
        Ok(self.0.start(status, headers, choice))
    }

    /// The call that ends the hold.
    pub fn finish(&mut self, hold: f64) -> String {
        call_of(self.0.finish(), hold)
    }
}

fn call_of(ending: Ending, hold: f64) -> String {
    let hold = hold as u64;
    to_json(&match ending {
        Ending::Returned(result) => json!({ "returned": [hold, result] }),
        Ending::Provisional { result, error } => json!({ "provisional": [hold, result, error] }),
        Ending::Retryable => json!({ "retryable": hold }),
        _ => json!({ "release": hold }),
    })
}
