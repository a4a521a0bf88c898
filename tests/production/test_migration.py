"""The real redis-py `Lock`, django-redis and npm `redlock`, on the same key as watchlock."""

import asyncio
from pathlib import Path

import pytest
import redis
import redis.asyncio
from django.conf import settings
from django_redis.cache import RedisCache

import watchlock
import watchlock.redis_py.aio
from harness import RemoteError, Worker, throughout

from .support import queue_up, run_javascript, unique
from .topologies import Cluster


@pytest.fixture(params=["redis-py", "redlock"])
def try_old_lock(request, started, server):
    """Makes one attempt with the other library, and gives something to release, or None."""
    if request.param == "redlock":
        command = ["node", Path(__file__).parent / "redlock/holder.mjs"]
        client = started(Worker("redlock", command)).client(server.url)
        return lambda name: client.lock(name).try_acquire()

    def attempt(name):
        lock = server.admin.lock(name, timeout=30)
        return lock if lock.acquire(blocking=False) else None

    return attempt


def test_their_holder_keeps_watchlock_waiting(connect, server, try_old_lock):
    for client in connect(server):
        name = unique()
        theirs, ours = try_old_lock(name), client.lock(name)
        assert ours.try_acquire() is None
        assert ours.status()["kind"] == "foreign"
        waiter = queue_up(ours)
        throughout(0.3, lambda waiter=waiter: not waiter.done)
        theirs.release()
        assert waiter.result().held


def test_a_watchlock_holder_keeps_them_out_and_is_not_disturbed(connect, server, try_old_lock):
    for client in connect(server):
        name = unique()
        hold = client.lock(name).acquire()
        assert try_old_lock(name) is None
        assert client.lock(name).status()["token"] == hold.token
        hold.release()
        try_old_lock(name).release()


def test_their_late_release_does_not_free_a_watchlock_hold(connect, server, try_old_lock):
    for client in connect(server):
        name = unique()
        theirs = try_old_lock(name)
        server.admin.delete(name)
        hold = client.lock(name).acquire()
        with pytest.raises((redis.ResponseError, RemoteError), match=r"WRONGTYPE|Unable to fully"):
            theirs.release()
        assert client.lock(name).status()["token"] == hold.token


def test_redlock_4_and_5_on_a_client_with_a_key_prefix(server):
    run_javascript("../redlock/prefixed.mjs", server.url)


def test_djangos_cache_lock(server):
    if not settings.configured:
        settings.configure()
    cache = RedisCache(f"{server.url}/1", {"KEY_PREFIX": "shop"})
    theirs = cache.lock("report", timeout=30)
    with watchlock.Client.from_redis(cache.client.get_client()) as client:
        ours = client.lock(cache.make_key("report"))
        with theirs:
            assert ours.try_acquire() is None
        with ours:
            assert not theirs.acquire(blocking=False)


def test_the_redis_py_classes_on_a_cluster():
    async def in_a_task(url):
        theirs = redis.asyncio.RedisCluster.from_url(url)
        async with theirs, theirs.lock("report", lock_class=watchlock.redis_py.aio.Lock) as lock:
            assert await lock.owned() and not await theirs.lock("report").acquire(False)

    with Cluster() as cluster:
        with cluster.admin.lock("report", lock_class=watchlock.redis_py.Lock) as lock:
            assert lock.owned() and not cluster.admin.lock("report").acquire(blocking=False)
        asyncio.run(in_a_task(cluster.url))


def test_redis_py_cannot_ask_about_a_watchlock_key(server):
    theirs = server.admin.lock("report")
    with watchlock.Client(server.url) as client, client.lock("report"):
        for ask in (theirs.locked, theirs.owned):
            with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
                ask()
