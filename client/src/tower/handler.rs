//! Takes the key between axum's extractors and the handler, where no layer can stand.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::handler::Handler;
use axum::response::{IntoResponse, Response};

use super::exchange::{self, Admitted, Covered};
use super::options::Policy;

/// What [`IdempotencyLayer::handler`](super::IdempotencyLayer::handler) gives.
#[derive(Clone, Debug)]
pub struct IdempotentHandler<F> {
    pub(super) policy: Arc<Policy>,
    pub(super) handler: F,
}

/// Gives an extractor's value, or else answers with its rejection.
macro_rules! extract {
    ($extracting:expr) => {
        match $extracting.await {
            Ok(value) => value,
            Err(rejection) => return rejection.into_response(),
        }
    };
}

/// Implements `Handler` for each number of arguments up to that given.
macro_rules! handlers {
    () => {
        handlers!(@each [] []);
    };
    ($last:ident $($first:ident)*) => {
        handlers!(@each [$($first)*] [$last M]);
        handlers!($($first)*);
    };
    (@each [$($first:ident)*] [$($last:ident $marker:ident)?]) => {
        #[allow(non_snake_case, unused_mut, unused_variables, reason = "the arguments vary, and have their types' names")]
        impl<F, Answering, S, $($first,)* $($last, $marker)?> Handler<($($marker,)? $($first,)* $($last,)?), S>
            for IdempotentHandler<F>
        where
            F: FnOnce($($first,)* $($last)?) -> Answering + Clone + Send + Sync + 'static,
            Answering: Future<Output: IntoResponse> + Send,
            S: Send + Sync + 'static,
            $($first: FromRequestParts<S> + Send + 'static,)*
            $($last: FromRequest<S, $marker> + Send + 'static,)?
        {
            type Future = Pin<Box<dyn Future<Output = Response> + Send>>;

            fn call(self, request: Request, state: S) -> Self::Future {
                let Self { policy, handler } = self;
                Box::pin(async move {
                    let (mut head, body) = request.into_parts();
                    $(let $first = extract!($first::from_request_parts(&mut head, &state));)*
                    let (request, covered) = match exchange::admit(&policy, Request::from_parts(head, body)).await {
                        Admitted::Refused(response) => return response,
                        Admitted::PassesThrough(request) => (request, None),
                        Admitted::Covered(it) => (Request::from_parts(it.head.clone(), it.body.clone().into()), Some(it)),
                    };
                    $(let $last = extract!($last::from_request(request, &state));)?
                    let handle = async move || handler($($first,)* $($last)?).await.into_response();
                    let Some(covered) = covered else { return handle().await };
                    let handle = async move |_: Covered, _| Ok::<_, Infallible>(handle().await);
                    let Ok(response) = exchange::serve(policy, covered, handle).await;
                    response
                })
            }
        }
    };
}

handlers!(T16 T15 T14 T13 T12 T11 T10 T9 T8 T7 T6 T5 T4 T3 T2 T1);
