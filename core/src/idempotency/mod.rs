//! The rules of the `Idempotency-Key` header, which every HTTP adapter follows.
//!
//! An adapter captures a request and a response, and decides nothing:
//!
//! ```text
//! Rules::admit ── not covered ──> the handler
//!      │ a key
//! Rules::identify ──> Claim ──> once ── stored ──> Claim::replayed ─┬─> a response, or `once` again
//!                                 ├──── failed ──> Claim::failed ───┘
//!                                 └──── granted ─> the handler ─> Recording ─> store it, or free the key
//! ```
//!
//! Wherever a rule gives a [`Response`] as its error, the adapter sends that and runs nothing.

mod claim;
mod fingerprint;
mod form;
mod hasher;
mod json;
mod key;
mod problem;
mod recording;
mod redirect;
mod response;

use std::sync::Arc;

use http::{HeaderName, Method};

pub(crate) use self::claim::check_result;
pub use self::claim::{Claim, is_request_key, keys_of};
pub use self::fingerprint::Request;
use self::problem::Problem;
pub use self::recording::Recording;
pub use self::response::{Response, latin_1};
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
    replayed_headers: Arc<[String]>,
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
        let replayed = options.replay_headers.iter();
        let replayed = replayed.map(|name| response::replayable("each of replay_headers", name));
        Ok(Self {
            header: response::header_name("header", &header_title)?,
            header_title,
            methods: methods.iter().map(|method| method.to_ascii_uppercase()).collect(),
            is_required: options.required,
            body_limit: options.body_limit.unwrap_or(1024 * 1024),
            replayed_headers: replayed.collect::<Result<_, _>>()?,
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
        Problem::BodyTooLarge.response(&format!("The body must be at most {} bytes.", self.body_limit))
    }

    /// Gives the request's key, or `None` if it passes through.
    ///
    /// Header values are as in [`Response`], and those of a repeated header are joined by commas.
    pub fn admit(
        &self,
        method: &str,
        header: Option<&str>,
        content_length: Option<&str>,
    ) -> Result<Option<String>, Response> {
        if !self.methods.iter().any(|covered| covered == method) || (header.is_none() && !self.is_required) {
            return Ok(None);
        }
        let refuse =
            |problem: Problem, why| problem.response(&format!("The {} header {why}.", self.header_title));
        let header = header.ok_or_else(|| refuse(Problem::KeyMissing, "is required for this request"))?;
        let key = key::parse(header).map_err(|why| refuse(Problem::KeyInvalid, why))?;
        let length = content_length.and_then(|text| text.parse::<u128>().ok());
        if length.is_some_and(|length| length > self.body_limit as u128) {
            return Err(self.too_large());
        }
        Ok(Some(key))
    }

    /// Names the record of a request. `scope` says whose it is, and is empty if nobody has been authenticated.
    pub fn identify(&self, key: &str, scope: &str, request: &Request<'_>) -> Result<Claim, Response> {
        if scope.is_empty() {
            let detail = format!("A request with the {} header must be authenticated.", self.header_title);
            return Err(Problem::NoScope.response(&detail));
        }
        if request.body.len() > self.body_limit {
            return Err(self.too_large());
        }
        Ok(Claim::new(key, scope, request))
    }

    /// Begins the copy of the response to a request that has been granted its key.
    pub fn record(&self, claim: Claim) -> Recording {
        Recording::new(claim, self.replayed_headers.clone())
    }

    /// How the hold ends when `recover` has given this response, and what its caller is sent.
    pub fn recovered(&self, claim: Claim, response: Response) -> (crate::Ending, Response) {
        self.record(claim).recovered(response)
    }
}
