"""The Python worker of the benchmarks, blocking and asyncio; see bench/README.md."""

import asyncio
import functools
import itertools
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any
from urllib.parse import urlsplit

import redis
import redis.asyncio
import redis_lock

import watchlock
import watchlock.aio
import watchlock.redis_py

SUBJECT, URL = sys.argv[1:3]
POLL = int(sys.argv[3]) / 1000 or 0.1
REPLICAS = os.environ.get("REPLICAS")


def now() -> int:
    return time.monotonic_ns() // 1000


def say(*numbers: Iterable[int]) -> None:
    print(*itertools.chain(*numbers), flush=True)


def is_cluster() -> bool:
    return bool(redis.from_url(URL).info("cluster")["cluster_enabled"])


class Floor:
    """Two PINGs on a raw socket."""

    def __init__(self) -> None:
        self.socket = socket.create_connection((urlsplit(URL).hostname, urlsplit(URL).port or 0))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def __enter__(self, *_: object) -> None:
        self.socket.send(b"*1\r\n$4\r\nPING\r\n")
        self.socket.recv(16)

    __exit__ = __enter__


class Awaited(redis.lock.Lock):
    """redis-py's lock, followed by WAIT."""

    def __enter__(self) -> None:
        self.acquire()
        self.redis.wait(1, 1000)


class AwaitedAsync(redis.asyncio.lock.Lock):
    async def __aenter__(self) -> None:
        await self.acquire()
        await self.redis.wait(1, 1000)


def lock_maker() -> Callable[[str], Any]:
    if SUBJECT == "watchlock-redis-py":
        return functools.partial(
            redis.from_url(URL).lock, timeout=10, lock_class=watchlock.redis_py.Lock
        )
    if SUBJECT.startswith("watchlock"):
        api: Any = watchlock.aio if SUBJECT.endswith("asyncio") else watchlock
        ours = api.Client(URL, replicas=0 if REPLICAS == "ignored" else None)
        return (lambda name: ours.rw_lock(name).write()) if "write" in SUBJECT else ours.lock
    if SUBJECT == "floor":
        floor = Floor()
        return lambda _: floor
    module: Any = redis.asyncio if SUBJECT == "redis-py-asyncio" else redis
    client = (module.RedisCluster if is_cluster() else module.Redis).from_url(URL)
    if SUBJECT == "python-redis-lock":
        return lambda name: redis_lock.Lock(client, name, expire=60, auto_renewal=True)
    kind = (Awaited if module is redis else AwaitedAsync) if REPLICAS == "awaited" else None
    return lambda name: client.lock(name, timeout=10, sleep=POLL, lock_class=kind)


def call_maker() -> Callable[[], object] | None:
    """For the forms that are a call, and not a `with`."""
    client, numbers = watchlock.Client(URL), itertools.count()
    if SUBJECT == "watchlock-once":
        return lambda: client.once(f"once:{os.getpid()}:{next(numbers)}", lambda _: 1, keep=1)
    if SUBJECT == "watchlock-decorator":
        decorated = functools.cache(lambda thread: client.lock(f"call:{thread}")(lambda: None))
        return lambda: decorated(threading.get_ident())()
    return None


class Blocking:
    def __init__(self, lock: Callable[[str], AbstractContextManager[Any]]) -> None:
        self.lock = lock
        self.call = call_maker() if SUBJECT.startswith("watchlock-") else None
        self.held: list[watchlock.Hold] = []

    def pairs(self, tasks: str, ms: str) -> None:
        def repeat(task: int) -> int:
            lock, name, count = self.lock, f"pair:{os.getpid()}:{task}", 0
            while self.call and time.monotonic() < end:
                self.call()
                count += 1
            while time.monotonic() < end:
                with lock(name):
                    count += 1
            return count

        started, end = now(), time.monotonic() + int(ms) / 1000
        with ThreadPoolExecutor(int(tasks)) as pool:
            say([sum(pool.map(repeat, range(int(tasks)))), now() - started])

    def hot(self, name: str, tasks: str, ms: str) -> None:
        def repeat(_: int) -> list[int]:
            waits = []
            while (asked := now()) - started < int(ms) * 1000:
                with self.lock(name):
                    waits.append(now() - asked)
                    time.sleep(0.001)
            return waits

        started = now()
        with ThreadPoolExecutor(int(tasks)) as pool:
            waits = list(pool.map(repeat, range(int(tasks))))
        say([now() - started], map(len, waits), *waits)

    def turn(self, name: str, ms: str) -> None:
        with self.lock(name):
            say([now()])
            time.sleep(int(ms) / 1000)
            released_at = now()
        say([released_at])

    def hold(self, count: str, timeout_ms: str) -> None:
        client, started = watchlock.Client(URL, watchdog_timeout=int(timeout_ms) / 1000), now()
        self.held = [client.lock(f"held:{number}").acquire() for number in range(int(count))]
        say([now() - started])

    def free(self) -> None:
        kept = [hold for hold in self.held if hold.held]
        for hold in kept:
            hold.release()
        say([len(kept)])


class Asyncio:
    def __init__(self, lock: Callable[[str], AbstractAsyncContextManager[Any]]) -> None:
        self.lock = lock

    async def pairs(self, tasks: str, ms: str) -> None:
        async def repeat(task: int) -> int:
            lock, name, count = self.lock, f"pair:{os.getpid()}:{task}", 0
            while time.monotonic() < end:
                async with lock(name):
                    count += 1
            return count

        started, end = now(), time.monotonic() + int(ms) / 1000
        say([sum(await asyncio.gather(*map(repeat, range(int(tasks))))), now() - started])

    async def hot(self, name: str, tasks: str, ms: str) -> None:
        async def repeat(_: int) -> list[int]:
            waits = []
            while (asked := now()) - started < int(ms) * 1000:
                async with self.lock(name):
                    waits.append(now() - asked)
                    await asyncio.sleep(0.001)
            return waits

        started = now()
        waits = await asyncio.gather(*map(repeat, range(int(tasks))))
        say([now() - started], map(len, waits), *waits)

    async def turn(self, name: str, ms: str) -> None:
        async with self.lock(name):
            say([now()])
            await asyncio.sleep(int(ms) / 1000)
            released_at = now()
        say([released_at])


async def serve_asyncio() -> None:
    worker = Asyncio(lock_maker())
    while line := await asyncio.to_thread(sys.stdin.readline):
        name, *words = line.split()
        await getattr(worker, name)(*words)


def serve_blocking() -> None:
    worker = Blocking(lock_maker())
    for name, *words in map(str.split, sys.stdin):
        getattr(worker, name)(*words)


if SUBJECT.endswith("asyncio"):
    asyncio.run(serve_asyncio())
else:
    serve_blocking()
