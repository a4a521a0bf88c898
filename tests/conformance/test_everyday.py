"""Extending a hold, skipping a busy lock, and finding the current hold."""

import pytest

from harness import raises, throughout

from .support import LONGER, TIMEOUT, single_process


@single_process
@pytest.mark.parametrize("limit", ["lease", "max_hold"])
def test_an_extended_hold_outlives_its_limit_and_ends_at_the_new_one(connect, name, limit):
    client = connect(watchdog_timeout=TIMEOUT)
    hold = client.lock_all([name, f"{name}-2"], **{limit: TIMEOUT}).acquire()
    hold.extend(TIMEOUT * 2.5)
    throughout(LONGER, lambda: hold.held and client.lock(f"{name}-2").status()["locked"])
    hold.wait_for_loss()
    with raises("LOCK_LOST", reason=limit):
        hold.extend(60)
    assert client.lock(name, wait=10).acquire()


@single_process
def test_extending_never_shortens_and_leaves_a_renewed_hold_alone(connect, name):
    client = connect()
    hold = client.lock(name, lease=100).acquire()
    hold.extend(0.01)
    assert 50 < client.lock(name).status()["time_left"] <= 100
    hold.extend(1000)
    assert 900 < client.lock(name).status()["time_left"] <= 1000
    with raises("INVALID_ARGUMENT", "10 years"):
        hold.extend(1e10)

    client.lock(f"{name}-2").acquire().extend(1000)
    assert client.lock(f"{name}-2").status()["time_left"] <= 30


def test_extending_spares_the_next_holder(connect, redis, name):
    client = connect()
    hold = client.lock(name, lease=100).acquire()
    redis.delete(name)
    client.lock(name, lease=50).acquire()
    with raises("LOCK_LOST", reason="removed"):
        hold.extend(1000)
    assert not hold.held
    assert client.lock(name).status()["time_left"] <= 50


@single_process
def test_run_if_free_skips_a_busy_lock_without_queueing(connect, name):
    lock = connect().lock(name, min_hold=60)
    scope = lock.enter(if_free=True)
    assert lock.start_scope(if_free=True).call.result() is None
    assert scope.leave("ran") == "ran"
    skipped = lock.start_scope(if_free=True)
    assert (skipped.call.result(), skipped.has_entered) == (None, False)
    assert lock.status()["waiters"] == 0


@single_process
def test_the_current_hold_is_the_innermost_scope_of_that_client(connect, name):
    client, other = connect(), connect()
    client.lock(f"{name}-bare").acquire()
    assert client.current_hold() is None
    outer = client.lock(name).enter()
    inner = client.start_once(name, inside=outer).entered()
    assert client.current_hold(inside=inner) == inner.hold.token
    assert other.current_hold(inside=inner) is None
    inner.leave()
    assert client.current_hold(inside=outer) == outer.hold.token


@single_process
def test_the_current_hold_of_a_name_is_found_through_other_scopes(connect, name):
    client = connect()
    outer = client.lock_all([f"{name}-a", f"{name}-b"]).enter()
    middle = client.lock(name).enter(inside=outer)
    key = client.start_once(f"{name}-key", inside=middle).entered()
    # A key that is spelt like a lock does not hide it.
    inner = client.start_once(name, inside=key).entered()
    for suffix, scope in [("-a", outer), ("-b", outer), ("", middle), ("-key", key)]:
        assert client.current_hold(inside=inner, name=name + suffix) == scope.hold.token
    assert client.current_hold(inside=inner, name=f"{name}-other") is None
    assert connect().current_hold(inside=inner, name=name) is None
    for scope in (inner, key, middle):
        scope.leave()
    assert client.current_hold(inside=outer, name=name) is None
