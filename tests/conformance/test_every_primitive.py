"""What all primitives have in common, since each gives the same kind of hold."""

import pytest

from harness import raises, throughout

from .support import (
    LONGER,
    TIMEOUT,
    cancel,
    queue_up,
    single_process,
    wait_for_waiters,
    wait_until_free,
)

PRIMITIVES = {
    "lock": lambda client, name, **options: client.lock(name, **options),
    "read": lambda client, name, **options: client.read(name, **options),
    "write": lambda client, name, **options: client.write(name, **options),
    "semaphore": lambda client, name, **options: client.semaphore(name, 3, count=2, **options),
    "all": lambda client, name, **options: client.lock_all([name, f"{name}-b"], **options),
}
# What each is kept out by and keeps out, where that is not its own like.
RIVALS = {"read": "write", "all": "lock"}


@pytest.fixture(params=PRIMITIVES)
def kind(request):
    return request.param


@pytest.fixture
def make(kind, name):
    return lambda client, **options: PRIMITIVES[kind](client, name, **options)


@pytest.fixture
def rival(connect, kind, name):
    return PRIMITIVES[RIVALS.get(kind, kind)](connect(), name)


@single_process
def test_the_watchdog_keeps_it_until_it_is_removed(connect, make, rival):
    hold = make(connect(watchdog_timeout=TIMEOUT)).acquire()
    throughout(LONGER, lambda: rival.try_acquire() is None)
    assert hold.held
    assert rival.force_release(token=hold.token)
    hold.wait_for_loss()
    with raises("LOCK_LOST", reason="removed"):
        hold.release()


@single_process
def test_a_lease_ends_it_and_the_next_token_is_larger(connect, make, rival):
    hold = make(connect(), lease=1).acquire()
    assert rival.acquire().token > hold.token
    with raises("LOCK_LOST", reason="lease"):
        hold.check()


@single_process
def test_waiters_time_out_cancel_or_are_served(connect, make, rival):
    client, hold = connect(), rival.acquire()
    assert make(client).try_acquire() is None
    with raises("BUSY"):
        make(client, wait=0.5).acquire()
    wait_for_waiters(rival, 0)

    leaver = make(client).start_acquire(cancellable=True)
    wait_for_waiters(rival, 1)
    stayer = make(client).start_scope()
    wait_for_waiters(rival, 2)
    assert cancel(leaver)
    hold.release()
    assert stayer.entered().hold.token > hold.token
    stayer.leave()
    wait_until_free(rival)


def test_every_key_expires_and_none_but_tokens_outlasts_it(connect, redis, make, rival, name):
    hold = make(connect()).acquire()
    waiter = queue_up(rival)
    assert all(redis.pttl(key) != -1 for key in redis.scan_iter(f"*{name}*"))
    hold.release()
    waiter.result().release()
    assert [key for key in redis.scan_iter(f"*{name}*") if "token" not in key] == []


@single_process
def test_a_name_in_use_as_another_kind_is_refused(connect, make, kind, name):
    family = {"read": "write", "all": "lock"}
    client = connect()
    hold = make(client).acquire()
    for other, make_other in PRIMITIVES.items():
        if family.get(other, other) != family.get(kind, kind):
            with raises("INVALID_ARGUMENT", name):
                make_other(client, name).acquire()
    hold.release()
