"""The `Idempotency-Key` header for Django and Django REST framework."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from django.utils.decorators import async_only_middleware, sync_only_middleware

from . import _blocking, aio
from ._django.serving import aserve, policy_of, serve
from ._django.views import decorate_class, decorate_function
from ._http.policy import ScopeId
from ._values.options import IdempotencyOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["IdempotencyOptions", "idempotent", "idempotent_view"]

ViewT = TypeVar("ViewT", bound=Callable[..., Any])
GetResponse = Callable[[Any], Any]


def idempotent_view(
    client: _blocking.Client | aio.Client,
    *,
    scope: Callable[[Any], ScopeId | Awaitable[ScopeId]],
    **options: Unpack[IdempotencyOptions],
) -> Callable[[ViewT], ViewT]:
    """A decorator that runs a view once for each `Idempotency-Key`, and replays its response.

    It takes a function, a method or a class, plain or async, with either client. Put it below the
    decorators that check the caller, and below `api_view`. The key is taken after all middleware,
    a class's mixins, and REST framework's authentication, permissions and throttles. The response
    is stored once an open transaction has committed, and a disconnect does not cancel the view.

    The callbacks are given the view's request. `scope` gives the authenticated user's id, or
    `None`, and `recover` gives what the view would return; both may be async. The view finds its
    hold in `request.watchlock_hold`.
    """
    policy = policy_of(client, scope, options)

    def decorate(view: ViewT) -> ViewT:
        if isinstance(view, type):
            return cast(ViewT, decorate_class(policy, view))
        return cast(ViewT, decorate_function(policy, view))

    return decorate


def idempotent(
    client: _blocking.Client | aio.Client,
    *,
    scope: Callable[[Any], ScopeId | Awaitable[ScopeId]],
    **options: Unpack[IdempotencyOptions],
) -> Callable[[GetResponse], GetResponse]:
    """Middleware that treats all that comes below it as one view of `idempotent_view`.

    Name it in `MIDDLEWARE`, below `AuthenticationMiddleware`. A replay skips the checks that are
    made in a view, and their refusals are stored.
    """
    policy = policy_of(client, scope, options)

    def middleware(get_response: GetResponse) -> GetResponse:
        def call(request: Any) -> Any:
            return serve(policy, request, functools.partial(get_response, request), routes=True)

        async def acall(request: Any) -> Any:
            return await aserve(
                policy, request, functools.partial(get_response, request), routes=True
            )

        return acall if policy.is_async else call

    mark = async_only_middleware if policy.is_async else sync_only_middleware
    return mark(middleware)  # type: ignore[no-any-return, unused-ignore]
