"""The asyncio API: the same names as `watchlock`, awaited.

A client may be used from any number of event loops, in turn or at once. Records are those of
`watchlock`.
"""

from __future__ import annotations

import asyncio
import functools
import inspect
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast, overload

from ._base.client import BaseClient, RwLock
from ._base.context import close_scope, innermost_hold
from ._base.election import BaseElection, Term, Watch
from ._base.hold import BaseHold, guarded
from ._base.lock import BaseLock
from ._base.once import RefusesRelease
from ._base.steps import Operation, Steps, at_once, awaitable, awaitable_with_cleanup
from ._errors import (
    Busy,
    Closed,
    InvalidArgument,
    LockLost,
    Mismatch,
    OutcomeUnknown,
    Unavailable,
    WatchlockError,
)
from ._native import Command, PairedExit
from ._records import Leader, Listing, OnceResult, OnceStatus, Status
from ._runtime.aio_loss import Canceller, LossEvent, relay_to_loop
from ._values.codecs import Codec
from ._values.options import Duration, LockOptions, OnceOptions, OnLost, check_function
from ._values.results import NOT_DONE
from ._values.templates import refuse_template

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

__all__ = [
    "NOT_DONE",
    "Busy",
    "Client",
    "Closed",
    "Election",
    "Hold",
    "InvalidArgument",
    "Lock",
    "LockLost",
    "LossEvent",
    "Mismatch",
    "OutcomeUnknown",
    "RwLock",
    "Unavailable",
    "WatchlockError",
]

P = ParamSpec("P")
T = TypeVar("T")


class Hold(BaseHold):
    """A lock that is held. Any task may release it; collected unreleased, it stays held."""

    __slots__ = ("_canceller", "_lost")

    _is_async = True
    _current_task = staticmethod(asyncio.current_task)
    _canceller: Canceller
    _lost: LossEvent

    @property
    def lost(self) -> LossEvent:
        """An event that is set when the lock is lost. Releasing does not set it."""
        if not hasattr(self, "_lost"):
            self._lost = LossEvent(self._state)
        return self._lost

    async def reenter(self) -> Hold:
        """A nested hold with the same token and lease. Redis is released when the last one ends."""
        return await awaitable(self._reenter())

    async def extend(self, duration: Duration) -> None:
        """Makes a fixed `lease` or `max_hold` end no sooner than `duration` from now.

        It never shortens one, does nothing to a hold that has neither, and raises `LockLost` if
        the hold is lost.
        """
        await awaitable(self._extend(duration))

    async def detach(self, keep: Duration = 60) -> str:
        """Ends this hold without freeing the lock, and gives a ticket for `client.adopt`.

        Unless it is adopted within `keep`, the lock frees itself. A nested hold, and that of a
        `once` or an election, raises `InvalidArgument` and stays held. After any other error, or
        a cancellation, the lock is released.
        """
        return await awaitable(self._detach(keep))

    async def release(self) -> None:
        """Releases the lock, and raises `LockLost` if it had been lost. Twice is harmless.

        If Redis cannot be reached or the task is cancelled, it goes on in the background.
        """
        await awaitable(self._release())

    @guarded
    def __aenter__(self) -> Awaitable[Self]:
        """Releases when the block ends. Unlike `async with lock`, this opens no scope."""
        return awaitable_with_cleanup(at_once(self), self._state.release_in_background)

    @guarded
    def __aexit__(self, kind: type[BaseException] | None, *_: object) -> Awaitable[None]:
        return awaitable_with_cleanup(self._release(kind), self._state.release_in_background)

    def _relay_of(self, on_lost: OnLost) -> OnLost:
        return relay_to_loop(on_lost, self._client._state().process.loss_callbacks)


class _OnceHold(RefusesRelease, Hold):
    __slots__ = ()


