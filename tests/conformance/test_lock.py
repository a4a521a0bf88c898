"""The plain lock: its layout in Redis, its options, its status and its tokens."""

import socket
import time

import pytest

from harness import eventually, raises, throughout

from .support import LONGER, MOMENT, TIMEOUT, is_rising, queue_up, single_process, wait_until_free


@single_process
def test_a_held_lock_keeps_others_out_until_it_is_released(connect, name):
    mine, theirs = connect().lock(name), connect().lock(name)
    hold = mine.acquire()
    assert (hold.name, hold.held) == (name, True)
    hold.check()
    assert theirs.try_acquire() is None
    hold.release()
    assert not hold.held
    assert theirs.try_acquire().held


@single_process
def test_a_second_release_is_harmless(connect, name):
    lock = connect().lock(name)
    first = lock.acquire()
    first.release()
    second = lock.acquire()
    first.release()
    nested = second.reenter()
    nested.release()
    nested.release()
    assert lock.status()["token"] == second.token


@single_process
def test_a_released_hold_cannot_be_checked_or_reentered(connect, name):
    hold = connect().lock(name).acquire()
    hold.release()
    with raises("LOCK_LOST"):
        hold.check()
    with raises("LOCK_LOST"):
        hold.reenter()
    assert hold.loss_signals == 0


@single_process
def test_a_scope_holds_the_lock_for_its_body(connect, name):
    lock = connect().lock(name)
    scope = lock.enter()
    assert lock.status()["token"] == scope.hold.token
    assert scope.leave("done") == "done"
    assert not lock.status()["locked"]


def test_the_lock_is_redissons_hash_with_a_30_s_lease(connect, redis, name):
    hold = connect().lock(name).acquire()
    fields = redis.hgetall(name)
    (owner,) = (field for field in fields if field[0] in "0123456789abcdef")
    client_id, number = owner.split(":")
    assert (len(client_id), number.isdigit(), fields[owner]) == (36, True, "1")
    assert 20_000 < redis.pttl(name) <= 30_000
    hold.reenter()
    eventually(lambda: redis.hget(name, owner) == "2")


@single_process
def test_status_describes_the_holder_and_the_queue(connect, name):
    lock = connect().lock(name)
    free = lock.status()
    assert (free["locked"], free["hold_count"], free["waiters"]) == (False, 0, 0)
    assert [free[key] for key in ("kind", "holder", "token", "time_left")] == [None] * 4

    hold = lock.acquire()
    queue_up(connect().lock(name))
    status = lock.status()
    assert (status["locked"], status["kind"], status["token"]) == (True, "lock", hold.token)
    assert (status["hold_count"], status["waiters"]) == (1, 1)
    assert 20 < status["time_left"] <= 30
    assert 0 <= status["age"] < 10
    assert [each["token"] for each in status["holders"]] == [hold.token]


def test_status_names_the_holders_process(connect, worker, name):
    lock = connect().lock(name)
    lock.acquire()
    assert lock.status()["holder"] == {
        "host": socket.gethostname(),
        "pid": worker.pid,
        "label": None,
    }


@single_process
def test_force_release_frees_the_lock_and_its_holder_is_told(connect, name):
    hold = connect(watchdog_timeout=TIMEOUT).lock(name).acquire()
    theirs = connect().lock(name)
    waiter = queue_up(theirs)
    assert theirs.force_release() is True
    successor = waiter.result()
    hold.wait_for_loss()
    with raises("LOCK_LOST", name, reason="removed"):
        hold.release()
    assert theirs.status()["token"] == successor.token > hold.token


@single_process
def test_force_release_with_a_token_frees_only_that_hold(connect, name):
    lock = connect().lock(name)
    assert lock.force_release() is False
    hold = lock.acquire()
    assert lock.force_release(token=hold.token - 1) is False
    assert lock.status()["locked"]
    assert lock.force_release(token=hold.token) is True
    assert not lock.status()["locked"]


@single_process
def test_min_hold_keeps_a_released_lock_taken(connect, name):
    started = time.monotonic()
    hold = connect().lock(name, min_hold=1).acquire()
    hold.release()
    assert not hold.held
    connect().lock(name).acquire()
    assert time.monotonic() - started >= 0.95


@single_process
def test_min_hold_that_has_passed_delays_nothing(connect, name):
    lock = connect().lock(name, min_hold=0.1)
    hold = lock.acquire()
    time.sleep(MOMENT)
    hold.release()
    assert not lock.status()["locked"]


