//! Keeps a copy of a response while it goes to the client, and stores that before the client has it all.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::Error;
use axum::body::{Body, Bytes, HttpBody};
use axum::http::{Response, StatusCode, header};
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::sync::mpsc;
use tracing::Instrument;
use watchlock_core::Ending;
use watchlock_core::idempotency::{MAX_BODY_BYTES, failure_record};

use super::options::Policy;
use crate::hold::Guard;

pub struct Recording {
    policy: Arc<Policy>,
    guard: Guard,
    status: u16,
    headers: Vec<(String, String)>,
    choice: Option<bool>,
}

impl Recording {
    pub fn new(policy: Arc<Policy>, guard: Guard) -> Self {
        Self { policy, guard, status: 0, headers: Vec::new(), choice: None }
    }

    pub async fn record(mut self, response: Response<Body>) -> Response<Body> {
        let (head, body) = response.into_parts();
        let latin_1 = |value: &[u8]| value.iter().copied().map(char::from).collect();
        self.status = head.status.as_u16();
        self.headers =
            head.headers.iter().map(|(name, value)| (name.to_string(), latin_1(value.as_ref()))).collect();
        self.choice = self.policy.given.store.as_ref().and_then(|store| store(&head));

        let declared = head.headers.get(header::CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
        let exact = body.size_hint().exact();
        let has_no_body = matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let length = if has_no_body { Some(0) } else { declared.or(exact) };
        if length == Some(0) {
            self.finish(Vec::new()).await;
            return Response::from_parts(head, body);
        }
        let (sender, parts) = mpsc::unbounded_channel();
        let reading = self.guard.0.clone().enter(self.read(body, length, sender));
        if exact.is_some() {
            // A head that is sent ahead of a small body makes that wait 40 ms for TCP's delayed acknowledgement.
            reading.await;
        } else {
            tokio::spawn(reading.in_current_span());
        }
        Response::from_parts(head, Body::new(Relay { parts, rest: None, left: exact }))
    }

    /// Reads as much as can be stored, whether or not the client stays.
    async fn read(self, mut source: Body, length: Option<u64>, client: mpsc::UnboundedSender<Part>) {
        let mut body = Vec::new();
        let last = loop {
            match source.frame().await {
                Some(Ok(frame)) => {
                    let data = frame.data_ref().map_or(&[][..], Bytes::as_ref);
                    body.extend_from_slice(&data[..data.len().min(MAX_BODY_BYTES + 1)]);
                    if body.len() > MAX_BODY_BYTES || length.is_some_and(|it| body.len() as u64 >= it) {
                        break Some(frame);
                    }
                    _ = client.send(Part::Frame(Ok(frame)));
                }
                Some(Err(error)) => {
                    self.fail().await;
                    return drop(client.send(Part::Frame(Err(error))));
                }
                None => {
                    source = Body::empty();
                    break None;
                }
            }
        };
        self.finish(body).await;
        for part in last.map(|frame| Part::Frame(Ok(frame))).into_iter().chain([Part::Rest(source)]) {
            _ = client.send(part);
        }
    }

    pub async fn fail(self) {
        self.end(Some(failure_record())).await;
    }

    async fn finish(mut self, body: Vec<u8>) {
        let (headers, body) =
            (std::mem::take(&mut self.headers), (body.len() <= MAX_BODY_BYTES).then_some(body));
        let record = self.policy.rules.record(self.status, headers, body, self.choice, true);
        self.end(record).await;
    }

    async fn end(self, record: Option<String>) {
        if let Err(error) = self.guard.end(record.map_or(Ending::Retryable, Ending::Returned)).await {
            tracing::warn!("a response was sent, but perhaps not stored: {error}");
        }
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