class Lock(BaseLock[Hold]):
    """A name with options, which may be shared freely. Use it in `async with`, or as a decorator.

    Inside such a scope, the same task re-enters. A loss cancels the body, and the
    scope then raises `LockLost`, unless the body raised an error of its own.
    """

    __slots__ = ()

    _hold_class = Hold
    _client: Client

    async def acquire(self, *, within: Hold | None = None) -> Hold:
        """Waits for the lock, and raises `Busy` after `wait`. Cancelling leaves no hold.

        `within` re-enters that hold, from any thread or task.
        """
        return await awaitable(self._new_hold()._acquire(self._outer(within)))

    async def try_acquire(self, *, within: Hold | None = None) -> Hold | None:
        """Makes one attempt, and gives `None` if the lock is busy."""
        return await awaitable(self._new_hold()._try_acquire(self._outer(within)))

    async def resume(self) -> Hold | None:
        """The hold that this lock's `owner` has, or `None`. It never takes a free lock."""
        return await awaitable(self._resume())

    async def run_if_free(
        self, fn: Callable[[Hold], Awaitable[T]], *, within: Hold | None = None
    ) -> T | None:
        """Runs `fn(hold)` in a scope if one attempt gets the lock. If it is busy, gives `None`."""
        check_function("fn", fn, may_be_async=True)
        hold = None
        try:
            async with self._trying_once(within) as hold:
                return await fn(hold)
        except Busy:
            if hold is not None:
                raise
            return None

    async def status(self) -> Status:
        """Who holds the name, and how many wait."""
        return await awaitable(self._status())

    async def force_release(self, *, token: int | None = None, foreign: bool = False) -> bool:
        """Frees the name, or only the hold with this token, and says whether it freed anything.

        The holder is told at once, but works on until it heeds that. A string at the key may be
        data, so it is refused unless `foreign` says that it is another library's lock.
        """
        return await awaitable(self._force_release(token, foreign))

    async def __aenter__(self) -> Hold:
        hold = self._new_hold()
        try:
            command, opener = self._entering(hold, sys._getframe(1))
            self._open(hold, await hold._wait(command), opener)
            hold._canceller = Canceller(hold._state, hold._task)
            return hold
        except BaseException:
            hold._state.cancel()
            raise

    if TYPE_CHECKING:

        async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None: ...
    else:
        __aexit__ = PairedExit()

    def _exit(self, hold: Hold, kind: type[BaseException] | None) -> Awaitable[None]:
        close_scope(hold._state)
        cancelled_by = hold._canceller.stop()
        # The release begins before it is awaited, and with no error about there is no more to do.
        # Going through the steps would cost 12% more CPU for each scope, with 64 tasks.
        # unittest calls a cleanup off the loop and drops the steps, whose clean-up releases.
        if kind is None and hold._span is None and asyncio._get_running_loop():
            return self._client._run(Command.release(hold._state))
        steps = self._release_scope(hold, kind, cancelled_by)
        return awaitable_with_cleanup(steps, hold._state.release_in_background)

    def _release_scope(
        self, hold: Hold, kind: type[BaseException] | None, cancelled_by: LockLost | None
    ) -> Steps[None]:
        yield from hold._release(kind)
        if cancelled_by is not None and kind is asyncio.CancelledError:
            raise cancelled_by

    def __call__(self, function: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
        """Makes each call of the async `function` a scope of this lock."""
        _check_decorated(function)
        refuse_template(self._spec.names, function)
        return _decorated(function, lambda *_, **__: self)


def _check_decorated(function: object) -> None:
    if not inspect.iscoroutinefunction(function):
        raise InvalidArgument(f"the decorated function ({function!r}) must be async")


def _decorated(
    function: Callable[P, Awaitable[T]], lock_for: Callable[..., Lock]
) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(function)
    async def locked(*args: P.args, **kwargs: P.kwargs) -> T:
        async with lock_for(*args, **kwargs):
            return await function(*args, **kwargs)

    return locked


class Election(BaseElection[Lock]):
    """A name that one process at a time leads: a plain lock whose holder publishes a value."""

    async def run(self, fn: Callable[[Hold], Awaitable[T]]) -> T | None:
        """Campaigns, runs `fn(hold)` while leading, and campaigns again after a loss or an outage.

        Gives what `fn` returned while it still led, or `None` once the client closes.
        A loss cancels `fn`, and so does the client's beginning to close. The lock is not released
        before `fn` has ended.
        """
        check_function("fn", fn, may_be_async=True)
        while True:
            with (term := Term()):
                async with self._lock as hold:
                    term.hold = hold
                    term.note_return(await fn(hold))
            if term.is_last:
                return cast("T | None", term.result)

    async def leader(self) -> Leader | None:
        """Asks Redis who leads, if anybody."""
        return await awaitable(self._leader())

    async def watch(self) -> AsyncIterator[Leader | None]:
        """Yields the present leader and then each change, in order; `None` is a vacancy.

        A slow reader skips to the latest. It lasts through outages, until the client closes.
        """
        watch = Watch(self._lock)
        while await awaitable(watch.advance()):
            yield watch.leader


class Client(BaseClient[Lock]):
    """Locks on the Redis at `url`. It does no I/O until used, and outlives loops and forks."""

    _lock_class = Lock
    _hold_class = Hold
    _once_hold_class = _OnceHold

    @overload
    async def once(
        self,
        key: str,
        fn: Callable[[Hold], object],
        *,
        result: type[T] | Codec[T],
        **options: Unpack[OnceOptions],
    ) -> T: ...
    @overload
    async def once(
        self,
        key: str,
        fn: Callable[[Hold], object],
        *,
        result: object = None,
        **options: Unpack[OnceOptions],
    ) -> Any: ...
    async def once(
        self,
        key: str,
        fn: Callable[[Hold], object],
        *,
        result: object = None,
        **options: Unpack[OnceOptions],
    ) -> Any:
        """Runs `fn(hold)` and stores its result, or gives the result that is stored for `key`.

        What `fn` returns is awaited if it can be. Either way the value has been through JSON, of
        at most 1 MiB. An error or a cancellation may come after the effect, so later callers get
        `OutcomeUnknown`, unless `retry_on` names the error's type. A loss does not cancel `fn`.

        With a type such as a dataclass or a pydantic model as `result`, or with a `Codec`, every
        caller gets a value of that type.
        """
        return (await self.once_detailed(key, fn, result=result, **options)).value

    @overload
    async def once_detailed(
        self,
        key: str,
        fn: Callable[[Hold], object],
        *,
        result: type[T] | Codec[T],
        **options: Unpack[OnceOptions],
    ) -> OnceResult[T]: ...
    @overload
    async def once_detailed(
        self,
        key: str,
        fn: Callable[[Hold], object],
        *,
        result: object = None,
        **options: Unpack[OnceOptions],
    ) -> OnceResult[Any]: ...
    async def once_detailed(
        self,
        key: str,
        fn: Callable[[Hold], object],
        *,
        result: object = None,
        **options: Unpack[OnceOptions],
    ) -> OnceResult[Any]:
        """Like `once`, but also says whether the value is a replay."""
        outcome: OnceResult[Any] = await awaitable(self._once(key, fn, result, options))
        return outcome

    def election(
        self,
        name: str,
        *,
        value: str = "",
        watchdog_timeout: Duration | None = None,
        label: str | None = None,
    ) -> Election:
        """The election with this name. Others are told `value`, of up to 4 KiB, while we lead."""
        return Election(self._campaign_lock(name, value, watchdog_timeout, label))

    def locked(
        self, name: str | Callable[..., str], **options: Unpack[LockOptions]
    ) -> Callable[[Callable[P, Awaitable[T]]], Callable[P, Coroutine[Any, Any, T]]]:
        """A decorator that makes each call a scope of the lock that its arguments name.

        `name` is a format string over the parameters, such as `"customer:{customer_id}"`, or a
        callable that is given the same arguments.
        """

        def decorate(function: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
            _check_decorated(function)
            return _decorated(function, self._locks_by_call(name, function, options))

        return decorate

    def current_hold(self, name: str | None = None) -> Hold | None:
        """The hold of this client's innermost scope around the running code, if there is one.

        Given a name or a `once` key, only the scopes that have it count.
        """
        return cast("Hold | None", innermost_hold(self, name))

    async def resolve(
        self,
        key: str,
        value: object,
        *,
        result: object = None,
        token: int | None = None,
        force: bool = False,
    ) -> bool:
        """Stores `value` as what really became of a `once` key, and says whether it did.

        It acts only on an unknown outcome, unless `force` is set, and, given a `token`, only if the
        last run is still that one. The fingerprint stays. `result` is as in `once`.
        """
        return await awaitable(self._resolve(key, value, result, token, force))

    async def forget(self, key: str, *, token: int | None = None, force: bool = False) -> bool:
        """Clears a `once` key, so that it runs again, and says whether it did.

        It acts only on an unknown outcome, unless `force` is set, and, given a `token`, only if the
        last run is still that one.
        """
        return await awaitable(self._forget(key, token, force))

    async def once_status(self, key: str) -> OnceStatus | None:
        """How the last run of a `once` key stands, or `None` if it has no record."""
        return await awaitable(self._once_status(key))

    async def list(self, pattern: str = "*") -> Listing:
        """The held names and unfinished `once` keys that match a Redis glob, and their deadlocks.

        It scans every primary, so it is for people and not for each request.
        """
        return await awaitable(self._list(pattern))

    async def ping(self) -> None:
        """Raises `Unavailable` unless Redis can be reached and runs scripts."""
        await self._run(Command.ping())

    async def close(self, grace: Duration = 10) -> None:
        """Fails waiters, and gives every hold `grace` to be released; its work may take more locks.

        After that, holders are told of their loss, and each key is freed when its holder lets go.
        Last, `on_event` has up to a second to catch up. If cancelled, closing goes on.
        """
        await awaitable(self._close(grace))

    async def __aenter__(self) -> Self:
        """Opens the client again if it was closed. The last such block to end closes it."""
        self._enter()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._leave():
            await self.close()

    def _run(self, command: Command) -> Operation[Any]:
        return self._state().port(asyncio.get_running_loop()).run(command)

    def _block(self, function: Callable[[], None]) -> Steps[None]:
        return asyncio.to_thread(function).__await__()
