"""How redis-py's options and errors map to watchlock's, for the blocking and the asyncio class."""

from __future__ import annotations

import contextlib
import uuid
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, cast

from redis import exceptions

import watchlock

if TYPE_CHECKING:
    from typing_extensions import Unpack

    import watchlock.aio

LockT = TypeVar("LockT")
HoldT = TypeVar("HoldT", bound="watchlock.Hold | watchlock.aio.Hold")
Token = str | bytes

_SHORTEST_LEASE, _SHORTEST_WATCHDOG_TIMEOUT, _LONGEST = 0.01, 0.1, 10 * 365 * 24 * 3600


def lease_of(seconds: float, least: float = _SHORTEST_LEASE) -> float:
    """The nearest duration that watchlock takes. redis-py takes any."""
    return min(max(float(seconds), least), _LONGEST)


class BaseLock(Generic[LockT, HoldT]):
    _client_class: ClassVar[type[watchlock.Client | watchlock.aio.Client]]
    # By connection pool, which frameworks keep while they make a `Redis` for each thread.
    _clients: ClassVar[weakref.WeakKeyDictionary[object, watchlock.Client | watchlock.aio.Client]]

    redis: Any
    name: Any
    timeout: Any
    blocking: bool
    blocking_timeout: Any
    local: Any

    @property
    def hold(self) -> HoldT | None:
        """What this object has acquired and not released, with the fencing token as `token`."""
        token, hold, _ = getattr(self.local, "kept", (None, None, False))
        return hold if token == getattr(self.local, "token", None) else None

    def _lock(self, **options: Unpack[watchlock.LockOptions]) -> LockT:
        pool = getattr(self.redis, "connection_pool", self.redis)
        client = self._clients.get(pool)
        if client is None:
            client = self._clients.setdefault(pool, self._client_class.from_redis(self.redis))
        name = self._encoded(self.name).decode(errors="surrogateescape")
        return cast("LockT", client.lock(name, **options))

    def _renewed(self, wait: float | None) -> LockT:
        timeout = lease_of(self.timeout, _SHORTEST_WATCHDOG_TIMEOUT) if self.timeout else None
        return self._lock(wait=wait, watchdog_timeout=timeout)

    def _leased(self, token: Token, wait: float | None = None) -> LockT:
        """The token is the owner, so the hold outlives this process, and another can release it."""
        owner, lease = self._encoded(token).decode("latin-1"), lease_of(self.timeout or _LONGEST)
        return self._lock(wait=wait, owner=owner, lease=lease, reentrant=False)

    def _encoded(self, value: object) -> bytes:
        return bytes(self.redis.get_encoder().encode(value))

    def _token(self, given: Token | None) -> bytes:
        return self._encoded(uuid.uuid4().hex if given is None else given)

    def _wait(self, blocking: bool | None, timeout: float | None) -> float | None:
        if not (self.blocking if blocking is None else blocking):
            return 0
        timeout = self.blocking_timeout if timeout is None else timeout
        return None if timeout is None else max(float(timeout), 0)

    def _keep(self, token: bytes, hold: HoldT, is_renewed: bool) -> None:
        self.local.kept, self.local.token = (token, hold, is_renewed), token

    def _kept(self, token: Token) -> HoldT | None:
        """A lease that has ended by this clock may have been extended by another process."""
        kept, hold, is_renewed = getattr(self.local, "kept", (None, None, False))
        is_current = hold is not None and kept == self._encoded(token) and (is_renewed or hold.held)
        return hold if is_current else None

    def _required(self, hold: HoldT | None, action: str) -> HoldT:
        if hold is None:
            raise self._not_owned(action)
        return hold

    def _time_left(self, hold: HoldT, status: watchlock.Status, action: str) -> float:
        if status.token != hold.token:
            raise self._not_owned(action)
        return status.time_left or 0

    def _not_owned(self, action: str) -> exceptions.LockError:
        message = f"Cannot {action} a lock that's no longer owned"
        return self._error(exceptions.LockNotOwnedError, message)

    def _error(self, kind: type[exceptions.LockError], message: str) -> exceptions.LockError:
        error = kind(message)
        error.lock_name = self.name
        return error

    @contextlib.contextmanager
    def _their_errors(self, action: str = "use") -> Iterator[None]:
        """A bad setting is no `LockError`, since callers take that to mean a busy lock."""
        try:
            yield
        except watchlock.LockLost as error:
            raise self._not_owned(action) from error
        except (watchlock.Unavailable, watchlock.Closed) as error:
            raise exceptions.ConnectionError(str(error)) from error
        except watchlock.InvalidArgument as error:
            raise exceptions.DataError(str(error)) from error
