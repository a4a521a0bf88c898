"""`watchlock.redis_py`. Each test that takes `make` runs on the blocking and the asyncio class."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis.asyncio as redis_asyncio
from django.conf import settings
from django_redis.cache import RedisCache
from redis import Redis
from redis.exceptions import ConnectionError, DataError, LockError, LockNotOwnedError

from harness import RedisServer, eventually
from watchlock.redis_py import Lock, aio


class Awaited:
    """Lets a blocking test drive the asyncio class."""

    def __init__(self, lock):
        self._lock = lock

    def __getattr__(self, name):
        async def call(*arguments, **options):
            return await member(*arguments, **options)

        member = getattr(self._lock, name)
        return (lambda *a, **k: asyncio.run(call(*a, **k))) if inspect.ismethod(member) else member

    def __enter__(self):
        self.__getattr__("__aenter__")()
        return self

    def __exit__(self, *error):
        self.__getattr__("__aexit__")(*error)


@pytest.fixture(params=["blocking", "asyncio"])
def make(request, server, name):
    """Each lock has a client of its own, as it would in another process."""

    def make(url=server.url, name=name, **options):
        if request.param == "blocking":
            return Redis.from_url(url).lock(name, lock_class=Lock, **options)
        return Awaited(redis_asyncio.Redis.from_url(url).lock(name, lock_class=aio.Lock, **options))

    return make


def test_it_shares_its_key_with_the_original(make, redis, name):
    ours, theirs = make(blocking_timeout=0.02), redis.lock(name, timeout=30)
    with theirs:
        assert ours.locked() and not ours.owned() and not ours.acquire()
        with pytest.raises(LockError) as raised, ours:
            pass
        assert raised.value.lock_name == name
    with ours:
        assert ours.owned() and not theirs.acquire(blocking=False)
    assert not ours.locked() and ours.hold is None


@pytest.mark.parametrize("token", [None, "worker", b"\xff"])
def test_nothing_re_enters_even_with_the_same_token(make, token):
    lock = make(blocking=False)
    assert lock.acquire(token=token)
    assert not lock.acquire(token=token) and not make(blocking=False).acquire(token=token)
    lock.release()
    with lock:
        assert not lock.acquire(token=token)


def test_with_is_renewed_and_a_bare_acquire_expires(make, name):
    bare = make(name=f"{name}-bare", timeout=1.2)
    with make(timeout=1) as renewed:
        assert bare.acquire()
        eventually(lambda: not bare.locked())
        assert renewed.owned() and renewed.extend(5) and renewed.reacquire()
    with pytest.raises(LockNotOwnedError):
        bare.release()


def test_extend_adds_to_what_is_left_or_counts_from_now(make, redis, name):
    lock = make(timeout=100)
    assert lock.acquire() and lock.extend(100)
    assert 150 < redis.ttl(name) <= 200
    assert lock.extend(300, replace_ttl=True) and lock.extend(-1) and lock.reacquire()
    assert 250 < redis.ttl(name) <= 300


@pytest.mark.parametrize("call", ["release", "reacquire", "extend"])
def test_a_lock_that_was_taken_away_is_not_owned(make, redis, name, call):
    lock = make(timeout=100)
    lock.acquire()
    redis.set(name, "another's")
    with pytest.raises(LockNotOwnedError):
        getattr(lock, call)(*[1] * (call == "extend"))
    assert not lock.owned() and redis.exists(name)


def test_a_bare_acquire_outlives_its_process_and_its_token_releases_it(make, python, server, name):
    program = f"""
import redis, watchlock.redis_py
watchlock.redis_py.Lock(redis.Redis.from_url("{server.url}"), "{name}").acquire(token="job-7")"""
    assert python("-c", program).wait() == 0
    lock = make(timeout=10)
    with pytest.raises(LockNotOwnedError):
        lock.do_release("job-8")
    lock.local.token = "job-7"
    assert lock.owned()
    lock.release()
    assert not lock.locked()


def test_waiters_are_woken_in_order_with_rising_tokens(make, client, name):
    def turn():
        with make(sleep=1000) as lock:
            return lock.hold.token

    turns = []
    with ThreadPoolExecutor(3) as pool, make():
        for _ in range(3):
            turns.append(pool.submit(turn))
            eventually(lambda: client.lock(name).status().waiters == len(turns))
    first, second, third = (each.result() for each in turns)
    assert first < second < third


def test_failures_are_redis_pys_but_not_those_of_a_busy_lock(make):
    with pytest.raises(DataError, match="name"):
        make(name="").acquire()
    with RedisServer() as server, pytest.raises(ConnectionError):
        server.admin.config_set("requirepass", "secret")
        make(server.url).acquire()


def test_django_redis_needs_one_setting(server, name):
    if not settings.configured:
        settings.configure()
    options = {"OPTIONS": {"REDIS_CLIENT_CLASS": "watchlock.redis_py.Redis"}}
    with RedisCache(server.url, options).lock(name, timeout=30) as lock:
        assert lock.hold.name == f":1:{name}"
        assert not RedisCache(server.url, {}).lock(name).acquire(blocking=False)
