//! The rules of the `Idempotency-Key` header. `src/http/rules.ts` has the same shapes as types.
//!
//! Where a rule may refuse a request, its answer is `{"Ok": ...}` or `{"Err": response}`.

use serde::Deserialize;
use watchlock_core::Error;
use watchlock_core::idempotency::{self as core, MAX_BODY_BYTES, Request, Response, failure_record};

use crate::input::parse;
use crate::to_json;

/// All of a request but its body.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RequestHead {
    key: String,
    scope: String,
    method: String,
    target: String,
    content_type: String,
    content_encoding: String,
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
        let rules = &self.0;
        let refusals = [rules.too_large(), Response::incomplete(), Response::beyond_json()];
        to_json(&(rules.header(), rules.body_limit(), MAX_BODY_BYTES, failure_record(), refusals))
    }

    /// The key, or null if the request passes through.
    pub fn admit(&self, method: &str, header: Option<String>, content_length: Option<String>) -> String {
        let [header, content_length] =
            [&header, &content_length].map(|text| text.as_deref().map(str::as_bytes));
        to_json(&self.0.admit(method, header, content_length))
    }

    /// The key and the fingerprints for `once`.
    pub fn identify(
        &self,
        head: &str,
        body: &[u8],
        former_body: Option<&[u8]>,
        custom: Option<&[u8]>,
    ) -> Result<String, Error> {
        let head: RequestHead = parse(head)?;
        let request = Request {
            method: &head.method,
            target: head.target.as_bytes(),
            content_type: head.content_type.as_bytes(),
            content_encoding: head.content_encoding.as_bytes(),
            body,
            former_body,
            custom,
        };
        Ok(to_json(&self.0.identify(&head.key, &head.scope, &request)))
    }

    /// The result to store, or nothing if the key is to be freed. `head` is `[status, headers, choice, isReturned]`.
    pub fn record(&self, head: &str, body: Option<Vec<u8>>) -> Result<Option<String>, Error> {
        let (status, headers, choice, is_returned) = parse(head)?;
        Ok(self.0.record(status, headers, body, choice, is_returned))
    }

    /// The response for a stored result.
    pub fn replay(&self, record: &str) -> String {
        to_json(&Response::replay(record))
    }

    /// The response for an error of `once`, or null.
    pub fn for_error(&self, code: &str) -> String {
        to_json(&Response::for_error(code))
    }
}
