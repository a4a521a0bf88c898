"""The `Idempotency-Key` header for Django, as middleware that comes after authentication."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, HttpResponse, RawPostDataException
from django.utils.decorators import async_only_middleware, sync_only_middleware

from . import _blocking, aio
from ._http.answer import Answer
from ._http.head import Head, head_of_environ, head_of_scope
from ._http.policy import Fingerprint, Policy
from ._http.run import Run, Stream, astream
from ._native import Rules
from ._runtime.tasks import spawn
from ._values.options import IdempotencyOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["IdempotencyOptions", "idempotent"]

GetResponse = Callable[[HttpRequest], Any]


def idempotent(
    client: _blocking.Client | aio.Client,
    *,
    scope: Callable[[HttpRequest], str | Awaitable[str | None] | None] | None = None,
    fingerprint: Fingerprint[HttpRequest] | None = None,
    **options: Unpack[IdempotencyOptions],
) -> Callable[[GetResponse], GetResponse]:
    """Middleware that runs a request once for each `Idempotency-Key`, and replays its response.

    Name it in `MIDDLEWARE`, below `AuthenticationMiddleware`. Give it a `watchlock.Client` under
    WSGI, and a `watchlock.aio.Client` under ASGI, where a disconnect then cancels no view.

    `scope` gives the authenticated user's id, or `None` for a 401; by default it is the primary
    key of `request.user`. `fingerprint` is given the request and its body, and gives what is
    compared in place of the query and the body. A view finds its hold in `request.watchlock_hold`.
    """
    is_async = isinstance(client, aio.Client)
    scope = scope or (_auser_id if is_async else _user_id)
    policy = Policy(client, is_async, scope, fingerprint, options)

    def middleware(get_response: GetResponse) -> GetResponse:
        def serve(request: HttpRequest) -> Any:
            try:
                key = policy.admit(head := _head_of(request, policy))
                if key is None:
                    return get_response(request)
                body, owner = _body_of(request, head), policy.scope_of(request)
                run = policy.begin(*policy.identify(key, owner, request, head, body))
            except Answer as answer:
                return _response_of(answer)
            return _handle(run, request, get_response)

        async def aserve(request: HttpRequest) -> Any:
            try:
                key = policy.admit(head := _head_of(request, policy))
                if key is None:
                    return await get_response(request)
                body, owner = _body_of(request, head), await policy.ascope_of(request)
                run = await policy.abegin(*policy.identify(key, owner, request, head, body))
            except Answer as answer:
                return _response_of(answer)
            # In a task of its own, because Django cancels this one when the client disconnects.
            handler = spawn(_ahandle(run, request, get_response))
            try:
                return await asyncio.shield(handler)
            except asyncio.CancelledError:
                spawn(_read_for_nobody(run, handler))
                raise

        return aserve if is_async else serve

    marked = async_only_middleware(middleware) if is_async else sync_only_middleware(middleware)
    return marked  # type: ignore[no-any-return, unused-ignore]


def _user_id(request: Any) -> str | None:
    return str(request.user.pk) if request.user.is_authenticated else None


async def _auser_id(request: Any) -> str | None:
    user = await request.auser()
    return str(user.pk) if user.is_authenticated else None


def _head_of(request: HttpRequest, policy: Policy[HttpRequest]) -> Head:
    if isinstance(request, ASGIRequest):
        return head_of_scope(request.scope, policy.header)
    return head_of_environ(request.META, policy.header)


def _body_of(request: HttpRequest, head: Head) -> bytes | None:
    # Under WSGI, Django takes a body with no length for an empty one.
    is_chunked = head.content_length is None and "HTTP_TRANSFER_ENCODING" in request.META
    if is_chunked and not isinstance(request, ASGIRequest):
        raise Rules.length_required()
    try:
        body: bytes = request.body
    except RawPostDataException:
        return None
    if len(body) < int(head.content_length or 0):
        raise Rules.incomplete()
    return body


def _handle(run: Run, request: Any, get_response: GetResponse) -> Any:
    """Django has turned a view's exception into a response, unless it is set to propagate."""
    with run.handling():
        request.watchlock_hold = run.hold
        if _record(run, response := get_response(request)):
            run.end()
        return response


async def _ahandle(run: Run, request: Any, get_response: GetResponse) -> Any:
    try:
        request.watchlock_hold = run.hold
        if _record(run, response := await get_response(request)):
            await run.aend()
        return response
    except Exception:
        await run.aend(has_failed=True)
        raise
    except BaseException:
        run.cancel()
        raise


def _record(run: Run, response: Any) -> bool:
    """Says whether the whole response is there. Otherwise its stream will end the run."""
    if run.start(response.status_code, response.items()):
        return True
    if not response.streaming:
        run.add(response.content)
        return True
    if response.is_async:
        response.streaming_content = astream(run, response.streaming_content)
    else:
        # Django closes the view's own iterator first, which would cut short what is stored.
        stream = Stream(run, response.streaming_content, response.close)
        response.streaming_content, response.close = iter(stream.__next__, None), stream.close
    return False


async def _read_for_nobody(run: Run, handler: asyncio.Task[Any]) -> None:
    """A stream is stored as it is read, and its client has left."""
    response = await handler
    if run.is_over:
        return
    if not response.is_async:
        await asyncio.to_thread(response.close)
        return
    async for _ in response:
        if run.is_over:
            break


def _response_of(answer: Answer) -> HttpResponse:
    response = HttpResponse(answer.body, status=answer.status)
    del response["Content-Type"]
    for name, value in answer.headers:
        response[name] = f"{response[name]}, {value}" if name in response else value
    return response
