//! One request, from its key to the handler or to the response that stands in for it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::OriginalUri;
use axum::http::{HeaderValue, Request, Response, StatusCode, header, request};
use futures_util::FutureExt;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tracing::Instrument;
use watchlock_core::OnceOptions;
use watchlock_core::idempotency::{self as rules, Response as Answer};

use super::options::Policy;
use super::recording::Recording;
use crate::hold::Guard;
use crate::once::Begun;

pub async fn serve<E, F>(
    policy: Arc<Policy>,
    request: Request<Body>,
    handler: impl FnOnce(Request<Body>) -> F + Send + 'static,
) -> Result<Response<Body>, E>
where
    E: Send + 'static,
    F: Future<Output = Result<Response<Body>, E>> + Send,
{
    let values: Vec<_> = request.headers().get_all(policy.rules.header()).iter().map(AsRef::as_ref).collect();
    let value = (!values.is_empty()).then(|| values.join(b", ".as_slice()));
    let length = request.headers().get(header::CONTENT_LENGTH).map(HeaderValue::as_bytes);
    let begun = match policy.rules.admit(request.method().as_str(), value.as_deref(), length) {
        Ok(None) => return handler(request).await,
        Ok(Some(key)) => begin(&policy, &key, request).await,
        Err(answer) => Err(answer),
    };
    let (guard, request) = match begun {
        Ok(begun) => begun,
        Err(answer) => return Ok(response_of(answer)),
    };

    // In a task of its own, because the server drops this future when the client disconnects.
    let hold = guard.0.clone();
    let run = async move {
        let recording = Recording::new(policy, guard);
        match AssertUnwindSafe(async move { handler(request).await }).catch_unwind().await {
            Ok(Ok(response)) => Some(Ok(recording.record(response).await)),
            failed => {
                recording.fail().await;
                failed.ok()
            }
        }
    };
    let ran = tokio::spawn(hold.enter(run).in_current_span()).await;
    ran.ok().flatten().unwrap_or_else(|| Ok(response_of(Answer::failure())))
}

/// Gives the hold and the request for the handler, or else the response to send.
async fn begin(
    Policy { rules, given }: &Policy,
    key: &str,
    request: Request<Body>,
) -> Result<(Guard, Request<Body>), Answer> {
    let (mut head, body) = request.into_parts();
    let scope = (given.scope)(&head).unwrap_or_default();
    let body = Limited::new(body, rules.body_limit()).collect().await;
    let body =
        body.map_err(
            |error| if error.is::<LengthLimitError>() { rules.too_large() } else { Answer::incomplete() },
        )?;
    let body = body.to_bytes();

    let custom = given.fingerprint.as_ref().filter(|_| !scope.is_empty()).map(|custom| custom(&head, &body));
    let identity = rules.identify(key, &scope, &captured(&head, &body, custom.as_deref()))?;
    let options = OnceOptions {
        fingerprint: Some(identity.fingerprint.into()),
        former_fingerprint: Some(identity.former_fingerprint.into()),
        ..given.once.clone()
    };
    match crate::once::begin(&given.client.host, &identity.key, &options).await {
        Ok(Begun::Replayed(record)) => Err(Answer::replay(&record)),
        Ok(Begun::Running(guard)) => {
            head.extensions.insert(guard.0.clone());
            Ok((guard, Request::from_parts(head, body.into())))
        }
        Err(error) => {
            let answer = Answer::for_error(error.code());
            if answer.as_ref().is_none_or(|answer| answer.status == 503) {
                tracing::warn!("idempotency key {key:?}: {error}");
            }
            // A layer has no error of its own to give, so a mistake in the application is a plain 500.
            Err(answer.unwrap_or(Answer { status: 500, headers: Vec::new(), body: Vec::new() }))
        }
    }
}

fn captured<'a>(head: &'a request::Parts, body: &'a [u8], custom: Option<&'a [u8]>) -> rules::Request<'a> {
    // A nested router cuts its prefix from the URI, and two prefixes are two endpoints.
    let uri = head.extensions.get::<OriginalUri>().map_or(&head.uri, |original| &original.0);
    let value = |name| head.headers.get(name).map_or(&[][..], HeaderValue::as_bytes);
    rules::Request {
        method: head.method.as_str(),
        target: uri.path_and_query().map_or("", |target| target.as_str()).as_bytes(),
        content_type: value(header::CONTENT_TYPE),
        content_encoding: value(header::CONTENT_ENCODING),
        body,
        former_body: None,
        custom,
    }
}

fn response_of(answer: Answer) -> Response<Body> {
    let mut response = Response::new(Body::from(answer.body));
    *response.status_mut() = StatusCode::from_u16(answer.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    for (name, value) in answer.headers {
        let value: Vec<_> = value.chars().map(|character| character as u8).collect();
        if let (Ok(name), Ok(value)) = (header::HeaderName::try_from(name), HeaderValue::try_from(value)) {
            response.headers_mut().append(name, value);
        }
    }
    response
}
