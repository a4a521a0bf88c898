"""The `Lock` of `redis.asyncio`, on watchlock. It is `watchlock.redis_py.Lock`, awaited."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Literal

import redis.asyncio.lock
from redis.exceptions import LockError, LockNotOwnedError

import watchlock.aio

from ._base import BaseLock, Token, lease_of

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["Lock", "LockError", "LockNotOwnedError"]


class Lock(BaseLock[watchlock.aio.Lock, watchlock.aio.Hold], redis.asyncio.lock.Lock):
    """Renewed inside `async with`. As with redis-py's, a loss does not cancel the body."""

    _client_class = watchlock.aio.Client
    _clients = weakref.WeakKeyDictionary()  # noqa: RUF012

    async def __aenter__(self) -> Self:
        if await self._take(self._token(None), self._wait(None, None), is_renewed=True):
            return self
        raise self._error(LockError, "Unable to acquire lock within the time specified")

    async def acquire(
        self,
        blocking: bool | None = None,
        blocking_timeout: float | None = None,
        token: Token | None = None,
        *,
        sleep: float | None = None,
    ) -> bool:
        """Says whether it got the lock in time. Cancelling leaves nothing held."""
        return await self._take(self._token(token), self._wait(blocking, blocking_timeout))

    async def locked(self) -> bool:
        """Whether anybody holds the key, with this class or with redis-py's."""
        with self._their_errors():
            return (await self._lock().status()).locked

    async def owned(self) -> bool:
        """Asks Redis whether this lock's token holds the key."""
        token = getattr(self.local, "token", None)
        with self._their_errors():
            hold = None if token is None else await self._find(token)
            return hold is not None and (await self._lock().status()).token == hold.token

    async def do_acquire(self, token: Token) -> bool:
        """Makes one attempt."""
        return await self._take(self._token(token), 0)

    async def do_release(self, expected_token: Token) -> None:
        """Releases the hold of this token, which `acquire()` may have taken in another process."""
        with self._their_errors("release"):
            await self._required(await self._find(expected_token), "release").release()

    async def do_extend(self, additional_time: float, replace_ttl: bool) -> Literal[True]:
        """Makes the lock last longer. Unlike redis-py's, it never shortens one."""
        if not self.timeout:
            raise self._not_owned("extend")
        return await self._prolong("extend", additional_time, replace_ttl)

    async def do_reacquire(self) -> Literal[True]:
        """Makes the lock last for at least `timeout` from now."""
        return await self._prolong("reacquire", self.timeout or 0, replace_ttl=True)

    async def _take(self, token: bytes, wait: float | None, is_renewed: bool = False) -> bool:
        with self._their_errors():
            lock = self._renewed(wait) if is_renewed else self._leased(token, wait)
            try:
                self._keep(token, await lock.acquire(), is_renewed)
            except watchlock.Busy:
                return False
        return True

    async def _find(self, token: Token) -> watchlock.aio.Hold | None:
        return self._kept(token) or await self._leased(token).resume()

    async def _prolong(self, action: str, seconds: float, replace_ttl: bool) -> Literal[True]:
        with self._their_errors(action):
            hold = self._required(await self._find(self.local.token), action)
            left = self._time_left(hold, await self._lock().status(), action)
            await hold.extend(lease_of(seconds + (0 if replace_ttl else left)))
        return True
