//! Tells a client that follows a stored redirect from one that repeats its request.
//!
//! A redirect may come after the effect, so it is stored like any response. Its follower is another request.

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::fingerprint::Request;
use super::response::{Response, from_base64, latin_1, to_base64};

/// A request, and where it came to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Visit {
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub fingerprint: Vec<u8>,
    origin: String,
    /// The path and the query, with one character for each byte.
    pub target: String,
}

impl Visit {
    pub fn of(request: &Request<'_>) -> Self {
        let (origin, target) = (request.origin.to_ascii_lowercase(), latin_1(request.target));
        Self { fingerprint: request.fingerprint().into(), origin, target }
    }

    pub fn path(&self) -> &str {
        halves(&self.target).0
    }

    /// What is stored beside `response`, if a client may follow that with its body. After a 303 it sends a GET.
    pub fn redirected_by(&self, response: &Response) -> Option<Self> {
        let is_redirect =
            matches!(response.status, 301 | 302 | 307 | 308) && response.header("location").is_some();
        // A query may hold a secret.
        is_redirect.then(|| Self { target: self.path().into(), ..self.clone() })
    }

    /// Whether `next` may have followed `response`, the answer to this request, and is surely no retry of it.
    pub fn leads_to(&self, next: &Self, response: &Response) -> bool {
        // A proxy may rewrite paths, and one redirect may lead to another, so any other path will do.
        if !is_same(self.path(), next.path()) {
            return true;
        }
        // A form's handler often sends its client back to the form. So at the same path, the redirect must be one
        // that asks for the request again, and the request must differ just as it was asked to.
        let location = response.header("location").unwrap_or_default().split('#').next().unwrap_or_default();
        let (place, query) = halves(location);
        let is_at = |visit: &Self| is_same(place, &format!("{}{}", visit.origin, visit.path()));
        let has_moved = is_at(next) && !is_at(self);
        let has_new_query = !query.is_empty() && next.fingerprint != self.fingerprint;
        matches!(response.status, 307 | 308)
            && is_same(query, halves(&next.target).1)
            && (has_moved || has_new_query)
    }
}

/// What comes before the query, and the query.
fn halves(target: &str) -> (&str, &str) {
    target.split_once('?').unwrap_or((target, ""))
}

fn is_same(one: &str, other: &str) -> bool {
    percent_decode_str(one).eq(percent_decode_str(other))
}
