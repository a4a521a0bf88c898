//! The rules of the `Idempotency-Key` header, which every HTTP adapter follows.
//!
//! An adapter captures a request and a response, and decides nothing:
//!
//! ```text
//! Rules::admit ── not covered ──> the handler
//!      │ a key
//! Rules::identify ──> once ── stored ──> Response::replay
//!                       ├──── failed ──> Response::for_error
//!                       └──── granted ─> the handler ─> Rules::record ─> store it, or free the key
//! ```
//!
//! Wherever a rule gives a [`Response`] as its error, the adapter sends that and runs nothing.

mod fingerprint;
mod form;
mod hasher;
mod json;
mod key;
mod response;
mod storage;

use http::{HeaderName, Method};
use sha2::{Digest, Sha256};

pub use self::fingerprint::Request;
pub use self::response::Response;
pub use self::storage::{MAX_BODY_BYTES, failure_record};
use crate::Error;

/// The options that all adapters share, apart from those of `once` and the callbacks. `None` takes the default.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Options {
    /// The header that has the key. Default `Idempotency-Key`.
    pub header: Option<String>,
    /// Requests with other methods pass through. Default POST and PATCH.
    pub methods: Option<Vec<String>>,
    /// Whether a request with no key gets 400, rather than passing through.
    pub required: bool,
    /// A larger request body gets 413. Default 1 MiB.
    pub body_limit: Option<usize>,
    /// Response headers to replay, beside those that describe the content.
    pub replay_headers: Vec<String>,
}

/// Checked [`Options`].
#[derive(Clone, Debug)]
pub struct Rules {
    header: HeaderName,
    /// As the user wrote it, for messages.
    header_title: String,
    methods: Vec<String>,
    is_required: bool,
    body_limit: usize,
    replayed_headers: Vec<String>,
}

/// What `once` is given for a request.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    /// The `once` key.
    pub key: String,
    /// The same for requests with the same content.
    pub fingerprint: [u8; 32],
    /// The fingerprint that version 0.1 gives this request.
    pub former_fingerprint: [u8; 32],
}

impl Rules {
    /// Checks the options.
    pub fn new(options: Options) -> Result<Self, Error> {
        let header_title = options.header.unwrap_or_else(|| "Idempotency-Key".into());
        let methods = options.methods.unwrap_or_else(|| vec!["POST".into(), "PATCH".into()]);
        if methods.is_empty() || methods.iter().any(|method| method.parse::<Method>().is_err()) {
            return Err(Error::InvalidArgument(format!(
                "methods ({methods:?}) must be a list of method names"
            )));
        }
        Ok(Self {
            header: storage::header_name("header", &header_title)?,
            header_title,
            methods: methods.iter().map(|method| method.to_ascii_uppercase()).collect(),
            is_required: options.required,
            body_limit: options.body_limit.unwrap_or(1024 * 1024),
            replayed_headers: storage::replayed_headers(&options.replay_headers)?,
        })
    }

    /// The header that has the key, in lower case.
    pub fn header(&self) -> &str {
        self.header.as_str()
    }

    /// An adapter stops reading a body once it has more bytes than this, and sends [`too_large`](Self::too_large).
    pub fn body_limit(&self) -> usize {
        self.body_limit
    }

    /// The answer to a body over the limit.
    pub fn too_large(&self) -> Response {
        Response::problem(413, &format!("The body must be at most {} bytes.", self.body_limit))
    }

    /// Gives the request's key, or `None` if it passes through. The values of a repeated header are joined by commas.
    pub fn admit(
        &self,
        method: &str,
        header: Option<&[u8]>,
        content_length: Option<&[u8]>,
    ) -> Result<Option<String>, Response> {
        if !self.methods.iter().any(|covered| covered == method) || (header.is_none() && !self.is_required) {
            return Ok(None);
        }
        let key = header.ok_or("is required for this request".into()).and_then(key::parse);
        let key =
            key.map_err(|why| Response::problem(400, &format!("The {} header {why}.", self.header_title)))?;
        let length = content_length.and_then(|text| str::from_utf8(text).ok()?.parse::<u128>().ok());
        if length.is_some_and(|length| length > self.body_limit as u128) {
            return Err(self.too_large());
        }
        Ok(Some(key))
    }

    /// Names the record of a request. `scope` says whose it is, and is empty if nobody has been authenticated.
    pub fn identify(&self, key: &str, scope: &str, request: &Request<'_>) -> Result<Identity, Response> {
        if scope.is_empty() {
            let detail = format!("A request with the {} header must be authenticated.", self.header_title);
            return Err(Response::problem(401, &detail));
        }
        if request.body.len() > self.body_limit {
            return Err(self.too_large());
        }
        let (fingerprint, former_fingerprint) =
            request.fingerprints().map_err(|why| Response::problem(400, &format!("The body {why}.")))?;
        // The scope is hashed, as it may be a credential, and must not run into the key.
        Ok(Identity {
            key: format!("http:{:x}:{key}", Sha256::digest(scope)),
            fingerprint,
            former_fingerprint,
        })
    }

    /// The result to store for a handler's response, or `None` if the key is to be freed.
    ///
    /// Header values are as in [`Response`]. `body` is `None` if it grew past [`MAX_BODY_BYTES`].
    /// `choice` is what the application's `store` callback gave; the handler's own mark comes before it. Without
    /// either, a status frees the key only if it `is_returned` by the handler itself, since a framework may have made
    /// any other response from an error that came after the effect.
    pub fn record(
        &self,
        status: u16,
        mut headers: Vec<(String, String)>,
        body: Option<Vec<u8>>,
        choice: Option<bool>,
        is_returned: bool,
    ) -> Option<String> {
        headers.iter_mut().for_each(|(name, _)| name.make_ascii_lowercase());
        storage::is_stored(status, &headers, choice, is_returned)
            .then(|| storage::record(status, headers, body, &self.replayed_headers))
    }
}
