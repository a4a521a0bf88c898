"""One request through a view, or through all that is below the middleware."""

import asyncio
import contextvars
import inspect
import sys
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async
from django.http import Http404, HttpResponse
from django.urls import is_valid_path

from .. import _blocking, aio
from .._http.answer import Answer
from .._http.head import Head
from .._http.policy import Callback, Policy, awaited
from .._runtime.tasks import spawn
from .._values.options import IdempotencyOptions
from .recorder import Recorder, rolled_back_on_error
from .requests import body_of, head_of, is_asgi, plain


def policy_of(
    client: _blocking.Client | aio.Client, scope: Callback, options: IdempotencyOptions
) -> Policy[Any]:
    is_async = isinstance(client, aio.Client)

    def adapt(recover: Callback) -> Callback:
        def call(hold: object, request: Any) -> object:
            plain(request).watchlock_hold = hold
            with rolled_back_on_error():
                return _result_of(recover, hold, request)

        return sync_to_async(call) if is_async else call

    return Policy(client, is_async, scope, options, adapt, may_await_scope=True)


def serve(
    policy: Policy[Any], request: Any, handler: Callable[[], Any], routes: bool = False
) -> Any:
    """With `routes`, the handler is all that is below the middleware."""
    try:
        key = policy.admit(head := head_of(request, policy.header), request.META)
    except Answer as answer:
        return _response_of(answer)
    if key is None:
        return handler()

    def keyed() -> Any:
        try:
            recorder = _begin(policy, request, key, head)
        except Answer as answer:
            if routes and _is_astray(request, answer):
                raise Http404 from None
            return _response_of(answer)
        try:
            response = handler() if recorder.run.recovered is None else recorder.run.recovered
        except BaseException as error:
            recorder.raised(error)
            raise
        return recorder.returned(response, routes)

    if not is_asgi(request):
        return keyed()
    # A disconnect would cancel whatever the handler runs on the loop. It stays on this thread.
    return async_to_sync(_outlasting_disconnect)(request, sync_to_async(keyed)())


async def aserve(
    policy: Policy[Any], request: Any, handler: Callable[[], Awaitable[Any]], routes: bool = False
) -> Any:
    try:
        key = policy.admit(head := head_of(request, policy.header), request.META)
    except Answer as answer:
        return _response_of(answer)
    if key is None:
        return await handler()

    async def keyed() -> Any:
        try:
            recorder = await sync_to_async(_begin)(policy, request, key, head)
        except Answer as answer:
            if routes and _is_astray(request, answer):
                raise Http404 from None
            return _response_of(answer)
        try:
            response = await handler() if recorder.run.recovered is None else recorder.run.recovered
        except Exception as error:
            await sync_to_async(recorder.raised)(error)
            raise
        except BaseException:
            recorder.run.cancel()
            raise
        return await sync_to_async(recorder.returned)(response, routes)

    return await _outlasting_disconnect(request, keyed())


def _begin(policy: Policy[Any], request: Any, key: str, head: Head) -> Recorder:
    """Runs on the request's thread, where a callback may use the database."""
    head, body = body_of(policy.rules, request, head)
    identity = policy.identify(key, _result_of(policy.scope, request), request, head, body)
    begin = async_to_sync(policy.abegin) if policy.is_async else policy.begin
    run = begin(identity, request, request.META)
    plain(request).watchlock_hold = run.hold
    return Recorder(run, request)


def _result_of(callback: Callback, *arguments: object) -> object:
    result = callback(*arguments)
    return async_to_sync(awaited)(result) if inspect.isawaitable(result) else result


async def _outlasting_disconnect(request: Any, work: Coroutine[Any, Any, Any]) -> Any:
    """Django cancels a request whose client has left. This carries on as if it had not.

    Leaving the work behind in a task would not do: blocking middleware further out lends it a
    thread only until this returns, and a transaction further out would be rolled back.
    """
    contexts: list[contextvars.Context] = []

    async def shielded() -> Any:
        try:
            return await work
        finally:
            contexts.append(contextvars.copy_context())

    task = spawn(shielded())
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            plain(request)._watchlock_has_left = True
            if sys.version_info >= (3, 11) and (this := asyncio.current_task()):
                this.uncancel()
    # Middleware may read what the view has set, such as the active language.
    for context in contexts:
        for variable, value in context.items():
            variable.set(value)
    return task.result()


def _is_astray(request: Any, answer: Answer) -> bool:
    """A retry may begin at a URL with no view, and be redirected to the one that has its key."""
    return answer.status == 422 and not is_valid_path(
        request.path_info, getattr(request, "urlconf", None)
    )


def _response_of(answer: Answer) -> HttpResponse:
    response = HttpResponse(answer.body, status=answer.status)
    del response["Content-Type"]
    for name, value in answer.headers:
        response[name] = f"{response[name]}, {value}" if name in response else value
    return response
