"""The API for threads and greenlets. Every wait releases the GIL and can be interrupted."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast, overload

from ._base.client import BaseClient
from ._base.context import close_scope, innermost_hold
from ._base.election import BaseElection, Term, Watch
from ._base.hold import BaseHold, guarded
from ._base.lock import BaseLock
from ._base.once import RefusesRelease
from ._base.steps import Steps, finish
from ._errors import Busy, InvalidArgument
from ._native import Command, PairedExit
from ._records import Leader, Listing, OnceResult, OnceStatus, Status
from ._values.codecs import Codec
from ._values.options import Duration, LockOptions, OnceOptions, OnLost, check_function
from ._values.templates import refuse_template

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

P = ParamSpec("P")
T = TypeVar("T")


class Hold(BaseHold):
    """A lock that is held. Any thread may release it; collected unreleased, it stays held."""

    __slots__ = ("_lost",)

    _is_async = False
    _lost: threading.Event

    @property
    def lost(self) -> threading.Event:
        """An event that is set when the lock is lost. Releasing does not set it."""
        if not hasattr(self, "_lost"):
            event = threading.Event()
            self._state.listen(lambda _: event.set())
            self._lost = event
        if self._state.is_lost:
            self._lost.set()
        return self._lost

    def reenter(self) -> Hold:
        """A nested hold with the same token and lease. Redis is released when the last one ends."""
        return finish(self._reenter())

    def extend(self, duration: Duration) -> None:
        """Makes a fixed `lease` or `max_hold` end no sooner than `duration` from now.

        It never shortens one, does nothing to a hold that has neither, and raises `LockLost` if
        the hold is lost.
        """
        finish(self._extend(duration))

    def detach(self, keep: Duration = 60) -> str:
        """Ends this hold without freeing the lock, and gives a ticket for `client.adopt`.

        Unless it is adopted within `keep`, the lock frees itself. A nested hold, and that of a
        `once` or an election, raises `InvalidArgument` and stays held. After any other error, or
        an interruption, the lock is released.
        """
        return finish(self._detach(keep))

    @guarded
    def release(self) -> None:
        """Releases the lock, and raises `LockLost` if it had been lost. Twice is harmless.

        If Redis cannot be reached or the wait is interrupted, it goes on in the background.
        """
        finish(self._release())

    @guarded
    def __enter__(self) -> Self:
        """Releases when the block ends. Unlike `with lock`, this opens no scope."""
        return self

    @guarded
    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        finish(self._release(kind))

    def _relay_of(self, on_lost: OnLost) -> OnLost:
        workers = self._client._state().process.loss_callbacks
        return lambda error: workers.submit(functools.partial(on_lost, error))


class _OnceHold(RefusesRelease, Hold):
    __slots__ = ()


class Lock(BaseLock[Hold]):
    """A name with options, which may be shared freely. Use it in `with`, or as a decorator.

    Inside such a scope, the same thread or greenlet re-enters. Leaving it after a loss raises
    `LockLost`, unless the body raised.
    """

    __slots__ = ()

    _hold_class = Hold

    def acquire(self, *, within: Hold | None = None) -> Hold:
        """Waits for the lock, and raises `Busy` after `wait`. An interruption leaves no hold.

        `within` re-enters that hold, from any thread or task.
        """
        return finish(self._new_hold()._acquire(self._outer(within)))

    def try_acquire(self, *, within: Hold | None = None) -> Hold | None:
        """Makes one attempt, and gives `None` if the lock is busy."""
        return finish(self._new_hold()._try_acquire(self._outer(within)))

    def resume(self) -> Hold | None:
        """The hold that this lock's `owner` has, or `None`. It never takes a free lock."""
        return finish(self._resume())

    def run_if_free(self, fn: Callable[[Hold], T], *, within: Hold | None = None) -> T | None:
        """Runs `fn(hold)` in a scope if one attempt gets the lock. If it is busy, gives `None`."""
        check_function("fn", fn)
        hold = None
        try:
            with self._trying_once(within) as hold:
                return _not_a_coroutine(fn, fn(hold))
        except Busy:
            if hold is not None:
                raise
            return None

    def status(self) -> Status:
        """Who holds the name, and how many wait."""
        return finish(self._status())

    def force_release(self, *, token: int | None = None, foreign: bool = False) -> bool:
        """Frees the name, or only the hold with this token, and says whether it freed anything.

        The holder is told at once, but works on until it heeds that. A string at the key may be
        data, so it is refused unless `foreign` says that it is another library's lock.
        """
        return finish(self._force_release(token, foreign))

    def __enter__(self) -> Hold:
        hold = Hold(self._client, self._spec, self._on_lost)
        try:
            command, opener = self._entering(hold, sys._getframe(1))
            # Here and in `_exit`, going through the steps would cost 10% more CPU for each scope.
            if self._client._telemetry is None:
                self._open(hold, self._client._state().run(command), opener)
            else:
                self._open(hold, finish(hold._wait(command)), opener)
            return hold
        except BaseException:
            hold._state.cancel()
            raise

    if TYPE_CHECKING:

        def __exit__(self, kind: type[BaseException] | None, *_: object) -> None: ...
    else:
        __exit__ = PairedExit()

    def _exit(self, hold: Hold, kind: type[BaseException] | None) -> None:
        close_scope(hold._state)
        if kind is None and hold._span is None:
            self._client._state().run(Command.release(hold._state))
        else:
            finish(hold._release(kind))

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        """Makes each call of `function` a scope of this lock."""
        check_function("the decorated function", function)
        refuse_template(self._spec.names, function)
        return _decorated(function, lambda *_, **__: self)


