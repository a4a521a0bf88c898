//! The `tracing` spans of waits and holds. Where they are not enabled, none of this is done.

use tracing::field::Empty;
use tracing::{Span, debug_span};
use watchlock_core::{Aim, Error, LockSpec, LossReason, Outcome, SpanEnd};
use watchlock_runtime::Mutex;

macro_rules! span_of {
    ($name:literal, $spec:expr) => {
        debug_span!(
            target: "watchlock",
            $name,
            watchlock.name = $spec.name(),
            watchlock.kind = $spec.kind_name(),
            watchlock.label = $spec.label(),
            watchlock.token = Empty,
            watchlock.attempt = Empty,
            watchlock.outcome = Empty,
            watchlock.reason = Empty,
            otel.status_code = Empty,
        )
    };
}

/// The span of a wait. If it is dropped before its end, the wait was cancelled.
pub(crate) struct WaitSpan(Option<Span>, &'static str);

impl WaitSpan {
    pub fn begin(spec: &LockSpec) -> Option<Self> {
        let span = span_of!("watchlock.wait", spec);
        (!span.is_disabled()).then(|| Self(Some(span), spec.kind_name()))
    }

    /// Gives the span of the hold that begins now, if one does.
    pub fn end(mut self, spec: &LockSpec, result: Result<&Outcome, &Error>) -> Option<HoldSpan> {
        let wait = self.0.take()?;
        let Ok(Outcome::Held(held)) = result else {
            record_end(&wait, Aim::Replayed.span_end(self.1, result.err().map(Error::code)));
            return None;
        };
        let hold = span_of!("watchlock.hold", spec);
        for span in [&wait, &hold] {
            // OpenTelemetry has no unsigned integers, and would be given text.
            span.record("watchlock.token", held.tokens[0] as i64);
            if spec.kind_name() == "once" {
                span.record("watchlock.attempt", i64::from(held.attempt));
            }
        }
        record_end(&wait, Aim::Acquired.span_end(self.1, None));
        Some(HoldSpan(Box::new(Mutex::new(Some(hold))), self.1))
    }
}

impl Drop for WaitSpan {
    fn drop(&mut self) {
        self.0
            .as_ref()
            .inspect(|span| record_end(span, Aim::Acquired.span_end(self.1, Some(Aim::CANCELLED))));
    }
}

/// The span of a hold. It ends with the release, although clones of the hold may live on.
pub(crate) struct HoldSpan(Box<Mutex<Option<Span>>>, &'static str);

impl HoldSpan {
    /// Only the first end counts.
    pub fn end(&self, aim: Aim, error: Option<&Error>) {
        let Some(end) = aim.span_end(self.1, error.map(Error::code)) else { return };
        let Some(span) = self.0.lock().take() else { return };
        span.record("watchlock.reason", error.and_then(Error::loss_reason).map(LossReason::as_str));
        record_end(&span, Some(end));
    }
}

fn record_end(span: &Span, end: Option<SpanEnd>) {
    if let Some(SpanEnd { outcome, is_error }) = end {
        span.record("watchlock.outcome", outcome).record("otel.status_code", is_error.then_some("error"));
    }
}
