"""For FastAPI: routes that follow the `Idempotency-Key` header, and locks as dependencies."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import Depends
from fastapi.requests import HTTPConnection
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool

from . import aio
from ._fastapi.lock import hold_for_request
from ._fastapi.route import route_class
from ._http.policy import Policy, ScopeId, off_the_loop
from ._values.options import IdempotencyOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["IdempotencyOptions", "idempotent", "locked"]


def idempotent(
    client: aio.Client,
    *,
    scope: Callable[..., ScopeId | Awaitable[ScopeId]],
    **options: "Unpack[IdempotencyOptions]",
) -> type[APIRoute]:
    """A `route_class` whose routes run once for each `Idempotency-Key`, and replay their response.

    The key is taken when the endpoint is about to be called, so a replay has passed validation and
    every dependency too. The response is stored once the dependencies with `yield` have ended.

    `scope` is a dependency that gives the authenticated user's id, or `None`. The other callbacks
    are given the `Request`, and `recover` gives what the endpoint would return. The endpoint finds
    its hold in `request.scope["watchlock.hold"]`, and is not cancelled when its client disconnects.
    """
    return route_class(Policy(client, True, scope, options, off_the_loop(run_in_threadpool)))


def locked(lock: aio.Lock | Callable[..., aio.Lock | Awaitable[aio.Lock]]) -> Any:
    """A dependency that gives the `Hold` of a lock, which lasts until the request has committed.

    `lock` is a lock of `watchlock.aio`, or a dependency that gives one. It is released after the
    endpoint and every dependency with `yield`, in whatever order they are listed. The wait is on
    the event loop, so it takes no thread from `def` endpoints. A lock that stays busy is a 409, and
    a client that is closed or cannot reach Redis a 503, each with `Retry-After`.

    A loss is logged, and cancels an `async def` endpoint that is still running. One that returns
    keeps its response.
    """

    async def given() -> object:
        return lock

    # A blocking lock is callable too, and would be taken for a dependency.
    source = given if hasattr(lock, "acquire") else lock

    async def hold(request: HTTPConnection, lock: Annotated[object, Depends(source)]) -> aio.Hold:
        return await hold_for_request(lock, request.scope)

    return Depends(hold, scope="function")
