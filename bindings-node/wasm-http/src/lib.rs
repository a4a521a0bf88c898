//! The rules of the `Idempotency-Key` header, for the WebAssembly client. They are a module of their own, so that
//! programs without an HTTP adapter do not carry their parsers. A refused argument is thrown as a string.

#![allow(missing_docs, reason = "watchlock-js-bridge describes each method")]

use wasm_bindgen::prelude::wasm_bindgen;
use watchlock_js_bridge::idempotency as bridge;

fn refusal(error: impl ToString) -> String {
    error.to_string()
}

#[wasm_bindgen]
pub struct Rules(bridge::Rules);

#[wasm_bindgen]
impl Rules {
    #[wasm_bindgen(constructor)]
    pub fn new(options: &str) -> Result<Rules, String> {
        bridge::Rules::new(options).map(Self).map_err(refusal)
    }

    pub fn constants(&self) -> String {
        self.0.constants()
    }

    pub fn admit(&self, method: &str, header: Option<String>, content_length: Option<String>) -> String {
        self.0.admit(method, header, content_length)
    }

    pub fn identify(&self, head: &str, body: &[u8], custom: Option<Vec<u8>>) -> Result<String, String> {
        self.0.identify(head, body, custom.as_deref()).map_err(refusal)
    }

    pub fn advance(
        &self,
        claim: &str,
        event: &str,
        detail: &str,
        body: Option<Vec<u8>>,
    ) -> Result<String, String> {
        self.0.advance(claim, event, detail, &body.unwrap_or_default()).map_err(refusal)
    }

    pub fn recovered(&self, claim: &str, hold: f64, response: &str) -> Result<String, String> {
        self.0.recovered(claim, hold, response).map_err(refusal)
    }

    pub fn record(&self, claim: &str) -> Result<Recording, String> {
        self.0.record(claim).map(Recording).map_err(refusal)
    }

    #[wasm_bindgen(js_name = keysOf)]
    pub fn keys_of(&self, scope: &str, key: &str) -> Result<Vec<String>, String> {
        self.0.keys_of(scope, key).map_err(refusal)
    }

    #[wasm_bindgen(js_name = toRecord)]
    pub fn to_record(&self, response: &str) -> Result<String, String> {
        self.0.to_record(response).map_err(refusal)
    }
}

#[wasm_bindgen]
pub struct Recording(bridge::Recording);

#[wasm_bindgen]
impl Recording {
    pub fn start(&mut self, head: &str) -> Result<bool, String> {
        self.0.start(head).map_err(refusal)
    }

    pub fn add(&mut self, chunk: &[u8]) -> bool {
        self.0.0.add(chunk)
    }

    pub fn raised(&mut self, error: &str) {
        self.0.0.raised(error);
    }

    pub fn fail(&mut self, error: &str) {
        self.0.0.fail(error);
    }

    #[wasm_bindgen(js_name = isUnknown)]
    pub fn is_unknown(&self) -> bool {
        self.0.0.is_unknown()
    }

    /// This frees the recording, as not every runtime has finalizers.
    pub fn finish(mut self, hold: f64) -> String {
        self.0.finish(hold)
    }
}
