//! Keeps a copy of a response while it goes to the client, and stores that before the client has it all.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::Error;
use axum::body::{Body, Bytes, HttpBody};
use axum::http::Response;
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::sync::mpsc;
use tracing::Instrument;
use watchlock_core::Ending;
use watchlock_core::idempotency::{Claim, Recording};

use super::answer::headers_of;
use super::options::Policy;
use crate::hold::Guard;

/// The one run of a handler.
pub struct Run {
    policy: Arc<Policy>,
    guard: Guard,
    recording: Recording,
}

impl Run {
    pub fn new(policy: Arc<Policy>, guard: Guard, claim: Claim) -> Self {
        Self { recording: policy.rules.record(claim), policy, guard }
    }

    pub async fn record(mut self, response: Response<Body>) -> Response<Body> {
        let (head, body) = response.into_parts();
        let choice = self.policy.given.store.as_ref().and_then(|store| store(&head));
        let exact = body.size_hint().exact();
        if self.recording.start(head.status.as_u16(), headers_of(&head.headers), choice) || exact == Some(0) {
            self.finish().await;
            return Response::from_parts(head, body);
        }
        let (sender, parts) = mpsc::unbounded_channel();
        let reading = self.guard.0.clone().enter(self.read(body, sender));
        if exact.is_some() {
            // A head that is sent ahead of a small body makes that wait 40 ms for TCP's delayed acknowledgement.
            reading.await;
        } else {
            tokio::spawn(reading.in_current_span());
        }
        Response::from_parts(head, Body::new(Relay { parts, rest: None, left: exact }))
    }

    /// Reads as much as can be stored, whether or not the client stays.
    async fn read(mut self, mut source: Body, client: mpsc::UnboundedSender<Part>) {
        let last = loop {
            match source.frame().await {
                Some(Ok(frame)) if frame.data_ref().is_some_and(|data| self.recording.add(data)) => {
                    break Some(frame);
                }
                Some(Ok(frame)) => _ = client.send(Part::Frame(Ok(frame))),
                Some(Err(error)) => {
                    self.fail("a broken response").await;
                    return drop(client.send(Part::Frame(Err(error))));
                }
                None => {
                    source = Body::empty();
                    break None;
                }
            }
        };
        self.finish().await;
        for part in last.map(|frame| Part::Frame(Ok(frame))).into_iter().chain([Part::Rest(source)]) {
            _ = client.send(part);
        }
    }

    pub async fn fail(mut self, error: &str) {
        self.recording.fail(error);
        self.finish().await;
    }

    async fn finish(mut self) {
        end(self.guard, self.recording.finish()).await;
    }
}

/// The response is sent whether or not it could be stored.
pub async fn end(guard: Guard, ending: Ending) {
    if let Err(error) = guard.end(ending).await {
        tracing::warn!("a response was sent, but perhaps not stored: {error}");
    }
}

enum Part {
    Frame(Result<Frame<Bytes>, Error>),
    /// What is left once the response has been stored.
    Rest(Body),
}

/// The body that the client reads.
struct Relay {
    parts: mpsc::UnboundedReceiver<Part>,
    rest: Option<Body>,
    /// The bytes still to come, where the handler's body knew its size.
    left: Option<u64>,
}

impl HttpBody for Relay {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let frame = loop {
            if let Some(rest) = &mut self.rest {
                break ready!(Pin::new(rest).poll_frame(context));
            }
            match ready!(self.parts.poll_recv(context)) {
                Some(Part::Frame(frame)) => break Some(frame),
                Some(Part::Rest(rest)) => self.rest = Some(rest),
                None => break Some(Err(Error::new("the response was broken off"))),
            }
        };
        let size = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()).map_or(0, Bytes::len);
        self.left = self.left.map(|left| left.saturating_sub(size as u64));
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> http_body::SizeHint {
        self.left.map(http_body::SizeHint::with_exact).unwrap_or_default()
    }
}
