"""A route that takes the key right at its endpoint, and stores the response after the commit."""

import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextvars import ContextVar
from typing import Annotated, Any, cast

import anyio.from_thread
import anyio.to_thread
from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute

from .._base.context import open_scope
from .._http.exchange import App, Exchange, Receive, Scope, Send, serve
from .._http.policy import Policy
from .._http.run import Run
from .endpoints import function_stack, has_request_dependencies, kind_of, request_stack


class _Call:
    """A request with a key, on its way to the endpoint."""

    request: Request
    owner: object

    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange

    async def begin(self) -> Run:
        return await self.exchange.begin(self.owner, self.request, self.request.scope)

    def begin_from_thread(self) -> Run:
        run: Run = cast(Any, anyio.from_thread).run(self._begin_beside_pool)
        open_scope(run.hold._state, run.hold)
        return run

    async def _begin_beside_pool(self) -> Run:
        """Duplicates that wait must not use up the threads that the first request needs."""
        pool = anyio.to_thread.current_default_thread_limiter()
        pool.total_tokens += 1
        try:
            return await self.begin()
        finally:
            pool.total_tokens -= 1

    async def commit(self, response: Response) -> None:
        """FastAPI would end the dependencies only after it has sent the response."""
        run, scope = await self.begin(), self.request.scope
        await function_stack(scope).aclose()
        if not has_request_dependencies(scope):
            return
        # A stream, a file or a background task may still use what a dependency gave.
        is_stream = not hasattr(response, "body")
        has_tasks = bool(getattr(response.background, "tasks", response.background))
        if is_stream or has_tasks:
            return self.exchange.defer(run, is_stream=is_stream)
        await request_stack(scope).aclose()


_CALL: ContextVar[_Call | None] = ContextVar("watchlock_call", default=None)


def route_class(policy: Policy[Request]) -> type[APIRoute]:
    async def note_owner(request: Request, owner: Annotated[object, Depends(policy.scope)]) -> None:
        if call := _CALL.get():
            call.request, call.owner = request, owner

    class IdempotentRoute(APIRoute):
        def __init__(self, path: str, endpoint: Callable[..., Any], **settings: Any) -> None:
            settings["dependencies"] = [*(settings.get("dependencies") or ()), Depends(note_owner)]
            super().__init__(path, _behind_key(endpoint), **settings)

        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handler = super().get_route_handler()

            async def handle_and_commit(request: Request) -> Response:
                if (call := _CALL.get()) is None:
                    return await handler(request)
                try:
                    await call.commit(response := await handler(request))
                except Exception as error:
                    call.exchange.note_raised(error)
                    raise
                return response

            return handle_and_commit

        async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
            app = super().handle

            def keyed(exchange: Exchange) -> App:
                _CALL.set(_Call(exchange))
                return app

            # An endpoint may send a request of its own to the application, in its own context.
            outer = _CALL.set(None)
            try:
                await serve(policy, app, keyed, scope, receive, send)
            finally:
                _CALL.reset(outer)

    return IdempotentRoute


def _behind_key(endpoint: Callable[..., Any]) -> Callable[..., Any]:
    """A function of the same kind and signature, which FastAPI calls only for a valid request."""

    def blocking(**values: Any) -> Any:
        run = call.begin_from_thread() if (call := _CALL.get()) else None
        return endpoint(**values) if run is None or run.recovered is None else run.recovered

    async def asynchronous(**values: Any) -> Any:
        run = await call.begin() if (call := _CALL.get()) else None
        return await endpoint(**values) if run is None or run.recovered is None else run.recovered

    def generator(**values: Any) -> Iterator[Any]:
        yield from blocking(**values)

    async def async_generator(**values: Any) -> AsyncIterator[Any]:
        run = await call.begin() if (call := _CALL.get()) else None
        items = endpoint(**values) if run is None or run.recovered is None else run.recovered
        if hasattr(items, "__aiter__"):
            async for item in items:
                yield item
        else:
            for item in items:
                yield item

    wrappers: dict[str, Callable[..., Any]] = {
        "blocking": blocking,
        "async": asynchronous,
        "generator": generator,
        "async generator": async_generator,
    }
    wrapper = functools.update_wrapper(wrappers[kind_of(endpoint)], endpoint)
    # FastAPI would name a route after the class of an endpoint that is no function.
    wrapper.__name__ = getattr(endpoint, "__name__", type(endpoint).__name__)
    return wrapper
