"""A body that is recorded as the server pulls it, and to its end if the client leaves."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator

from .._runtime.tasks import spawn
from .run import Run


class Stream:
    """If its client leaves, `close` reads on and stores it."""

    def __init__(self, run: Run, source: Iterable[bytes], close: Callable[[], object]) -> None:
        self._run, self._source, self._close = run, iter(source), close

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        with self._run.handling():
            chunk = next(self._source, None)
        if chunk is None or self._run.add(chunk):
            self._run.end()
        if chunk is None:
            raise StopIteration
        return chunk

    def close(self) -> None:
        try:
            while not self._run.is_recorded:
                next(self, None)
        finally:
            self._close()


class AsyncStream:
    """As much as can be stored is read in a task of its own, which a disconnect does not cancel."""

    def __init__(self, run: Run, source: AsyncIterable[bytes]) -> None:
        self._run, self._source = run, aiter(source)
        self._queue: asyncio.Queue[bytes | None] = asyncio.Queue()
        self.is_unread = True

    async def chunks(self, has_client: Callable[[], bool]) -> AsyncIterator[bytes]:
        self.is_unread = False
        reader = spawn(self.read())
        try:
            while (chunk := await self._queue.get()) is not None:
                yield chunk
        except asyncio.CancelledError:
            # The source may need the request's thread, which ends with the request.
            await asyncio.wait([reader])
            raise
        await asyncio.shield(reader)
        # Nothing is gained by going on for a client that has left, perhaps without end.
        if has_client():
            async for chunk in self._source:
                yield chunk

    async def read(self) -> None:
        run = self._run
        try:
            while not run.is_recorded:
                chunk = await anext(self._source, None)
                if chunk is None or run.add(chunk):
                    await run.aend()
                self._queue.put_nowait(chunk)
        except Exception as error:
            await run.afail(error)
            raise
        except BaseException:
            run.cancel()
            raise
        finally:
            self._queue.put_nowait(None)
