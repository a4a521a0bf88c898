"""Calls from an event loop, which reads and writes Redis itself, so that no thread is woken."""

import contextlib
import threading
import types
from collections.abc import Callable, Iterator
from contextvars import Context
from typing import Any

from .._base.steps import Operation, Steps
from .._errors import Closed
from .._native import CallFuture, Command, LoopPort, NativeClient, Notice


def call_on(loop: Any, callback: Callable[..., object], *args: object) -> bool:
    """Schedules a callback from any thread, outside every scope. False if the loop is closed."""
    with contextlib.suppress(RuntimeError):
        Context().run(loop.call_soon_threadsafe, callback, *args)
        return True
    return False


class LoopCalls:
    """One client's calls on an asyncio loop or a `HubLoop`. It lives as long as its readers."""

    def __init__(self, native: NativeClient, loop: Any) -> None:
        self.loop = loop
        self._calls: dict[int | None, CallFuture] = {}
        self._is_flush_due = self._is_closed = False
        self._waker_descriptor: int | None = None
        self._socket_descriptors: list[int] = []
        try:
            self._port = LoopPort(native, watches_sockets=True)
            self._waker_descriptor = self._watch(self._port.waker.fileno(), None)
        except NotImplementedError:
            # Windows, or any other loop that cannot watch a descriptor.
            self._port = LoopPort(native, watches_sockets=False)
            arguments = (self._port.waker,)
            threading.Thread(None, self._relay, "watchlock-relay", arguments, daemon=True).start()

    def run(self, command: Command) -> Operation[Any]:
        """Begins a call, and gives the wait for it. Cancelling that does not tell the engine."""
        call = self._port.start(command)
        if call is not None:
            self._calls[call] = CallFuture(self.loop)
            if not self._is_flush_due and self._port.needs_flush:
                # The requests of one turn of the loop share a write.
                self.loop.call_soon(self._flush)
                self._is_flush_due = True
        return self._wait(call, self._calls.get(call))  # type: ignore[return-value]

    @types.coroutine
    def _wait(self, call: int | None, future: CallFuture | None) -> Steps[Any]:
        try:
            while future is not None:
                while (notice := future.notice) is None:
                    yield future
                if isinstance(notice, Closed):
                    raise notice
                # The hold begins here, since other tasks may have run for longer than its lease.
                if notice.accept():
                    return notice.result()
                self._calls[call] = future = CallFuture(self.loop)
        except BaseException:
            self._calls.pop(call, None)
            raise

    def close(self) -> None:
        self._is_closed = True
        self._unwatch_sockets()
        if self._waker_descriptor is not None:
            self.loop.remove_reader(self._waker_descriptor)
            self._waker_descriptor = None

    def _unwatch_sockets(self) -> None:
        while self._socket_descriptors:
            self.loop.remove_reader(self._socket_descriptors.pop())

    def _watch(self, descriptor: int, connection: int | None) -> int:
        # A reader keeps the context that it was added in, and must not keep a caller's.
        Context().run(self.loop.add_reader, descriptor, self._collect, connection)
        return descriptor

    def _relay(self, waker: Any) -> None:
        while not self._is_closed and not self.loop.is_closed():
            if waker.wait(1):
                call_on(self.loop, self._collect, None)

    def _collect(self, readable: int | None) -> None:
        try:
            ended = self._port.take(readable)
        except Closed as error:
            return self._fail_inherited_calls(error)
        self._resume(iter(ended))

    def _resume(self, ended: Iterator[tuple[int | None, Notice | Closed]]) -> None:
        """Runs the tasks whose calls have ended, and then sends their next requests together."""
        self._is_flush_due = True
        try:
            for call, notice in ended:
                if future := self._calls.pop(call, None):
                    future.finish(notice)
        except BaseException:
            # A task has raised `KeyboardInterrupt` or `SystemExit`, and the loop may run again.
            self.loop.call_soon(self._resume, ended)
            raise
        self._is_flush_due = False
        if self._port.needs_flush:
            self._flush()

    def _flush(self) -> None:
        self._is_flush_due = False
        if self._is_closed:
            return
        try:
            self._port.flush()
        except Closed as error:
            return self._fail_inherited_calls(error)
        if self._port.has_new_sockets:
            self._unwatch_sockets()
            self._socket_descriptors = [self._watch(*each) for each in self._port.rewatch()]

    def _fail_inherited_calls(self, error: Closed) -> None:
        """This is a forked child, and the calls are the parent's."""
        self.close()
        self._resume(iter([(call, error) for call in self._calls]))
