"""redis-py's `Lock`, on watchlock: `r.lock(name, lock_class=Lock)`, or `Lock(r, name)`.

It has the same key, options, methods and errors. `watchlock.redis_py.aio` is for `redis.asyncio`.
"""

from __future__ import annotations

import functools
import weakref
from typing import TYPE_CHECKING, Literal

import redis
import redis.lock
from redis.exceptions import LockError, LockNotOwnedError

import watchlock

from ._base import BaseLock, Token, lease_of

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["Lock", "LockError", "LockNotOwnedError", "Redis"]


class Lock(BaseLock[watchlock.Lock, watchlock.Hold], redis.lock.Lock):
    """A lock that never re-enters, and whose waiters are woken in order, so `sleep` is unused.

    Inside `with`, the watchdog renews it, and `timeout` is how long it outlives a dead process.
    After `acquire()`, it lasts for `timeout`, or until released, whatever becomes of the process.
    """

    _client_class = watchlock.Client
    _clients = weakref.WeakKeyDictionary()  # noqa: RUF012

    def __enter__(self) -> Self:
        if self._take(self._token(None), self._wait(None, None), is_renewed=True):
            return self
        raise self._error(LockError, "Unable to acquire lock within the time specified")

    def acquire(
        self,
        sleep: float | None = None,
        blocking: bool | None = None,
        blocking_timeout: float | None = None,
        token: Token | None = None,
    ) -> bool:
        """Says whether it got the lock in time. An interruption leaves nothing held."""
        return self._take(self._token(token), self._wait(blocking, blocking_timeout))

    def locked(self) -> bool:
        """Whether anybody holds the key, with this class or with redis-py's."""
        with self._their_errors():
            return self._lock().status().locked

    def owned(self) -> bool:
        """Asks Redis whether this lock's token holds the key."""
        token = getattr(self.local, "token", None)
        with self._their_errors():
            hold = None if token is None else self._find(token)
            return hold is not None and self._lock().status().token == hold.token

    def do_acquire(self, token: Token) -> bool:
        """Makes one attempt."""
        return self._take(self._token(token), 0)

    def do_release(self, expected_token: Token) -> None:
        """Releases the hold of this token, which `acquire()` may have taken in another process."""
        with self._their_errors("release"):
            self._required(self._find(expected_token), "release").release()

    def do_extend(self, additional_time: float, replace_ttl: bool) -> Literal[True]:
        """Makes the lock last longer. Unlike redis-py's, it never shortens one."""
        if not self.timeout:
            raise self._not_owned("extend")
        return self._prolong("extend", additional_time, replace_ttl)

    def do_reacquire(self) -> Literal[True]:
        """Makes the lock last for at least `timeout` from now."""
        return self._prolong("reacquire", self.timeout or 0, replace_ttl=True)

    def _take(self, token: bytes, wait: float | None, is_renewed: bool = False) -> bool:
        with self._their_errors():
            lock = self._renewed(wait) if is_renewed else self._leased(token, wait)
            try:
                self._keep(token, lock.acquire(), is_renewed)
            except watchlock.Busy:
                return False
        return True

    def _find(self, token: Token) -> watchlock.Hold | None:
        return self._kept(token) or self._leased(token).resume()

    def _prolong(self, action: str, seconds: float, replace_ttl: bool) -> Literal[True]:
        with self._their_errors(action):
            hold = self._required(self._find(self.local.token), action)
            left = self._time_left(hold, self._lock().status(), action)
            hold.extend(lease_of(seconds + (0 if replace_ttl else left)))
        return True


class Redis(redis.Redis):
    """A client whose `lock()` gives a `Lock`, for django-redis's `REDIS_CLIENT_CLASS`."""

    lock = functools.partialmethod(redis.Redis.lock, lock_class=Lock)
