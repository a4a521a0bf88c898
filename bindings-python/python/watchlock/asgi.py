"""The `Idempotency-Key` header for Starlette and any other ASGI application on asyncio."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from . import aio
from ._http.exchange import App, Exchange, Receive, Scope, Send, serve
from ._http.policy import Policy, ScopeId, awaited, off_the_loop
from ._values.options import IdempotencyOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["IdempotencyMiddleware", "IdempotencyOptions"]


class IdempotencyMiddleware:
    """Runs a request once for each `Idempotency-Key`, and replays its response to retries.

    The callbacks are given the ASGI scope. `scope` gives the authenticated user's id, or `None`.
    `recover` finds the request's body in `scope["watchlock.body"]`, and gives a response as an ASGI
    application. Both may be async. The handler finds its hold in `scope["watchlock.hold"]`, and is
    not cancelled when its client disconnects.
    """

    def __init__(
        self,
        app: App,
        *,
        client: aio.Client,
        scope: Callable[[Scope], ScopeId | Awaitable[ScopeId]],
        **options: Unpack[IdempotencyOptions],
    ) -> None:
        self.app = app
        self._policy: Policy[Scope] = Policy(
            client, True, scope, options, off_the_loop(asyncio.to_thread)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await serve(self._policy, self.app, self._keyed, scope, receive, send)

    def _keyed(self, exchange: Exchange) -> App:
        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            scope["watchlock.body"] = exchange.body
            run = await exchange.begin(await awaited(self._policy.scope(scope)), scope, scope)
            await (self.app if run.recovered is None else run.recovered)(scope, receive, send)

        return app
