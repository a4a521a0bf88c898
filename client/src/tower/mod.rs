//! The `Idempotency-Key` header, for axum and other tower services on Tokio.
//!
//! ```
//! use axum::{Router, routing::post};
//! use watchlock::tower::Idempotency;
//!
//! #[derive(Clone)]
//! struct User(String);
//!
//! # fn main() -> Result<(), watchlock::Error> {
//! let client = watchlock::Client::new("redis://127.0.0.1:6379")?;
//! // The layer that authenticates goes outside this one, and has left the `User`.
//! let idempotency = Idempotency::new(&client, |request| Some(request.extensions.get::<User>()?.0.clone()));
//! let app: Router = Router::new().route("/payments", post(idempotency.layer()?.handler(async || "paid")));
//! # Ok(())
//! # }
//! ```

mod answer;
mod exchange;
mod handler;
mod options;
mod recording;
mod settle;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::BoxError;
use axum::body::{Body, Bytes, HttpBody};
use axum::http::{Request, Response};
use futures_util::TryFutureExt;
use tower_layer::Layer;
use tower_service::Service;

use self::exchange::{Admitted, Covered};
pub use self::handler::IdempotentHandler;
pub use self::options::Idempotency;
use self::options::Policy;
pub use self::settle::{forget_request, resolve_request};
use crate::{Error, Hold};

impl Idempotency {
    /// Checks the options, and fails with `InvalidArgument`.
    pub fn layer(self) -> Result<IdempotencyLayer, Error> {
        Policy::new(self).map(Arc::new).map(IdempotencyLayer)
    }
}

/// Runs a request once for each `Idempotency-Key`, and replays its response to retries.
///
/// As a layer it takes all that comes back for the handler's response, and leaves the [`Hold`] in the request's
/// extensions. The handler runs in a task of its own, so it goes on when its client disconnects or the response's future
/// is dropped.
#[derive(Clone, Debug)]
pub struct IdempotencyLayer(Arc<Policy>);

impl IdempotencyLayer {
    /// Wraps one of axum's handlers, so that the key is taken after its extractors. What they refuse never touches the
    /// key, and a replay has passed them all. The handler's hold is [`Client::current_hold`](crate::Client::current_hold).
    pub fn handler<F>(&self, handler: F) -> IdempotentHandler<F> {
        IdempotentHandler { policy: self.0.clone(), handler }
    }
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = IdempotencyService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        IdempotencyService { policy: self.0.clone(), inner }
    }
}

/// The service that [`IdempotencyLayer`] makes.
#[derive(Clone, Debug)]
pub struct IdempotencyService<S> {
    policy: Arc<Policy>,
    inner: S,
}

impl<S, In, Out> Service<Request<In>> for IdempotencyService<S>
where
    S: Service<Request<Body>, Response = Response<Out>, Error: Send + 'static, Future: Send>,
    S: Clone + Send + 'static,
    In: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    Out: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Body>, S::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        // The service that was polled is the one that is ready, so it goes and its clone stays.
        let clone = self.inner.clone();
        let mut inner = std::mem::replace(&mut self.inner, clone);
        let (policy, request) = (self.policy.clone(), request.map(Body::new));
        let mut call = move |request| inner.call(request).map_ok(|response| response.map(Body::new));
        Box::pin(async move {
            match exchange::admit(&policy, request).await {
                Admitted::Refused(response) => Ok(response),
                Admitted::PassesThrough(request) => call(request).await,
                Admitted::Covered(covered) => {
                    let handler = move |Covered { mut head, body, .. }, hold: Hold| {
                        head.extensions.insert(hold);
                        call(Request::from_parts(head, body.into()))
                    };
                    exchange::serve(policy, covered, handler).await
                }
            }
        })
    }
}
