"""A lock that lasts until a request's dependencies have ended, since one of them commits."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack
from typing import Any

from fastapi import HTTPException

from .. import aio
from .._errors import Busy, Closed, InvalidArgument, LockLost, Unavailable
from .._runtime.aio_loss import Canceller
from .endpoints import function_stack, has_request_dependencies, kind_of, request_stack


async def hold_for_request(lock: object, scope: Mapping[str, Any]) -> aio.Hold:
    if not isinstance(lock, aio.Lock):
        raise InvalidArgument(f"lock ({type(lock)}) must be a lock of watchlock.aio")
    kind, holding = kind_of(scope["endpoint"]), AsyncExitStack()
    try:
        hold = await holding.enter_async_context(_holding(lock))
    except (Busy, Closed, Unavailable) as error:
        status = 409 if isinstance(error, Busy) else 503
        raise HTTPException(status, headers={"Retry-After": "1"}) from error

    async def after_function(*error: Any) -> None:
        # A generator runs only as its response is sent.
        if not has_request_dependencies(scope) and kind in ("async", "blocking"):
            await holding.__aexit__(*error)
        else:
            _close_last(request_stack(scope), holding)

    _close_last(function_stack(scope), after_function)
    # A thread cannot be cancelled. It would run on while its dependencies were closed.
    if kind == "async":
        function_stack(scope).enter_context(_cancelled_by_loss(hold))
    return hold


def _close_last(stack: AsyncExitStack, closing: Any) -> None:
    others = stack.pop_all()
    stack.push_async_exit(closing)
    stack.push_async_exit(others)


@contextlib.asynccontextmanager
async def _holding(lock: aio.Lock) -> AsyncIterator[aio.Hold]:
    """A scope that a loss neither cancels nor fails. The client logs it."""
    has_returned = False
    try:
        async with lock as hold:
            hold._canceller.stop()
            yield hold
            has_returned = True
    except LockLost:
        if not has_returned:
            raise


@contextlib.contextmanager
def _cancelled_by_loss(hold: aio.Hold) -> Iterator[None]:
    canceller = _EndpointCanceller(hold._state, hold._task)
    try:
        yield
    except asyncio.CancelledError:
        if loss := canceller.stop():
            raise loss from None
        raise
    finally:
        canceller.stop()


class _EndpointCanceller(Canceller):
    """Spares a request whose endpoint has returned, and whose later dependencies are committing."""

    __slots__ = ()

    def _cancel(self, loss: LockLost) -> None:
        awaited: Any = self._task and self._task.get_coro()
        while awaited is not None:
            if getattr(awaited, "cr_code", None) is AsyncExitStack.__aexit__.__code__:
                return
            awaited = getattr(awaited, "cr_await", None)
        super()._cancel(loss)
