"""The `Idempotency-Key` header for Starlette and any other ASGI application on asyncio."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from . import aio
from ._http.exchange import App, Exchange, Receive, Scope, Send, serve
from ._http.policy import Fingerprint, Policy
from ._values.options import IdempotencyOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["IdempotencyMiddleware", "IdempotencyOptions"]


class IdempotencyMiddleware:
    """Runs a request once for each `Idempotency-Key`, and replays its response to retries.

    `scope` is given the ASGI scope, and gives the authenticated user's id, or `None` for a 401; it
    may be async. `fingerprint` is given the ASGI scope and the body, and gives what is compared in
    place of the query and the body. The handler finds its hold in `scope["watchlock.hold"]`, and
    is not cancelled when its client disconnects.
    """

    def __init__(
        self,
        app: App,
        *,
        client: aio.Client,
        scope: Callable[[Scope], str | Awaitable[str | None] | None],
        fingerprint: Fingerprint[Scope] | None = None,
        **options: Unpack[IdempotencyOptions],
    ) -> None:
        self.app = app
        self._policy = Policy(client, True, scope, fingerprint, options)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await serve(self._policy, self._begin_and_call, scope, receive, send)

    async def _begin_and_call(self, scope: Scope, receive: Receive, send: Send) -> None:
        if exchange := scope.pop(Exchange.name_for(self._policy), None):
            await exchange.begin(await self._policy.ascope_of(scope), scope, scope)
        await self.app(scope, receive, send)
