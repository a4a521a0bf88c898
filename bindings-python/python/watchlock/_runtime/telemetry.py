"""What a client needs of `watchlock.opentelemetry`, which it never imports."""

from typing import Any, Protocol

from .._base.steps import Steps
from .._native import Spec
from .._records import Event


class HoldSpan(Protocol):
    def end(self, aim: str, error: BaseException | None = None) -> None:
        """Only the first end counts. `aim` is the outcome if the last call has no `error`."""


class Traced(Protocol):
    """A hold, which has not begun."""

    _spec: Spec
    _span: HoldSpan | None


class Telemetry(Protocol):
    def follow_wait(self, hold: Traced, steps: Steps[Any]) -> Steps[Any]:
        """Makes the call that acquires `hold`, and gives that its span."""

    def on_event(self, event: Event) -> None:
        """Is called on the dispatcher, and must not block."""
