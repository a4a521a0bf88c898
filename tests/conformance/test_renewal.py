"""A live holder keeps its lock, and one that loses it is told."""

import time

import pytest

from harness import eventually, raises, reply, request, throughout

from .support import LONGER, MOMENT, TIMEOUT, queue_up, warm_up

BUSY_SCRIPT = "BUSY Redis is busy running a script."
FAILURES = {
    "cut": lambda proxy: proxy.cut(request("renew")),
    "unanswered": lambda proxy: proxy.drop(request("renew")),
    "busy": lambda proxy: proxy.reject(request("renew"), BUSY_SCRIPT),
}


def wait_for_renewal(client):
    eventually(lambda: client.stats()["renewals"], what="a renewal")


def test_the_watchdog_renews_every_third_of_its_timeout(connect, proxy, name):
    client = connect(proxy, watchdog_timeout=TIMEOUT)
    started = time.monotonic()
    hold = client.lock(name).acquire()
    eventually(lambda: client.stats()["renewals"] >= 4)
    assert time.monotonic() - started > TIMEOUT
    hold.release()

    time.sleep(MOMENT)
    renewals = proxy.count("renew")
    throughout(TIMEOUT / 2, lambda: proxy.count("renew") == renewals)


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_renewal_is_tried_again(connect, proxy, name, failure):
    theirs = connect().lock(name)
    hold = connect(proxy, watchdog_timeout=TIMEOUT).lock(name).acquire()
    FAILURES[failure](proxy).wait()
    throughout(LONGER, lambda: theirs.try_acquire() is None)
    hold.release()
    assert hold.loss_signals == 0


def test_a_late_reply_to_a_release_does_not_stop_the_next_holders_renewal(connect, proxy, name):
    lock = warm_up(connect(proxy, watchdog_timeout=TIMEOUT).lock(name))
    first = lock.acquire()
    late = proxy.delay(reply("release"), 0.2)
    releasing = first.start_release()
    late.wait()
    second = lock.acquire()
    releasing.result()
    throughout(LONGER, lambda: lock.status()["token"] == second.token)
    second.release()


def test_a_holder_that_is_cut_off_is_told_once_without_redis(connect, proxy, name):
    hold = connect(proxy, watchdog_timeout=TIMEOUT).lock(name).acquire()
    outage = proxy.black_hole()
    successor = connect().lock(name).acquire()
    assert not hold.held
    hold.wait_for_loss()

    outage.lift()
    throughout(TIMEOUT / 2, lambda: not hold.held)
    assert hold.loss_signals == 1
    with raises("LOCK_LOST", reason="expired"):
        hold.release()
    assert connect().lock(name).status()["token"] == successor.token


def test_the_loss_signal_comes_before_the_next_grant(connect, proxy, name):
    lock = warm_up(connect(proxy, watchdog_timeout=3, command_timeout=2).lock(name))
    # Validity counts from the sending, so a slow request widens the gap that is checked here.
    proxy.delay(request("acquire"), 0.8)
    proxy.hold(request("renew"), times=None)
    hold = lock.acquire()
    granted_at = connect().lock(name).acquire().token / 1e6
    assert hold.wait_for_loss() < granted_at


@pytest.mark.parametrize("successor_holds", [True, False], ids=["held", "free"])
def test_a_renewal_that_arrives_too_late_changes_nothing(
    connect, proxy, redis, name, successor_holds
):
    client = connect(proxy, watchdog_timeout=TIMEOUT)
    hold = client.lock(name).acquire()
    wait_for_renewal(client)
    late = proxy.hold(request("renew"), times=None)
    successor = connect().lock(name, lease=25).acquire()
    if not successor_holds:
        successor.release()
    fields, ttl = redis.hgetall(name), redis.pttl(name)

    assert late.hits
    late.lift()
    throughout(MOMENT, lambda: redis.hgetall(name) == fields)
    assert ttl - 10_000 < redis.pttl(name) <= ttl
    hold.wait_for_loss()


def test_a_renewal_overtaken_by_the_release_reports_no_loss(connect, proxy, redis, name):
    client = connect(proxy, watchdog_timeout=4.5, command_timeout=3)
    names = [f"{name}-{n}" for n in range(100)]
    holds = [call.result() for call in [client.lock(each).start_acquire() for each in names]]
    proxy.delay(request("renew"), 0.5, times=None).wait()
    for call in [hold.start_release() for hold in holds]:
        call.result()
    throughout(1, lambda: not redis.exists(*names))
    assert not any(hold.loss_signals for hold in holds)
    assert client.stats()["lost"] == 0


def test_acquire_never_returns_a_hold_that_has_expired(connect, proxy, name):
    client = connect(proxy, command_timeout=5)
    warm_up(client.lock(name))
    proxy.delay(reply("acquire"), TIMEOUT + 0.1)
    hold = client.lock(name, lease=TIMEOUT).acquire()
    assert hold.held
    assert connect().lock(name).status()["token"] == hold.token


def test_holds_and_waiters_outlive_their_connections(connect, proxy, name):
    client = connect(proxy, watchdog_timeout=TIMEOUT)
    hold = client.lock(name).acquire()
    waiter = queue_up(client.lock(name))
    wait_for_renewal(client)
    proxy.cut_all()
    throughout(LONGER, lambda: not waiter.done)
    hold.release()
    waiter.result().release()
    assert client.stats()["reconnects"] > 0


def test_a_reconnect_verifies_every_hold_at_once(connect, proxy, redis, name):
    client = connect(proxy, watchdog_timeout=120)
    hold = client.lock(name).acquire()
    redis.delete(name)
    proxy.cut_all()
    client.lock(name).status()
    hold.wait_for_loss()


def test_a_flushed_script_cache_goes_unnoticed(connect, redis, name):
    lock = warm_up(connect(watchdog_timeout=TIMEOUT).lock(name))
    redis.script_flush()
    hold = lock.acquire()
    throughout(LONGER, lambda: redis.script_flush() and hold.held)
    hold.release()
    assert not redis.exists(name)


def test_locks_are_renewed_together_and_lost_apart(connect, proxy, redis, name):
    client = connect(proxy, watchdog_timeout=TIMEOUT)
    holds = [client.lock(f"{name}-{n}").acquire() for n in range(30)]
    eventually(lambda: proxy.count(lambda command: command.verb == "renew" and command.keys[1:]))
    redis.delete(f"{name}-29")
    holds.pop().wait_for_loss()
    throughout(TIMEOUT * 1.3, lambda: not any(hold.loss_signals for hold in holds))
    for hold in holds:
        hold.release()