def _decorated(function: Callable[P, T], lock_for: Callable[..., Lock]) -> Callable[P, T]:
    @functools.wraps(function)
    def locked(*args: P.args, **kwargs: P.kwargs) -> T:
        with lock_for(*args, **kwargs):
            return _not_a_coroutine(function, function(*args, **kwargs))

    return locked


def _not_a_coroutine(function: object, result: T) -> T:
    """An async function may hide under a plain wrapper. Its body would run after the release."""
    if inspect.iscoroutine(result):
        result.close()
        raise InvalidArgument(f"the function ({function!r}) gave a coroutine; use watchlock.aio")
    return result


class Election(BaseElection[Lock]):
    """A name that one process at a time leads: a plain lock whose holder publishes a value."""

    def run(self, fn: Callable[[Hold], T]) -> T | None:
        """Campaigns, runs `fn(hold)` while leading, and campaigns again after a loss or an outage.

        Gives what `fn` returned while it still led, or `None` once the client closes.
        `fn` has to stop when `hold.lost` is set, as it is the moment that the client begins to
        close. The lock is not released before then.
        """
        check_function("fn", fn)
        while True:
            with (term := Term()), self._lock as hold:
                term.hold = hold
                term.note_return(_not_a_coroutine(fn, fn(hold)))
            if term.is_last:
                return cast("T | None", term.result)

    def leader(self) -> Leader | None:
        """Asks Redis who leads, if anybody."""
        return finish(self._leader())

    def watch(self) -> Iterator[Leader | None]:
        """Yields the present leader and then each change, in order; `None` is a vacancy.

        A slow reader skips to the latest. It lasts through outages, until the client closes.
        """
        watch = Watch(self._lock)
        while finish(watch.advance()):
            yield watch.leader


