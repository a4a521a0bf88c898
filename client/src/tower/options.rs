//! The layer's options, as they are given and once they have been checked.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use axum::BoxError;
use axum::body::Bytes;
use axum::http::{Request, request, response};
use axum::response::{IntoResponse, Response};
use watchlock_core::idempotency::{Options, Rules};
use watchlock_core::{LockSpec, OnceOptions};

use crate::{Client, Error, Hold, OnCrash, Recovered};

type Text = dyn Fn(&request::Parts) -> Option<String> + Send + Sync;
type Fingerprint = dyn Fn(&request::Parts, &[u8]) -> Vec<u8> + Send + Sync;
type Store = dyn Fn(&response::Parts) -> Option<bool> + Send + Sync;
type Finding = Pin<Box<dyn Future<Output = Result<Recovered<Response>, BoxError>> + Send>>;
pub(super) type Recover = dyn Fn(Hold, Request<Bytes>) -> Finding + Send + Sync;

/// The options of an [`IdempotencyLayer`](super::IdempotencyLayer).
#[derive(Clone)]
#[must_use]
pub struct Idempotency {
    pub(super) client: Client,
    pub(super) scope: Arc<Text>,
    pub(super) label: Option<Arc<Text>>,
    pub(super) recover: Option<Arc<Recover>>,
    pub(super) fingerprint: Option<Arc<Fingerprint>>,
    pub(super) store: Option<Arc<Store>>,
    options: Options,
    pub(super) once: OnceOptions,
}

impl Idempotency {
    /// `scope` gives the authenticated user's id, so that one user never gets another's response.
    /// A request for which it gives `None` gets 403.
    pub fn new(
        client: &Client,
        scope: impl Fn(&request::Parts) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self {
            client: client.clone(),
            scope: Arc::new(scope),
            label: None,
            recover: None,
            fingerprint: None,
            store: None,
            options: Options::default(),
            once: OnceOptions { wait: Some(Duration::ZERO), ..OnceOptions::default() },
        }
    }

    /// The header that has the key. Default `Idempotency-Key`.
    pub fn header(mut self, name: impl Into<String>) -> Self {
        self.options.header = Some(name.into());
        self
    }

    /// Requests with other methods pass through. Default POST and PATCH.
    pub fn methods(mut self, methods: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.options.methods = Some(methods.into_iter().map(|method| method.as_ref().into()).collect());
        self
    }

    /// Whether a request with no key gets 400, rather than passing through. Default false.
    pub fn required(mut self, is_required: bool) -> Self {
        self.options.required = is_required;
        self
    }

    /// A request body of more bytes gets 413. Default 1 MiB.
    pub fn body_limit(mut self, bytes: usize) -> Self {
        self.options.body_limit = Some(bytes);
        self
    }

    /// Response headers to replay, beside those that describe the content.
    pub fn replay_headers(mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.options.replay_headers = names.into_iter().map(|name| name.as_ref().into()).collect();
        self
    }

    /// How long a response is kept. Default 24 h, and 7 days while the outcome is unknown.
    pub fn keep(mut self, time: Duration) -> Self {
        self.once.keep = Some(time);
        self
    }

    /// How long a duplicate waits for the first response before it gets 409. Default 0.
    pub fn wait(mut self, budget: Duration) -> Self {
        self.once.wait = Some(budget);
        self
    }

    /// Finds out what became of a request whose outcome is unknown, when its retry comes. It gives the response to
    /// store, or `NotDone` to run the handler. After `Unknown` or an error, the outcome is still unknown.
    pub fn recover<R, F>(
        mut self,
        recover: impl Fn(Hold, Request<Bytes>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        R: IntoResponse,
        F: Future<Output = Result<Recovered<R>, BoxError>> + Send + 'static,
    {
        self.recover = Some(Arc::new(move |hold, request| {
            let finding = recover(hold, request);
            Box::pin(async {
                Ok(match finding.await? {
                    Recovered::Done(response) => Recovered::Done(response.into_response()),
                    Recovered::NotDone => Recovered::NotDone,
                    Recovered::Unknown => Recovered::Unknown,
                })
            })
        }));
        self
    }

    /// A handler loses its key after this long, which counts as a crash. Default: never.
    pub fn max_hold(mut self, time: Duration) -> Self {
        self.once.max_hold = Some(time);
        self
    }

    /// Tells others who runs a request, such as by its id. It is cut to 256 bytes. Default: none.
    pub fn label(
        mut self,
        label: impl Fn(&request::Parts) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.label = Some(Arc::new(label));
        self
    }

    /// What to do after a server died in the handler, if there is no `recover`. Default: answer 500.
    pub fn on_crash(mut self, policy: OnCrash) -> Self {
        self.once.on_crash = policy;
        self
    }

    /// Given the request and its body, gives what is compared in place of the query and the body.
    pub fn fingerprint(
        mut self,
        fingerprint: impl Fn(&request::Parts, &[u8]) -> Vec<u8> + Send + Sync + 'static,
    ) -> Self {
        self.fingerprint = Some(Arc::new(fingerprint));
        self
    }

    /// Gives `Some(false)` for a response that says that nothing was done, which frees the key. Any other is stored.
    pub fn store(mut self, store: impl Fn(&response::Parts) -> Option<bool> + Send + Sync + 'static) -> Self {
        self.store = Some(Arc::new(store));
        self
    }
}

impl fmt::Debug for Idempotency {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Idempotency").field("options", &self.options).finish_non_exhaustive()
    }
}

/// Checked options.
#[derive(Debug)]
pub(super) struct Policy {
    pub rules: Rules,
    pub given: Idempotency,
}

impl Policy {
    pub fn new(given: Idempotency) -> Result<Self, Error> {
        LockSpec::once(given.client.handle.config(), "key", &given.once)?;
        Ok(Self { rules: Rules::new(given.options.clone())?, given })
    }
}