@single_process
def test_max_hold_ends_a_renewed_hold(connect, name):
    started = time.time()
    hold = connect(watchdog_timeout=TIMEOUT).lock(name, max_hold=LONGER).acquire()
    connect().lock(name).acquire()
    assert not hold.held
    assert hold.wait_for_loss() - started > LONGER * 0.9
    with raises("LOCK_LOST", reason="max_hold"):
        hold.check()


@single_process
def test_a_lock_may_override_the_watchdog_timeout(connect, name):
    lock = connect().lock(name, watchdog_timeout=TIMEOUT)
    hold = lock.acquire()
    throughout(LONGER, lambda: lock.status()["time_left"] <= TIMEOUT)
    hold.release()


def test_a_prefix_comes_before_every_key(connect, redis, name):
    prefixed = connect(prefix="app:").lock(name)
    assert prefixed.acquire().name == name
    queue_up(prefixed)
    keys = [key for key in redis.scan_iter() if name in key]
    assert f"app:{name}" in keys
    assert all(key.startswith("app:") for key in keys)
    assert connect().lock(name).try_acquire()
    assert connect().lock(f"app:{name}").try_acquire() is None


@single_process
def test_tokens_rise_from_grant_to_grant(connect, name):
    locks, tokens = [connect().lock(name), connect().lock(name)], []
    for lock in locks * 10:
        hold = lock.acquire()
        tokens.append(hold.token)
        assert hold.tokens == {name: hold.token}
        hold.release()
    assert is_rising(tokens)
    assert all(isinstance(token, int) and 0 < token < 2**53 for token in tokens)


def test_tokens_rise_after_redis_forgets_everything(connect, redis, name):
    before = connect().lock(name).acquire()
    redis.flushall()
    assert connect().lock(name).acquire().token > before.token


def test_an_idle_name_leaves_only_a_token_that_expires(connect, redis, name):
    lock = connect().lock(name)
    hold = lock.acquire()
    waiter = queue_up(lock)
    assert all(redis.pttl(key) != -1 for key in redis.scan_iter(f"*{name}*"))
    hold.release()
    waiter.result().release()
    eventually(lambda: len(list(redis.scan_iter(f"*{name}*"))) == 1)
    (key,) = redis.scan_iter(f"*{name}*")
    assert "token" in key
    assert 0 < redis.pttl(key) <= 61_000


@pytest.mark.parametrize("expires", [True, False], ids=["expiring", "permanent"])
def test_a_string_at_the_key_is_a_foreign_holder(connect, redis, name, expires):
    redis.set(name, "theirs")
    lock = connect().lock(name)
    waiter = queue_up(lock)
    assert (lock.status()["kind"], lock.status()["time_left"]) == ("foreign", None)
    throughout(MOMENT, lambda: not waiter.done and redis.get(name) == "theirs")
    redis.pexpire(name, 200) if expires else redis.delete(name)
    assert waiter.result().held


@single_process
def test_a_lease_runs_out_and_is_never_renewed(connect, name):
    lock = connect(watchdog_timeout=0.6).lock(name, lease=TIMEOUT)
    started = time.time()
    hold = lock.acquire()
    wait_until_free(lock)
    assert not hold.held
    assert hold.wait_for_loss() - started > TIMEOUT * 0.9
    with raises("LOCK_LOST", reason="lease"):
        hold.release()


def test_a_leased_holder_is_told_when_its_key_goes(connect, redis, name):
    hold = connect(watchdog_timeout=TIMEOUT).lock(name, lease=30).acquire()
    redis.delete(name)
    hold.wait_for_loss()
    with raises("LOCK_LOST", reason="removed"):
        hold.check()


@single_process
def test_events_and_stats_tell_what_happened(connect, name):
    client = connect()
    hold = client.lock(name).acquire()
    with raises("BUSY"):
        client.lock(name, wait=0).acquire()
    waiter = queue_up(client.lock(name, lease=1))
    assert (client.stats()["held"], client.stats()["waiting"]) == (1, 1)
    hold.release()
    waiter.result().wait_for_loss()

    expected = {"acquired": 2, "released": 1, "lost": 1, "busy": 1, "held": 0, "waiting": 0}
    assert {key: client.stats()[key] for key in expected} == expected
    for kind in ("acquired", "released", "lost"):
        eventually(lambda kind=kind: len(client.events(kind)) == expected[kind], what=kind)
        assert {event["name"] for event in client.events(kind)} == {name}
