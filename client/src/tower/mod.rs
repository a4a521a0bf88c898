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
//! let app: Router = Router::new().route("/payments", post(async || "paid")).layer(idempotency.layer()?);
//! # Ok(())
//! # }
//! ```

mod exchange;
mod options;
mod recording;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::BoxError;
use axum::body::{Body, Bytes, HttpBody};
use axum::http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

pub use self::options::Idempotency;
use self::options::Policy;
use crate::Error;

impl Idempotency {
    /// Checks the options, and fails with `InvalidArgument`.
    pub fn layer(self) -> Result<IdempotencyLayer, Error> {
        Policy::new(self).map(Arc::new).map(IdempotencyLayer)
    }
}

/// Runs a request once for each `Idempotency-Key`, and replays its response to retries.
///
/// The handler finds its [`Hold`](crate::Hold) in the request's extensions. It runs in a task of its own, so it goes on when
/// its client disconnects or the response's future is dropped.
#[derive(Clone, Debug)]
pub struct IdempotencyLayer(Arc<Policy>);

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
        let handler = move |request| async move { Ok(inner.call(request).await?.map(Body::new)) };
        Box::pin(exchange::serve(self.policy.clone(), request.map(Body::new), handler))
    }
}
