//! One request, from its key to the handler or to the response that stands in for it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::OriginalUri;
use axum::http::{HeaderValue, Request, Response, header, request};
use futures_util::FutureExt;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tracing::Instrument;
use watchlock_core::Ending;
use watchlock_core::idempotency::{self as rules, Claim, Response as Answer, latin_1};

use super::answer::{answer_of, response_of};
use super::options::{Policy, Recover};
use super::recording::{self, Run};
use crate::hold::Guard;
use crate::once::Begun;
use crate::{Hold, Recovered};

/// A covered request, with its body.
pub struct Covered {
    pub key: String,
    pub head: request::Parts,
    pub body: Bytes,
}

pub enum Admitted {
    Covered(Covered),
    PassesThrough(Request<Body>),
    Refused(Response<Body>),
}

pub async fn admit(Policy { rules, .. }: &Policy, request: Request<Body>) -> Admitted {
    let values = request.headers().get_all(rules.header()).iter().map(|value| latin_1(value.as_bytes()));
    let value = values.reduce(|all, value| format!("{all}, {value}"));
    let length = request.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok());
    let key = match rules.admit(request.method().as_str(), value.as_deref(), length) {
        Ok(Some(key)) => key,
        Ok(None) => return Admitted::PassesThrough(request),
        Err(answer) => return Admitted::Refused(response_of(answer)),
    };
    let (head, body) = request.into_parts();
    match Limited::new(body, rules.body_limit()).collect().await {
        Ok(body) => Admitted::Covered(Covered { key, head, body: body.to_bytes() }),
        Err(error) if error.is::<LengthLimitError>() => Admitted::Refused(response_of(rules.too_large())),
        Err(_) => Admitted::Refused(response_of(Answer::incomplete())),
    }
}

/// Takes the key and runs the handler. That is a task of its own, because the server drops this future when the
/// client disconnects.
pub async fn serve<E, F>(
    policy: Arc<Policy>,
    request: Covered,
    handler: impl FnOnce(Covered, Hold) -> F + Send + 'static,
) -> Result<Response<Body>, E>
where
    E: Send + 'static,
    F: Future<Output = Result<Response<Body>, E>> + Send,
{
    let task = async move {
        let (guard, claim) = match begin(&policy, &request).await {
            Ok(begun) => begun,
            Err(answer) => return Ok(response_of(answer)),
        };
        let hold = guard.0.clone();
        let run = Run::new(policy, guard, claim);
        let handling = hold.clone().enter(async move { handler(request, hold).await });
        match AssertUnwindSafe(handling).catch_unwind().await {
            Ok(Ok(response)) => Ok(run.record(response).await),
            Ok(Err(error)) => {
                run.fail(std::any::type_name::<E>()).await;
                Err(error)
            }
            Err(_) => {
                run.fail("a panic").await;
                Ok(response_of(Answer::failure()))
            }
        }
    };
    tokio::spawn(task.in_current_span()).await.unwrap_or_else(|_| Ok(response_of(Answer::failure())))
}

/// Gives the hold for the handler, or else the response to send.
async fn begin(policy: &Policy, request: &Covered) -> Result<(Guard, Claim), Answer> {
    let (given, mut claim) = (&policy.given, identify(policy, request)?);
    loop {
        match crate::once::begin(&given.client.handle, &claim.key(), &claim.options(&given.once)).await {
            Ok(Begun::Replayed(record)) => claim.replayed(&record)?,
            Ok(Begun::Running(guard)) => {
                let Some(recover) = given.recover.as_deref().filter(|_| claim.is_recovery(guard.0.attempt()))
                else {
                    return Ok((guard, claim));
                };
                match look_up(recover, &guard, request).await {
                    // Once the hold is lost, another caller may be running the handler.
                    Recovered::NotDone if guard.0.check().is_ok() => return Ok((guard, claim)),
                    Recovered::Done(found) => {
                        let (ending, answer) = policy.rules.recovered(claim, found);
                        recording::end(guard, ending).await;
                        return Err(answer);
                    }
                    _ => {
                        _ = guard.end(Ending::Unused).await;
                        claim.not_recovered();
                    }
                }
            }
            Err(error) => {
                let goes_on = claim.failed(error.code(), &request.body);
                if goes_on.as_ref().map_or_else(|answer| answer.status == 503, |goes_on| !goes_on) {
                    tracing::warn!("idempotency key {:?}: {error}", request.key);
                }
                if !goes_on? {
                    // A layer has no error of its own to give, so a mistake in the application is a plain 500.
                    return Err(Answer { status: 500, headers: Vec::new(), body: Vec::new() });
                }
            }
        }
    }
}

async fn look_up(
    recover: &Recover,
    guard: &Guard,
    Covered { key, head, body }: &Covered,
) -> Recovered<Answer> {
    let finding = guard.run(async |hold| {
        Ok(match recover(hold, Request::from_parts(head.clone(), body.clone())).await? {
            Recovered::Done(response) => Recovered::Done(answer_of(response).await?),
            Recovered::NotDone => Recovered::NotDone,
            Recovered::Unknown => Recovered::Unknown,
        })
    });
    let found: Result<_, axum::BoxError> =
        AssertUnwindSafe(finding).catch_unwind().await.unwrap_or_else(|_| Err("it panicked".into()));
    found.unwrap_or_else(|error| {
        tracing::warn!("recover failed, so the outcome of idempotency key {key:?} is still unknown: {error}");
        Recovered::Unknown
    })
}

fn identify(
    Policy { rules, given }: &Policy,
    Covered { key, head, body }: &Covered,
) -> Result<Claim, Answer> {
    let scope = (given.scope)(head).unwrap_or_default();
    let custom = given.fingerprint.as_ref().filter(|_| !scope.is_empty()).map(|custom| custom(head, body));
    let label = given.label.as_ref().filter(|_| !scope.is_empty()).and_then(|label| label(head));
    // A nested router cuts its prefix from the URI, and two prefixes are two endpoints.
    let uri = head.extensions.get::<OriginalUri>().map_or(&head.uri, |original| &original.0);
    let value = |name| head.headers.get(name).map_or(&[][..], HeaderValue::as_bytes);
    let host = uri.authority().map_or_else(|| latin_1(value(header::HOST)), ToString::to_string);
    let request = rules::Request {
        method: head.method.as_str(),
        origin: &format!("{}://{host}", uri.scheme_str().unwrap_or("http")),
        target: uri.path_and_query().map_or("", |target| target.as_str()).as_bytes(),
        content_type: value(header::CONTENT_TYPE),
        content_encoding: value(header::CONTENT_ENCODING),
        body,
        custom: custom.as_deref(),
        label: label.as_deref(),
        recovers: given.recover.is_some(),
    };
    rules.identify(key, &scope, &request)
}
