"""What the clients of the blocking and the asyncio API have in common."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from .._errors import InvalidArgument
from .._native import Command, Settings, Spec
from .._records import Listing, OnceStatus, Stats
from .._runtime.client_state import ClientState
from .._runtime.telemetry import Telemetry
from .._values.codecs import format_of
from .._values.options import (
    ClientOptions,
    Duration,
    LockOptions,
    OnceOptions,
    OnLost,
    check_function,
)
from .._values.redis_py import settings_like
from .._values.results import Unstorable, write
from .._values.templates import namer
from .hold import BaseHold
from .once import run_once
from .steps import Steps
from .testing import Testing

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

LockT = TypeVar("LockT")


class BaseClient(Generic[LockT]):
    _lock_class: Callable[[Any, Spec, OnLost | None], LockT]
    _hold_class: ClassVar[type[BaseHold]]
    _once_hold_class: ClassVar[type[BaseHold]]

    def __init__(self, url: str, **options: Unpack[ClientOptions]) -> None:
        self._settings = Settings(url, options)
        for option in ("credentials", "on_event"):
            if (callback := options.get(option)) is not None:
                check_function(option, callback)
        self._options = options
        # By process id, and made on first use: gevent may patch a child after the fork.
        self._states: dict[int, ClientState] = {}
        self._is_closed = False
        # An entry for each `with` block of this client that has not ended.
        self._blocks: list[None] = []
        self._telemetry: Telemetry | None = None

    @classmethod
    def from_redis(cls, client: object, **options: Unpack[ClientOptions]) -> Self:
        """A client with the address, login, database and TLS settings of a redis-py client.

        It may be blocking or asyncio, a `RedisCluster`, or from `Sentinel.master_for`. It is only
        read, not used. A setting that cannot be carried over raises `InvalidArgument`.
        """
        url, options = settings_like(client, options)
        return cls(url, **options)

    def lock(self, name: str, **options: Unpack[LockOptions]) -> LockT:
        """The lock with this name. Making one does no I/O."""
        return self._lock(self._settings.lock(name, options), options)

    def rw_lock(self, name: str, **options: Unpack[LockOptions]) -> RwLock[LockT]:
        """A name that many may read or one may write. `options` go for both sides."""
        return RwLock(self, name, options)

    def semaphore(
        self, name: str, permits: int, count: int = 1, **options: Unpack[LockOptions]
    ) -> LockT:
        """A lock whose holds each take `count` of `permits`. It never re-enters."""
        return self._lock(self._settings.semaphore(name, permits, count, options), options)

    def lock_all(self, names: Iterable[str], **options: Unpack[LockOptions]) -> LockT:
        """A lock on up to 1,000 names, taken all or none, whatever their order."""
        return self._lock(self._settings.lock_all(names, options), options)

    def adopt(self, ticket: str, **options: Unpack[LockOptions]) -> LockT:
        """The lock that takes over a detached hold, from any process or language.

        Acquiring it never waits. One taker gets the hold, with a higher token; every other, and
        one that comes too late, gets `LockLost`. A malformed ticket raises `InvalidArgument` here.
        """
        return self._lock(self._settings.adopting(ticket, options), options)

    def stats(self) -> Stats:
        """The client's counters in this process."""
        return self._state().native.stats()

    @property
    def testing(self) -> Testing:
        """For unit tests. Raises `InvalidArgument` unless the URL is `memory://`."""
        return Testing(self._state())

    def _use_telemetry(self, telemetry: Telemetry) -> None:
        self._telemetry = telemetry
        for state in list(self._states.values()):
            state.telemetry = telemetry

    def _lock(self, spec: Spec, options: LockOptions) -> LockT:
        if (on_lost := options.get("on_lost")) is not None:
            check_function("on_lost", on_lost, may_be_async=self._hold_class._is_async)
        return self._lock_class(self, spec, on_lost)

    def _campaign_lock(
        self, name: str, value: str, timeout: Duration | None, label: str | None
    ) -> LockT:
        return self._lock(self._settings.election(name, value, timeout, label), {})

    def _locks_by_call(
        self, name: object, function: Callable[..., object], options: LockOptions
    ) -> Callable[..., LockT]:
        """What gives the lock for a call of `function`. All that can be is checked now."""
        self.lock("name", **options)
        name_for = namer(name, function)
        return lambda *args, **kwargs: self.lock(name_for(*args, **kwargs), **options)

    def _state(self) -> ClientState:
        try:
            return self._states[os.getpid()]
        except KeyError:
            pass
        state = ClientState(self._settings, self._options, self._telemetry)
        if self._is_closed and self._states:
            state.native.closer().close_now()
        return self._states.setdefault(os.getpid(), state)

    def _once(
        self, key: str, fn: Callable[[Any], object], result: object, options: OnceOptions
    ) -> Steps[Any]:
        hold = self._once_hold_class(self, self._settings.once(key, options), None)
        return run_once(hold, fn, options, result)

    def _resolve(
        self, key: str, value: object, result: object, token: int | None, force: bool
    ) -> Steps[bool]:
        spec = self._settings.once(key, {})
        try:
            text = write(value, format_of(result))
        except Unstorable as why:
            raise InvalidArgument(f"the result for key {key!r} cannot be stored: {why}") from None
        return self._run(Command.settle(spec, text, token, force))

    def _forget(self, key: str, token: int | None, force: bool) -> Steps[bool]:
        return self._run(Command.settle(self._settings.once(key, {}), None, token, force))

    def _once_status(self, key: str) -> Steps[OnceStatus | None]:
        return self._run(Command.status(self._settings.once(key, {})))

    def _list(self, pattern: str) -> Steps[Listing]:
        return self._run(Command.listing(pattern))

    def _close(self, grace: Duration) -> Steps[None]:
        command = Command.close(grace)
        self._is_closed = True
        state = self._state()
        yield from self._run(command)
        if state.has_hook:
            yield from self._block(state.flush_hook)

    def _enter(self) -> None:
        """A host may run an application's start-up and shutdown many times in one process."""
        self._blocks.append(None)
        if self._is_closed:
            self._is_closed = False
            self._states.pop(os.getpid(), None)

    def _leave(self) -> bool:
        """Says whether the last block has ended."""
        del self._blocks[-1:]
        return not self._blocks

    def _run(self, command: Command) -> Steps[Any]:
        """Makes a call, waiting in this API's way."""
        raise NotImplementedError

    def _block(self, function: Callable[[], None]) -> Steps[None]:
        """Calls a function that may block its thread."""
        raise NotImplementedError


class RwLock(Generic[LockT]):
    """A writer may take the read side and then release the write side. The reverse is refused."""

    def __init__(self, client: BaseClient[LockT], name: str, options: LockOptions) -> None:
        self._client, self.name, self._options = client, name, options
        # Bad options are reported here, as they are for every other primitive.
        self.write()

    def read(self, **options: Unpack[LockOptions]) -> LockT:
        """The shared side, with `options` over the lock's. A waiting writer holds back readers."""
        return self._side(False, options)

    def write(self, **options: Unpack[LockOptions]) -> LockT:
        """The exclusive side, with `options` over the lock's."""
        return self._side(True, options)

    def _side(self, writes: bool, options: LockOptions) -> LockT:
        merged = self._options | options
        return self._client._lock(self._client._settings.side(self.name, writes, merged), merged)
