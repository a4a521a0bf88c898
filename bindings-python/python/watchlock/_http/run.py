"""The one run of a handler, which holds its key and keeps a copy of its response."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from .._base.hold import BaseHold
from .._errors import WatchlockError
from .._native import Command, Recording
from .._runtime.workers import log
from .._values.options import Store
from .answer import Headers


class Run:
    """`start` and `add` give true when the run has to `end` before that part goes to the client.

    That is so for the last byte of a declared length, and for a body that is too large to store.
    """

    def __init__(self, hold: BaseHold, recording: Recording, store: Store | None) -> None:
        self.hold, self._recording, self._store = hold, recording, store
        self.is_recorded = self.is_over = False
        # What `recover` gave, which stands for what the handler would have returned.
        self.recovered: Any = None
        self._deferrals = 0

    @property
    def added_headers(self) -> Headers:
        """What `recover` gave is the response to an earlier request."""
        return [] if self.recovered is None else [("idempotent-replayed", "true")]

    def start(self, status: int, headers: Iterable[tuple[str, str]]) -> bool:
        """Starting again discards what came before."""
        if self.is_over:
            return True
        self.is_recorded = False
        lowered = [(name.lower(), value) for name, value in headers]
        if self.recovered is not None:
            # Only `NOT_DONE` says that the earlier request had no effect.
            return self._recording.start(status, [("idempotency-store", "true"), *lowered], True)
        return self._recording.start(status, lowered, self._choice(status, dict(lowered)))

    def free(self) -> None:
        """The request has reached no handler."""
        self._recording.start(404, [], False)
        self.end()

    def add(self, chunk: bytes) -> bool:
        return not self.is_recorded and self._recording.add(bytes(chunk))

    def note_raised(self, error: BaseException) -> None:
        """The outcome is unknown, whatever response the framework makes of the error."""
        self.note_unknown(type(error).__name__)

    def note_unknown(self, cause: str) -> None:
        self._recording.raised(cause)

    def defer(self) -> None:
        """Until `resume`, the response is not stored, as its unit of work has yet to commit."""
        self._deferrals += 1

    def resume(self) -> None:
        self._deferrals -= 1
        if self.is_recorded:
            self.end()

    async def aresume(self) -> None:
        self._deferrals -= 1
        if self.is_recorded:
            await self.aend()

    def end(self) -> None:
        """The response is all there. Stores it or frees the key, unless that is deferred."""
        if self._is_due():
            with self._ending() as command:
                self.hold._client._state().run(command)

    async def aend(self) -> None:
        if self._is_due():
            with self._ending() as command:
                await self.hold._client._state().port(asyncio.get_running_loop()).run(command)

    def fail(self, error: BaseException | None) -> None:
        """There is no whole response, or its unit of work has not committed."""
        self._note_failed(error)
        self.end()

    async def afail(self, error: BaseException | None) -> None:
        self._note_failed(error)
        await self.aend()

    def roll_back(self) -> None:
        """The response's unit of work is undone. Unless it frees the key, that is a failure."""
        if self.is_over:
            return
        kind, _, cause = self._recording.finish()
        if kind != "retryable":
            self._recording.fail(cause or "rolled back")
        self._deferrals = 0
        self.end()

    def cancel(self) -> None:
        """A run that has not ended counts as a crash."""
        self.is_recorded = self.is_over = True
        self.hold._state.release_in_background()
        self.hold._end_span("failed")

    @contextlib.contextmanager
    def handling(self) -> Iterator[None]:
        """Goes around a blocking handler: its error is stored, and an interruption is a crash."""
        try:
            yield
        except Exception as error:
            self.fail(error)
            raise
        except BaseException:
            self.cancel()
            raise

    def __del__(self) -> None:
        """Other middleware may drop a streamed response without reading or closing it."""
        self.cancel()

    def _is_due(self) -> bool:
        self.is_recorded = True
        return not self.is_over and self._deferrals <= 0

    def _note_failed(self, error: BaseException | None) -> None:
        if not self.is_over:
            self._deferrals = 0
            self._recording.fail("unfinished" if error is None else type(error).__name__)

    @contextlib.contextmanager
    def _ending(self) -> Iterator[Command]:
        self.is_over, state = True, self.hold._state
        try:
            kind, record, cause = self._recording.finish()
            if kind == "returned":
                command = Command.returned(state, record)
            elif kind == "provisional":
                command = Command.provisional(state, record, cause)
            else:
                command = Command.retryable(state)
            yield command
            self.hold._end_span(command.aim)
        except WatchlockError as error:
            self.hold._end_span("failed", error)
            log.warning("a response was sent, but perhaps not stored: %s", error)
        finally:
            self.cancel()

    def _choice(self, status: int, headers: dict[str, str]) -> bool | None:
        try:
            choice = self._store(status, headers) if self._store else None
            if not isinstance(choice, bool | None):
                raise TypeError(f"it gave {type(choice)}, not True, False or None")
        except Exception:
            log.exception("the store callback failed, so the response is stored")
            return True
        return choice
