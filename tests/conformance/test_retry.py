"""Calls that are resent, cancelled or unanswered count once or not at all."""

import time

import pytest

from harness import RedisServer, eventually, raises, reply, request, throughout

from .support import MOMENT, TIMEOUT, cancel, is_rising, queue_up, wait_until_free, warm_up


def test_a_resent_acquire_counts_once(connect, proxy, name):
    lock = warm_up(connect(proxy, command_timeout=0.2).lock(name))
    attempts = proxy.count("acquire")
    slow = proxy.hold(reply("acquire"))
    call = lock.start_acquire()
    eventually(lambda: proxy.count("acquire") >= attempts + 2, what="a second copy")
    slow.lift()
    hold = call.result()
    assert (lock.status()["hold_count"], lock.status()["token"]) == (1, hold.token)
    hold.release()
    wait_until_free(lock)


def test_a_resent_release_succeeds_and_spares_the_next_holder(connect, proxy, name):
    hold = warm_up(connect(proxy, command_timeout=1).lock(name)).acquire()
    releases = proxy.count("release")
    lost_reply = proxy.drop(reply("release"))
    releasing = hold.start_release()
    lost_reply.wait()
    theirs = connect().lock(name)
    successor = theirs.acquire()
    releasing.result()
    eventually(lambda: proxy.count("release") >= releases + 2, what="a second copy")
    throughout(MOMENT, lambda: theirs.status()["token"] == successor.token)


def test_a_resent_release_of_a_nested_hold_counts_once(connect, proxy, name):
    theirs = connect().lock(name)
    client = connect(proxy, command_timeout=0.3)
    outer = client.lock(name).acquire()
    eventually(lambda: client.stats()["renewals"] == 1, what="the check after subscribing")
    inner = outer.reenter()
    eventually(lambda: theirs.status()["hold_count"] == 2)
    lost_reply = proxy.drop(reply("release", "renew"))
    inner.release()
    lost_reply.wait()
    throughout(1, lambda: theirs.status()["hold_count"] == 1)
    outer.release()
    wait_until_free(theirs)


def test_a_release_during_an_outage_is_not_mistaken_for_a_hold(connect, proxy, name):
    lock = warm_up(connect(proxy, command_timeout=0.2).lock(name))
    hold = lock.acquire()
    outage = proxy.black_hole()
    releasing = hold.start_release()
    outage.wait()
    assert not hold.held
    time.sleep(0.4)
    outage.lift()
    releasing.result()

    tokens = [hold.token]
    for _ in range(5):
        hold = lock.acquire()
        tokens.append(hold.token)
        assert lock.status()["hold_count"] == 1
        hold.release()
    assert is_rising(tokens)
    connect().lock(name).acquire()


def test_a_release_that_cannot_reach_redis_is_retried_in_the_background(connect, proxy, name):
    scope = connect(proxy, command_timeout=0.5, unavailable_after=2).lock(name).enter()
    proxy.refuse()
    assert scope.leave("finished work") == "finished work"
    proxy.accept()
    connect().lock(name).acquire()


@pytest.mark.parametrize("outage", ["refuse", "black_hole"])
def test_an_unreachable_redis_is_unavailable_and_not_busy(connect, proxy, name, outage):
    patient = connect(proxy, unavailable_after=60)
    impatient = connect(proxy, unavailable_after=1)
    getattr(proxy, outage)()
    limited = patient.lock(name, wait=0.5).start_acquire()
    unlimited = impatient.lock(name).start_acquire()
    for call, at_least in ((limited, 0.5), (unlimited, 1)):
        with raises("UNAVAILABLE"):
            call.result()
        assert at_least * 0.9 < call.took < 5


def test_with_unavailable_after_off_a_call_sits_out_the_outage(connect, proxy, name):
    proxy.refuse()
    call = connect(proxy, unavailable_after=None, command_timeout=0.2).lock(name).start_acquire()
    throughout(1, lambda: not call.done)
    proxy.accept()
    assert call.result().held


def test_a_restarted_server_gets_its_holds_back_and_goes_on_with_larger_tokens(connect, name):
    with RedisServer() as server:
        lock = connect(server, watchdog_timeout=TIMEOUT).lock(name)
        before = lock.acquire()
        server.kill()
        server.start()
        assert lock.try_acquire() is None
        assert server.admin.hget(name, "watchlock:token") == str(before.token)
        before.release()
        assert lock.acquire().token > before.token


def test_an_acquire_cancelled_at_any_moment_leaves_no_hold(connect, proxy, redis, name):
    client = connect(proxy)
    warm_up(client.lock(name))
    proxy.delay(reply("acquire"), 0.04, times=None)
    names, cancelled = [f"{name}-{n}" for n in range(50)], 0
    for step, each in enumerate(names):
        call = client.lock(each).start_acquire(cancellable=True)
        time.sleep(step / 1000)
        if cancel(call):
            cancelled += 1
        else:
            call.result().release()
    assert cancelled
    eventually(lambda: not redis.exists(*names), what="every key's removal")
    assert client.stats()["held"] == 0


def test_500_cancelled_acquires_leave_no_hold(connect, proxy, redis, name):
    client, taken, free = connect(proxy), f"{name}-taken", f"{name}-free"
    warm_up(client.lock(free))
    blocker = connect().lock(taken).acquire()
    proxy.delay(reply("acquire"), 0.005, times=None)
    cancelled = 0
    while cancelled < 500:
        call = client.lock(taken if cancelled % 2 else free).start_acquire(cancellable=True)
        time.sleep(cancelled % 5 / 1000)
        if cancel(call):
            cancelled += 1
        else:
            call.result().release()
    blocker.release()
    eventually(lambda: not redis.exists(taken, free), what="both keys' removal")
    throughout(MOMENT, lambda: not redis.exists(taken, free))
    assert (client.stats()["held"], client.stats()["waiting"]) == (0, 0)


def test_an_acquire_that_arrives_after_its_cancellation_takes_nothing(connect, proxy, name):
    lock, theirs = warm_up(connect(proxy).lock(name)), connect().lock(name)
    late = proxy.hold(request("acquire"))
    call = lock.start_acquire(cancellable=True)
    late.wait()
    assert cancel(call)
    time.sleep(MOMENT)
    late.lift()
    time.sleep(MOMENT)
    theirs.acquire()


@pytest.mark.parametrize("stage", [request, reply])
def test_a_cancelled_release_finishes_anyway(connect, proxy, name, stage):
    hold = warm_up(connect(proxy).lock(name)).acquire()
    waiter = queue_up(connect().lock(name))
    slow = proxy.delay(stage("release"), MOMENT)
    releasing = hold.worker.start("release", hold=hold.id, cancellable=True)
    slow.wait()
    cancel(releasing)
    assert not hold.held
    assert waiter.result().held
