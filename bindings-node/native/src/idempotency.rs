//! The rules of the `Idempotency-Key` header, as `watchlock-js-bridge` defines them.

use napi::Result;
use napi_derive::napi;
use watchlock_js_bridge::idempotency as bridge;

use crate::refusal;

#[napi]
pub struct Rules(bridge::Rules);

#[napi]
impl Rules {
    #[napi(constructor, catch_unwind)]
    pub fn new(options: String) -> Result<Self> {
        bridge::Rules::new(&options).map(Self).map_err(refusal)
    }

    #[napi(catch_unwind)]
    pub fn constants(&self) -> String {
        self.0.constants()
    }

    #[napi(catch_unwind)]
    pub fn admit(&self, method: String, header: Option<String>, content_length: Option<String>) -> String {
        self.0.admit(&method, header, content_length)
    }

    #[napi(catch_unwind)]
    pub fn identify(&self, head: String, body: &[u8], custom: Option<&[u8]>) -> Result<String> {
        self.0.identify(&head, body, custom).map_err(refusal)
    }

    #[napi(catch_unwind)]
    pub fn advance(
        &self,
        claim: String,
        event: String,
        detail: String,
        body: Option<&[u8]>,
    ) -> Result<String> {
        self.0.advance(&claim, &event, &detail, body.unwrap_or_default()).map_err(refusal)
    }

    #[napi(catch_unwind)]
    pub fn recovered(&self, claim: String, hold: f64, response: String) -> Result<String> {
        self.0.recovered(&claim, hold, &response).map_err(refusal)
    }

    #[napi(catch_unwind)]
    pub fn record(&self, claim: String) -> Result<Recording> {
        self.0.record(&claim).map(Recording).map_err(refusal)
    }

    #[napi(catch_unwind)]
    pub fn keys_of(&self, scope: String, key: String) -> Result<Vec<String>> {
        self.0.keys_of(&scope, &key).map_err(refusal)
    }

    #[napi(catch_unwind)]
    pub fn to_record(&self, response: String) -> Result<String> {
        self.0.to_record(&response).map_err(refusal)
    }
}

#[napi]
pub struct Recording(bridge::Recording);

#[napi]
impl Recording {
    #[napi(catch_unwind)]
    pub fn start(&mut self, head: String) -> Result<bool> {
        self.0.start(&head).map_err(refusal)
    }

    #[napi(catch_unwind)]
    pub fn add(&mut self, chunk: &[u8]) -> bool {
        self.0.0.add(chunk)
    }

    #[napi(catch_unwind)]
    pub fn raised(&mut self, error: String) {
        self.0.0.raised(&error);
    }

    #[napi(catch_unwind)]
    pub fn fail(&mut self, error: String) {
        self.0.0.fail(&error);
    }

    #[napi(catch_unwind)]
    pub fn is_unknown(&self) -> bool {
        self.0.0.is_unknown()
    }

    #[napi(catch_unwind)]
    pub fn finish(&mut self, hold: f64) -> String {
        self.0.finish(hold)
    }
}