class Client(BaseClient[Lock]):
    """Locks on the Redis at `url`. It does no I/O until used, and works in threads and forks."""

    _lock_class = Lock
    _hold_class = Hold
    _once_hold_class = _OnceHold

    @overload
    def once(
        self,
        key: str,
        fn: Callable[[Hold], object],
        *,
        result: type[T] | Codec[T],
        **options: Unpack[OnceOptions],
    ) -> T: ...
    @overload
    def once(
        self,
        key: str,
        fn: Callable[[Hold], object],
        *,
        result: object = None,
        **options: Unpack[OnceOptions],
    ) -> Any: ...
    def once(
        self,
        key: str,
        fn: Callable[[Hold], object],
        *,
        result: object = None,
        **options: Unpack[OnceOptions],
    ) -> Any:
        """Runs `fn(hold)` and stores its result, or gives the result that is stored for `key`.

        Either way the value has been through JSON, of at most 1 MiB. An error may come after the
        effect, so later callers get `OutcomeUnknown`, unless `retry_on` names its type.

        With a type such as a dataclass or a pydantic model as `result`, or with a `Codec`, every
        caller gets a value of that type.
        """
        return self.once_detailed(key, fn, result=result, **options).value

    @overload
    def once_detailed(
        self,
        key: str,
        fn: Callable[[Hold], object],
        *,
        result: type[T] | Codec[T],
        **options: Unpack[OnceOptions],
    ) -> OnceResult[T]: ...
    @overload
    def once_detailed(
        self,
        key: str,
        fn: Callable[[Hold], object],
        *,
        result: object = None,
        **options: Unpack[OnceOptions],
    ) -> OnceResult[Any]: ...
    def once_detailed(
        self,
        key: str,
        fn: Callable[[Hold], object],
        *,
        result: object = None,
        **options: Unpack[OnceOptions],
    ) -> OnceResult[Any]:
        """Like `once`, but also says whether the value is a replay."""
        outcome: OnceResult[Any] | StopIteration = finish(self._once(key, fn, result, options))
        if isinstance(outcome, StopIteration):
            raise outcome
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
    ) -> Callable[[Callable[P, T]], Callable[P, T]]:
        """A decorator that makes each call a scope of the lock that its arguments name.

        `name` is a format string over the parameters, such as `"customer:{customer_id}"`, or a
        callable that is given the same arguments.
        """

        def decorate(function: Callable[P, T]) -> Callable[P, T]:
            check_function("the decorated function", function)
            return _decorated(function, self._locks_by_call(name, function, options))

        return decorate

    def current_hold(self, name: str | None = None) -> Hold | None:
        """The hold of this client's innermost scope around the running code, if there is one.

        Given a name or a `once` key, only the scopes that have it count.
        """
        return cast("Hold | None", innermost_hold(self, name))

    def resolve(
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
        return finish(self._resolve(key, value, result, token, force))

    def forget(self, key: str, *, token: int | None = None, force: bool = False) -> bool:
        """Clears a `once` key, so that it runs again, and says whether it did.

        It acts only on an unknown outcome, unless `force` is set, and, given a `token`, only if the
        last run is still that one.
        """
        return finish(self._forget(key, token, force))

    def once_status(self, key: str) -> OnceStatus | None:
        """How the last run of a `once` key stands, or `None` if it has no record."""
        return finish(self._once_status(key))

    def list(self, pattern: str = "*") -> Listing:
        """The held names and unfinished `once` keys that match a Redis glob, and their deadlocks.

        It scans every primary, so it is for people and not for each request.
        """
        return finish(self._list(pattern))

    def ping(self) -> None:
        """Raises `Unavailable` unless Redis can be reached and runs scripts."""
        finish(self._run(Command.ping()))

    def close(self, grace: Duration = 10) -> None:
        """Fails waiters, and gives every hold `grace` to be released; its work may take more locks.

        After that, holders are told of their loss, and each key is freed when its holder lets go.
        Last, `on_event` has up to a second to catch up.
        """
        finish(self._close(grace))

    def __enter__(self) -> Self:
        """Opens the client again if it was closed. The last such block to end closes it."""
        self._enter()
        return self

    def __exit__(self, *_: object) -> None:
        if self._leave():
            self.close()

    def _run(self, command: Command) -> Steps[Any]:
        yield from ()
        return self._state().run(command)

    def _block(self, function: Callable[[], None]) -> Steps[None]:
        yield from ()
        function()
