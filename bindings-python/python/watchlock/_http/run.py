"""The one run of a handler, which holds its key and keeps a copy of its response."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator

from .._base.hold import BaseHold
from .._errors import WatchlockError
from .._native import Command, Recording
from .._runtime.tasks import spawn
from .._runtime.workers import log
from .._values.options import Store


class Run:
    """`start` and `add` give true when the run has to end before that part goes to the client.

    That is so for the last byte of a declared length, and for a body that is too large to store.
    """

    def __init__(self, hold: BaseHold, recording: Recording, store: Store | None) -> None:
        self.hold, self._recording, self._store = hold, recording, store
        self.is_over = False

    def start(self, status: int, headers: Iterable[tuple[str, str]]) -> bool:
        lowered = [(name.lower(), value) for name, value in headers]
        return self._recording.start(status, lowered, self._choice(status, dict(lowered)))

    def add(self, chunk: bytes) -> bool:
        return not self.is_over and self._recording.add(bytes(chunk))

    def end(self, *, has_failed: bool = False) -> None:
        """Stores the response or frees the key, unless that has been done."""
        if not self.is_over:
            with self._ending(has_failed) as command:
                self.hold._client._state().run(command)

    async def aend(self, *, has_failed: bool = False) -> None:
        if not self.is_over:
            with self._ending(has_failed) as command:
                await self.hold._client._state().port(asyncio.get_running_loop()).run(command)

    def cancel(self) -> None:
        """A run that has not ended counts as a crash."""
        self.is_over = True
        self.hold._state.release_in_background()
        self.hold._end_span("failed")

    @contextlib.contextmanager
    def handling(self) -> Iterator[None]:
        """Goes around a blocking handler: its error is stored, and an interruption is a crash."""
        try:
            yield
        except Exception:
            self.end(has_failed=True)
            raise
        except BaseException:
            self.cancel()
            raise

    def __del__(self) -> None:
        """Other middleware may drop a streamed response without reading or closing it."""
        self.cancel()

    @contextlib.contextmanager
    def _ending(self, has_failed: bool) -> Iterator[Command]:
        self.is_over, state = True, self.hold._state
        try:
            if has_failed:
                self._recording.fail("an exception")
            kind, record, why = self._recording.finish()
            if kind == "retryable":
                yield Command.retryable(state)
            elif kind == "provisional":
                yield Command.provisional(state, record, why)
            else:
                yield Command.returned(state, record)
            self.hold._end_span("retryable" if kind == "retryable" else "stored")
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


class Stream:
    """A body that the server pulls. If its client leaves, `close` reads on and stores it."""

    def __init__(self, run: Run, source: Iterable[bytes], close: Callable[[], object]) -> None:
        self._run, self._source, self._close = run, iter(source), close

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        try:
            chunk = next(self._source)
        except Exception as error:
            self._run.end(has_failed=not isinstance(error, StopIteration))
            raise
        except BaseException:
            self._run.cancel()
            raise
        if self._run.add(chunk):
            self._run.end()
        return chunk

    def close(self) -> None:
        try:
            while not self._run.is_over:
                next(self, None)
        finally:
            self._close()


async def astream(run: Run, source: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """As much as can be stored is read in a task of its own, which a disconnect does not cancel."""
    chunks = aiter(source)
    queue: asyncio.Queue[bytes | None] = asyncio.Queue()

    async def read() -> None:
        try:
            while not run.is_over:
                chunk = await anext(chunks, None)
                if chunk is None or run.add(chunk):
                    await run.aend()
                queue.put_nowait(chunk)
        except Exception:
            await run.aend(has_failed=True)
            raise
        finally:
            run.cancel()
            queue.put_nowait(None)

    reader = spawn(read())
    while (chunk := await queue.get()) is not None:
        yield chunk
    await asyncio.shield(reader)
    async for chunk in chunks:
        yield chunk
