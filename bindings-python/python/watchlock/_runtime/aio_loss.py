"""How a loss gets from the dispatcher's thread to asyncio code."""

import asyncio
import inspect
import sys
from functools import partial
from typing import Any, Literal

from .._errors import LockLost
from .._native import HoldState
from .._values.options import OnLost
from .loop import call_on
from .tasks import spawn
from .workers import Workers, log


class LossEvent:
    """The reading half of an `asyncio.Event`. It works on any loop, as a hold may outlive one."""

    def __init__(self, state: HoldState) -> None:
        self._state = state
        self._waiters: set[asyncio.Future[None]] = set()
        state.listen(partial(_wake_all, self._waiters))

    def is_set(self) -> bool:
        """Whether the lock has been lost, going by the clock."""
        return self._state.is_lost

    async def wait(self) -> Literal[True]:
        """Waits until the lock is lost. Safe to cancel and to call again."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.add(waiter)
        try:
            if not self.is_set():
                await waiter
            return True
        finally:
            self._waiters.discard(waiter)


def _wake_all(waiters: set[asyncio.Future[None]], _: LockLost) -> None:
    for waiter in waiters.copy():
        call_on(waiter.get_loop(), _wake, waiter)


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


class Canceller:
    """Cancels a scope's task on loss, and tells that from other cancellations as timeouts do."""

    __slots__ = ("_earlier_requests", "_loss", "_task")

    def __init__(self, state: HoldState, task: asyncio.Task[Any]) -> None:
        self._task: asyncio.Task[Any] | None = task
        self._loss: LockLost | None = None
        if sys.version_info >= (3, 11):
            self._earlier_requests = task.cancelling()
        state.listen(self._relay)

    def stop(self) -> LockLost | None:
        """Gives the loss, if that and nothing else has cancelled the task."""
        task, self._task = self._task, None
        if task is None or self._loss is None:
            return None
        if sys.version_info >= (3, 11) and task.uncancel() > self._earlier_requests:
            return None
        return self._loss

    def _relay(self, loss: LockLost) -> None:
        if task := self._task:
            call_on(task.get_loop(), self._cancel, loss)

    def _cancel(self, loss: LockLost) -> None:
        if self._task is not None and self._task.cancel(str(loss)):
            self._loss = loss


def relay_to_loop(on_lost: OnLost, workers: Workers) -> OnLost:
    """Has `on_lost` run in a task on the current loop or, once that is closed, on a thread."""
    loop = asyncio.get_running_loop()

    async def call(loss: LockLost) -> None:
        try:
            result = on_lost(loss)
            if inspect.isawaitable(result):
                await result
        except Exception:
            log.exception("the on_lost callback raised")

    def relay(loss: LockLost) -> None:
        if not call_on(loop, lambda: spawn(call(loss))):
            workers.submit(lambda: asyncio.run(call(loss)))

    return relay
