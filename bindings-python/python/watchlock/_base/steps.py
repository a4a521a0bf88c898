"""Each operation is written once, as a generator that suspends only where its client's calls do.

Under asyncio it is awaited. In the blocking API nothing suspends, so one step runs it to its end.
"""

import types
from collections.abc import Awaitable, Callable, Generator
from typing import Any, TypeVar, cast

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

Steps = Generator[Any, None, T]


class Operation(Awaitable[T_co], Generator[Any, None, T_co]):
    """Steps that can also be awaited as they are."""


def finish(steps: Steps[T]) -> T:
    """Runs an operation of the blocking API."""
    try:
        steps.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise RuntimeError("a blocking call was suspended")


def at_once(value: T) -> Steps[T]:
    yield from ()
    return value


@types.coroutine
def awaitable(steps: Steps[T]) -> Steps[T]:
    return (yield from steps)


def awaitable_with_cleanup(steps: Steps[T], clean_up: Callable[[], None]) -> Awaitable[T]:
    """Calls `clean_up` if the steps raise, or a signal keeps them from ever being awaited."""
    begun = _with_cleanup(steps, clean_up)
    cast(Steps[T], begun).send(None)
    return begun


@types.coroutine
def _with_cleanup(steps: Steps[T], clean_up: Callable[[], None]) -> Steps[T]:
    try:
        yield
        return (yield from steps)
    except BaseException:
        clean_up()
        raise
