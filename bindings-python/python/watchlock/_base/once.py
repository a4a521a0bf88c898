"""Running an operation a single time for its key."""

import contextlib
import inspect
from collections.abc import Awaitable, Callable, Collection, Coroutine
from typing import Any, NoReturn

from .._errors import InvalidArgument, OutcomeUnknown, WatchlockError
from .._native import Command
from .._records import OnceResult
from .._values.codecs import Format, format_of
from .._values.options import OnceOptions, check_function
from .._values.results import NOT_DONE, Unstorable, parse, write
from .context import close_scope, open_scope
from .hold import BaseHold
from .steps import Steps

_ErrorTypes = tuple[type[Exception], ...]


class RefusesRelease:
    """Makes a hold that of a `once`, which ends only with its operation."""

    __slots__ = ()

    def release(self: Any) -> NoReturn:
        raise InvalidArgument(f"key {self.name!r} is released by returning from its operation")

    __enter__ = __aenter__ = release


def run_once(
    hold: BaseHold, fn: Callable[[Any], object], options: OnceOptions, result: object
) -> Steps[Any]:
    """Gives the `OnceResult`. A generator cannot raise the blocking `fn`'s `StopIteration`, so that
    is given too, for the caller to raise."""
    check_function("fn", fn, may_be_async=hold._is_async)
    if (recover := options.get("recover")) is not None:
        check_function("recover", recover, may_be_async=hold._is_async)
    retryable, form = _error_types(options.get("retry_on")), format_of(result)
    try:
        stored = yield from begin_once(hold)
        if stored is None and recover is not None and hold.attempt > 1:
            stored = yield from _recover(hold, recover, form)
        if stored is not None:
            return OnceResult(parse(hold.name, stored, form), replayed=True)
        return (yield from _run(hold, fn, retryable, form))
    finally:
        hold._state.release_in_background()
        close_scope(hold._state)
        hold._end_span("failed")


def begin_once(hold: BaseHold) -> Steps[str | None]:
    """Gives the stored result, or else takes the key and opens the hold's scope."""
    try:
        granted = yield from hold._wait(hold._acquiring(None, is_scope=True))
        if isinstance(granted, str):
            return granted
        hold._begin(granted)
        open_scope(hold._state, hold)
        return None
    except BaseException:
        hold._state.cancel()
        raise


def _recover(hold: BaseHold, recover: Callable[[Any], object], form: Format) -> Steps[str | None]:
    """Stores and gives the result of the earlier run, or gives `None` if `fn` is to run."""
    unknown = f"the outcome of key {hold.name!r} is still unknown"
    try:
        try:
            found = recover(hold)
            if hold._is_async and inspect.isawaitable(found):
                found = yield from _awaited(found).__await__()
            elif inspect.iscoroutine(found):
                found.close()
        except Exception as error:
            raise OutcomeUnknown(f"{unknown}: recover raised {type(error).__name__}") from error
        if found is None:
            raise OutcomeUnknown(f"{unknown}: recover gave nothing")
        if found is NOT_DONE:
            # Without the hold, another caller may be running the operation by now.
            hold.check()
            return None
        try:
            text = write(found, form)
        except Unstorable as why:
            raise OutcomeUnknown(f"{unknown}: what recover gave cannot be stored: {why}") from None
    except WatchlockError:
        yield from _end_quietly(hold, Command.unused(hold._state))
        raise
    yield from _end(hold, Command.returned(hold._state, text))
    return text


def _run(
    hold: BaseHold, fn: Callable[[Any], object], retryable: _ErrorTypes, form: Format
) -> Steps[Any]:
    try:
        result = fn(hold)
        if hold._is_async and inspect.isawaitable(result):
            result = yield from _awaited(result).__await__()
    except Exception as error:
        if isinstance(error, retryable):
            yield from _end_quietly(hold, Command.retryable(hold._state))
        else:
            command = Command.failed(hold._state, type(error).__name__)
            yield from _end_quietly(hold, command)
        if isinstance(error, StopIteration) and not hold._is_async:
            return error
        raise
    if inspect.iscoroutine(result) and not hold._is_async and _has_not_begun(result):
        result.close()
        yield from _end_quietly(hold, Command.retryable(hold._state))
        raise InvalidArgument(f"fn ({fn!r}) gave a coroutine, which has not run; use watchlock.aio")
    if not hold._state.is_open:
        # The child of a fork cannot store anything, and must not seem to have.
        hold.check()
    try:
        text = write(result, form)
        command = Command.returned(hold._state, text)
    except Unstorable as why:
        # This command fails.
        text, command = "null", Command.unstorable(hold._state, str(why))
    yield from _end(hold, command)
    return OnceResult(parse(hold.name, text, form), replayed=False)


def _end(hold: BaseHold, command: Command) -> Steps[None]:
    try:
        yield from hold._client._run(command)
    except WatchlockError as error:
        hold._end_span(command.aim, error)
        raise
    hold._end_span(command.aim)


def _end_quietly(hold: BaseHold, command: Command) -> Steps[None]:
    """The operation's own error is the one to raise."""
    with contextlib.suppress(WatchlockError):
        yield from _end(hold, command)


def _has_not_begun(coroutine: Coroutine[Any, Any, Any]) -> bool:
    return inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED


async def _awaited(result: Awaitable[object]) -> object:
    return await result


def _error_types(retry_on: Any) -> _ErrorTypes:
    if retry_on is None:
        return ()
    given = tuple(retry_on) if isinstance(retry_on, Collection) else (retry_on,)
    if not all(isinstance(each, type) and issubclass(each, Exception) for each in given):
        raise InvalidArgument(
            f"retry_on ({retry_on!r}) must be one or more subclasses of Exception"
        )
    return given
