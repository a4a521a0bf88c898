"""What kind of function an endpoint is, and the stacks on which its dependencies end."""

import functools
import inspect
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from typing import Any, Literal

Kind = Literal["async generator", "generator", "async", "blocking"]


def kind_of(endpoint: Callable[..., Any]) -> Kind:
    """As FastAPI judges it, which looks through partials, decorators and `__call__`."""
    while isinstance(endpoint, functools.partial):
        endpoint = endpoint.func
    functions = [endpoint, inspect.unwrap(endpoint)]
    functions += [inspect.unwrap(type(each).__call__) for each in functions]
    if any(map(inspect.isasyncgenfunction, functions)):
        return "async generator"
    if any(map(inspect.isgeneratorfunction, functions)):
        return "generator"
    return "async" if any(map(inspect.iscoroutinefunction, functions)) else "blocking"


def function_stack(scope: Mapping[str, Any]) -> AsyncExitStack:
    """It is closed when the endpoint has returned, and has what is given `scope="function"`."""
    stack: AsyncExitStack = scope["fastapi_function_astack"]
    return stack


def request_stack(scope: Mapping[str, Any]) -> AsyncExitStack:
    """It is closed after the response and its background tasks, and has all other dependencies."""
    stack: AsyncExitStack = scope["fastapi_inner_astack"]
    return stack


def has_request_dependencies(scope: Mapping[str, Any]) -> bool:
    """Whether the request's stack has more than the cancel scope that FastAPI keeps there.

    An async dependency with `yield` brings that about, even if it is given `scope="function"`.
    """
    stack: Any = request_stack(scope)
    cancel_scopes = scope.get("fastapi_async_cleanup_scopes", {})
    own = [cancel_scopes, *cancel_scopes.values()]
    exits = (getattr(each, "__wrapped__", each) for _, each in stack._exit_callbacks)
    return any(all(getattr(each, "__self__", None) is not it for it in own) for each in exits)
