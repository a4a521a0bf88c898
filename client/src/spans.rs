//! The `tracing` spans of waits and holds. Where they are not enabled, none of this is done.

use tracing::field::Empty;
use tracing::{Span, debug_span};
use watchlock_core::{Error, LockSpec, LossReason, Outcome, reason_for_giving_up};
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
pub(crate) struct WaitSpan(Option<Span>);

impl WaitSpan {
    pub fn begin(spec: &LockSpec) -> Option<Self> {
        let span = span_of!("watchlock.wait", spec);
        (!span.is_disabled()).then(|| Self(Some(span)))
    }

    /// Gives the span of the hold that begins now, if one does.
    pub fn end(mut self, spec: &LockSpec, result: Result<&Outcome, &Error>) -> Option<HoldSpan> {
        let wait = self.0.take()?;
        let Ok(Outcome::Held(held)) = result else {
            let outcome =
                result.map_or_else(|error| reason_for_giving_up(Some(error)), |_| "replayed".into());
            record_end(&wait, &outcome, result.is_err_and(|error| error.code() != "BUSY"));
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
        record_end(&wait, "acquired", false);
        Some(HoldSpan(Box::new(Mutex::new(Some(hold)))))
    }
}

impl Drop for WaitSpan {
    fn drop(&mut self) {
        self.0.as_ref().inspect(|span| record_end(span, &reason_for_giving_up(None), false));
    }
}

/// The span of a hold. It ends with the release, although clones of the hold may live on.
pub(crate) struct HoldSpan(Box<Mutex<Option<Span>>>);

impl HoldSpan {
    /// Only the first end counts. A loss comes before any other outcome.
    pub fn end(&self, outcome: &str, error: Option<&Error>) {
        let Some(span) = self.0.lock().take() else { return };
        let loss = error.and_then(Error::loss_reason);
        span.record("watchlock.reason", loss.map(LossReason::as_str));
        let outcome = loss.map_or(if error.is_some() { "failed" } else { outcome }, |_| "lost");
        record_end(&span, outcome, ["lost", "failed"].contains(&outcome));
    }
}

fn record_end(span: &Span, outcome: &str, is_error: bool) {
    span.record("watchlock.outcome", outcome).record("otel.status_code", is_error.then_some("error"));
}
