"""For FastAPI: routes that follow the `Idempotency-Key` header, and locks as dependencies."""

import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import Depends, HTTPException, Request
from fastapi.routing import APIRoute

from . import aio
from ._errors import Busy, Closed, InvalidArgument, Unavailable
from ._http.exchange import Exchange, Receive, Scope, Send, serve
from ._http.policy import Fingerprint, Policy
from ._values.options import IdempotencyOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["IdempotencyOptions", "idempotent", "locked"]

_LAST_DEPENDENCY = "_watchlock_idempotency"


def idempotent(
    client: aio.Client,
    *,
    scope: Callable[..., str | Awaitable[str | None] | None],
    fingerprint: Fingerprint[Request] | None = None,
    **options: "Unpack[IdempotencyOptions]",
) -> type[APIRoute]:
    """A `route_class` whose routes run once for each `Idempotency-Key`, and replay their response.

    The key is taken after all of a route's dependencies, so a replay has passed them too. `scope`
    is a dependency that gives the authenticated user's id, or `None` for a 401. `fingerprint` is
    given the request and its body, and gives what is compared in place of the query and the body.
    The handler finds its hold in `request.scope["watchlock.hold"]`, and is not cancelled when its
    client disconnects.
    """
    policy = Policy(client, True, scope, fingerprint, options)

    async def begin(request: Request, owner: Annotated[object, Depends(scope)]) -> None:
        if exchange := request.scope.pop(Exchange.name_for(policy), None):
            await exchange.begin(owner, request, request.scope)

    class IdempotentRoute(APIRoute):
        def __init__(self, path: str, endpoint: Callable[..., Any], **settings: Any) -> None:
            super().__init__(path, _with_last_dependency(endpoint, begin), **settings)

        async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
            await serve(policy, super().handle, scope, receive, send)

    return IdempotentRoute


def locked(lock: aio.Lock | Callable[..., aio.Lock | Awaitable[aio.Lock]]) -> Any:
    """A dependency that holds a lock while the handler runs, and gives its `Hold`.

    `lock` is a lock of `watchlock.aio`, or a dependency that gives one. The wait is on the event
    loop, so it takes no thread from `def` handlers. A lock that stays busy is a 409, and a client
    that is closed or cannot reach Redis a 503, each with `Retry-After`. A loss is handled as in
    `async with`.
    """

    async def given() -> object:
        return lock

    # A blocking lock is callable too, and would be taken for a dependency.
    source = given if hasattr(lock, "acquire") else lock

    async def hold(lock: Annotated[object, Depends(source)]) -> AsyncIterator[aio.Hold]:
        if not isinstance(lock, aio.Lock):
            raise InvalidArgument(f"lock ({type(lock)}) must be a lock of watchlock.aio")
        is_inside = False
        try:
            async with lock as held:
                is_inside = True
                yield held
        except (Busy, Closed, Unavailable) as error:
            # From the handler, such an error may come after its effect.
            if is_inside:
                raise
            status = 409 if isinstance(error, Busy) else 503
            raise HTTPException(status, headers={"Retry-After": "1"}) from error

    return Depends(hold, scope="function")


def _with_last_dependency(
    endpoint: Callable[..., Any], dependency: Callable[..., Any]
) -> Callable[..., Any]:
    """FastAPI solves a route's own `dependencies` first, and then its parameters in order."""
    signature = inspect.signature(endpoint)
    if _LAST_DEPENDENCY in signature.parameters:
        # Including a router may make its routes again.
        return endpoint

    def call(**values: Any) -> Any:
        del values[_LAST_DEPENDENCY]
        return endpoint(**values)

    async def acall(**values: Any) -> Any:
        return await call(**values)

    wrapper: Any = acall if inspect.iscoroutinefunction(endpoint) else call
    functools.update_wrapper(wrapper, endpoint)
    kind = inspect.Parameter.KEYWORD_ONLY
    last = inspect.Parameter(_LAST_DEPENDENCY, kind, default=Depends(dependency))
    wrapper.__signature__ = signature.replace(parameters=[*signature.parameters.values(), last])
    return wrapper  # type: ignore[no-any-return]
