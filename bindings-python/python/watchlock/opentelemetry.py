"""Spans and metrics in OpenTelemetry. It needs the package `opentelemetry-api`.

client = watchlock.opentelemetry.instrument(watchlock.Client("redis://127.0.0.1:6379"))
"""

import collections
import contextlib
import os
import time
from collections.abc import Iterator
from typing import Any, TypeVar

from opentelemetry import context, metrics, trace

from ._base.client import BaseClient
from ._base.steps import Steps
from ._errors import InvalidArgument, LockLost, code_of
from ._native import VERSION, Spec, span_end
from ._records import Event
from ._runtime.telemetry import Traced
from ._runtime.workers import log

__all__ = ["instrument"]

ClientT = TypeVar("ClientT", bound=BaseClient[Any])

# The SDK's own buckets are meant for milliseconds.
_SECONDS = (0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 30, 60, 300, 1800)
_COUNTED_EVENTS = {
    "lost": "Holds that were lost",
    "renewal_failed": "Runs of failed renewals",
    "unstored": "Results of once that were not stored",
    "restored": "Times that what Redis had forgotten was put back",
    "reconnected": "Connections that were replaced",
}


def instrument(
    client: ClientT,
    *,
    tracer_provider: trace.TracerProvider | None = None,
    meter_provider: metrics.MeterProvider | None = None,
) -> ClientT:
    """Makes a client record metrics, and a span for each wait and hold under the caller's own span.

    It gives `client`, which may be blocking or asyncio, and covers the calls that begin from now
    on. The providers default to the global ones, which may be set later. Doing it again replaces
    them.
    """
    if not isinstance(client, BaseClient):
        # Only the type is shown, as a URL may hold a password.
        raise InvalidArgument(f"client ({type(client)}) must be a watchlock client")
    tracer = trace.get_tracer("watchlock", VERSION, tracer_provider)
    client._use_telemetry(
        _Recorder(tracer, metrics.get_meter("watchlock", VERSION, meter_provider))
    )
    return client


@contextlib.contextmanager
def _safely() -> Iterator[None]:
    """An error in the SDK or its plug-ins must not fail the call that it is told of."""
    try:
        yield
    except Exception:
        log.exception("OpenTelemetry failed")


class _Stage:
    """The spans and metrics of waits, or of holds."""

    def __init__(self, name: str, tracer: trace.Tracer, meter: metrics.Meter) -> None:
        self.name, self.tracer = f"watchlock.{name}", tracer
        self.duration = meter.create_histogram(
            f"{self.name}.duration",
            "s",
            f"How long each {name} lasted",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        self.active = meter.create_up_down_counter(
            f"{self.name}.active", description=f"The {name}s in progress"
        )
        # The series of holds that were collected unreleased, and still count as active.
        self.dropped: collections.deque[dict[str, str]] = collections.deque()


class _Span:
    """One wait or hold. Its name and label stay out of the metrics, as each would add a series."""

    _span: trace.Span | None = None

    def __init__(self, stage: _Stage, spec: Spec, granted: dict[str, int]) -> None:
        self._stage, self._series = stage, {"watchlock.kind": spec.kind}
        self._parent, self._pid = context.get_current(), os.getpid()
        label = {"watchlock.label": spec.label} if spec.label else {}
        attributes: dict[str, Any] = {
            **self._series,
            "watchlock.name": spec.name,
            **label,
            **granted,
        }
        with _safely():
            self._began = time.perf_counter()
            self._span = stage.tracer.start_span(stage.name, attributes=attributes)
            stage.active.add(1, self._series)
            with contextlib.suppress(IndexError):
                while True:
                    stage.active.add(-1, stage.dropped.popleft())

    def __del__(self) -> None:
        """The collector may run inside the SDK's own locks, so the next span does the counting."""
        if self._span is not None and self._pid == os.getpid():
            self._stage.dropped.append(self._series)

    def end(
        self,
        aim: str,
        error: BaseException | None = None,
        granted: dict[str, int] | None = None,
    ) -> None:
        if (end := span_end(aim, self._series["watchlock.kind"], code_of(error))) is None:
            return
        (outcome, is_error), span, self._span = end, self._span, None
        # A forked child has a copy of its parent's spans.
        if span is None or self._pid != os.getpid():
            return
        with _safely():
            if isinstance(error, LockLost) and outcome == "lost":
                span.set_attribute("watchlock.reason", error.reason)
            last = {"watchlock.outcome": outcome}
            self._stage.active.add(-1, self._series)
            seconds = time.perf_counter() - self._began
            self._stage.duration.record(seconds, {**self._series, **last}, self._parent)
            span.set_attributes({**last, **(granted or {})})
            if is_error:
                span.set_status(trace.StatusCode.ERROR)
            span.end()


class _Recorder:
    def __init__(self, tracer: trace.Tracer, meter: metrics.Meter) -> None:
        self._waits, self._holds = _Stage("wait", tracer, meter), _Stage("hold", tracer, meter)
        self._counters = {
            kind: meter.create_counter(f"watchlock.{kind}", description=description)
            for kind, description in _COUNTED_EVENTS.items()
        }

    def follow_wait(self, hold: Traced, steps: Steps[Any]) -> Steps[Any]:
        wait = _Span(self._waits, hold._spec, {})
        try:
            result = yield from steps
        except BaseException as error:
            wait.end("acquired", error)
            raise
        if isinstance(result, str):
            wait.end("replayed")
            return result
        tokens, attempt = result
        granted = {"watchlock.token": tokens[0]}
        if hold._spec.kind == "once":
            granted["watchlock.attempt"] = attempt
        wait.end("acquired", granted=granted)
        hold._span = _Span(self._holds, hold._spec, granted)
        return result

    def on_event(self, event: Event) -> None:
        if counter := self._counters.get(event.type):
            with _safely():
                counter.add(1, {"watchlock.reason": event.reason} if event.reason else {})
