"""An owner that the caller names: its hold is shared by every client that knows the name."""

import pytest

from harness import raises, throughout

from .support import MOMENT, queue_up, single_process, wait_until_free

ORDER = {"owner": "order-7", "lease": 60}
KINDS = {
    "lock": lambda client, name, **options: client.lock(name, **options),
    "write": lambda client, name, **options: client.write(name, **options),
    "permits": lambda client, name, **options: client.semaphore(name, 2, count=2, **options),
    "all": lambda client, name, **options: client.lock_all([name, f"{name}-2"], **options),
}


@single_process
@pytest.mark.parametrize("kind", KINDS)
def test_an_owner_gets_the_same_hold_from_any_client_and_either_releases_it(connect, name, kind):
    make = KINDS[kind]
    first = make(connect(), name, **ORDER).acquire()
    again = make(connect(), name, **ORDER).acquire()
    resumed = make(connect(), name, **ORDER).resume()
    assert first.tokens == again.tokens == resumed.tokens
    other = make(connect(), name, owner="order-8", lease=60)
    assert (other.resume(), other.try_acquire()) == (None, None)
    waiter = queue_up(other)
    resumed.release()
    successor = waiter.result()
    assert successor.token > first.token
    with raises("LOCK_LOST"):
        first.release()
    assert other.resume().token == successor.token


@single_process
def test_resuming_never_takes_a_free_lock(connect, name):
    lock = connect().lock(name, **ORDER)
    assert lock.resume() is None
    assert not lock.status()["locked"]


@single_process
def test_only_acquiring_and_extending_prolong_an_owners_lease(connect, name):
    connect().lock(name, **ORDER).acquire()
    lock = connect().lock(name, owner="order-7", lease=600)
    resumed = lock.resume()
    assert lock.status()["time_left"] <= 60
    resumed.extend(120)
    assert 60 < lock.status()["time_left"] <= 120
    lock.acquire()
    assert lock.status()["time_left"] > 120


@single_process
def test_an_owners_hold_ends_with_its_lease(connect, name):
    lock = connect().lock(name, owner="order-7", lease=MOMENT)
    lock.acquire().wait_for_loss()
    wait_until_free(lock)
    assert lock.resume() is None


@single_process
@pytest.mark.parametrize("is_dropped", [False, True])
def test_neither_a_drop_nor_a_close_releases_an_owners_hold(connect, worker, name, is_dropped):
    client = connect()
    hold = client.lock(name, **ORDER).acquire()
    if is_dropped:
        hold.drop()
    # Far longer than the test waits.
    client.close(grace=3600)
    assert connect().lock(name, **ORDER).resume().token == hold.token
    assert name not in worker.stderr


def test_an_owners_hold_outlives_its_process_and_its_language(
    connect, spawn, bindings, binding, name
):
    theirs = spawn(bindings[bindings.index(binding) - 1])
    token = theirs.lock(name, **ORDER).acquire().token
    theirs.worker.kill()
    resumed = connect().lock(name, **ORDER).resume()
    assert resumed.token == token
    resumed.release()
    assert connect().lock(name).try_acquire().token > token


@single_process
def test_the_end_of_a_scope_releases_an_owners_hold(connect, name):
    connect().lock(name, **ORDER).acquire()
    lock = connect().lock(name, **ORDER)
    lock.enter().leave()
    assert not lock.status()["locked"]


@single_process
def test_without_reentry_an_owner_waits_for_its_own_hold(connect, name):
    lock = connect().lock(name, **ORDER, reentrant=False)
    first = lock.acquire()
    second = lock.start_acquire()
    throughout(MOMENT, lambda: not second.done)
    first.release()
    assert second.result().token > first.token


@single_process
def test_what_an_owner_cannot_do_is_refused(connect, name):
    client = connect()
    with raises("INVALID_ARGUMENT", "owner", "lease"):
        client.lock(name, owner="order-7").acquire()
    with raises("INVALID_ARGUMENT", "owner", "empty"):
        client.lock(name, owner="", lease=60).acquire()
    with raises("INVALID_ARGUMENT", "resume", "owner"):
        client.lock(name, lease=60).resume()
    assert not client.lock(name).status()["locked"]
    hold = client.lock(name, **ORDER).acquire()
    with raises("INVALID_ARGUMENT", "owner"):
        hold.detach()
    assert hold.held
