"""The real redis-py `Lock` and npm `redlock`, on the same key as watchlock."""

from pathlib import Path

import pytest
import redis

from harness import RemoteError, Worker, throughout

from .support import queue_up, unique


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
