"""Waiters are served in arrival order, by notification, and never sleep through a free lock."""

import statistics
import time

import pytest

from harness import eventually, message, raises, request, throughout

from .support import (
    MOMENT,
    TIMEOUT,
    cancel,
    is_rising,
    queue_up,
    single_process,
    wait_for_waiters,
    warm_up,
)


@single_process
def test_a_waiter_is_woken_by_the_release_and_not_by_its_next_heartbeat(connect, name):
    locks = [connect().lock(name), connect().lock(name)]
    hold, delays = locks[1].acquire(), []
    for lock in locks * 5:
        waiter = queue_up(lock)
        releasing = hold.start_release()
        hold = waiter.result()
        delays.append(waiter.finished_at - releasing.started_at)
    # Heartbeats are 1 s apart, and each release comes just after one.
    assert statistics.median(delays) < 0.5


def test_a_release_before_the_subscription_is_not_missed(connect, proxy, name):
    hold = connect().lock(name).acquire()
    subscribing = proxy.hold(request("SUBSCRIBE"))
    waiter = connect(proxy).lock(name).start_acquire()
    subscribing.wait()
    hold.release()
    subscribing.lift()
    assert waiter.result().held


def test_a_lost_wake_up_is_made_up_for_by_the_heartbeat(connect, proxy, redis, name):
    hold = connect().lock(name).acquire()
    lost = proxy.drop(message(), times=None)
    waiter = queue_up(connect(proxy).lock(name))
    proxy.wait_for_wake_channel(redis)
    hold.release()
    assert waiter.result().held
    lost.wait()


def test_a_stale_wake_up_grants_nothing(connect, server, redis, name):
    connect().lock(name).acquire()
    waiter = queue_up(connect().lock(name))
    eventually(lambda: any(node.pubsub_channels(f"*{name}*") for node in server.nodes))
    for node in server.nodes:
        for channel in node.pubsub_channels():
            for payload in ("0", "1", "2", "junk"):
                redis.publish(channel, payload)
    throughout(MOMENT, lambda: not waiter.done)


def test_many_waiters_share_a_few_connections_and_leave_no_subscription(
    connect, proxy, redis, journal, name
):
    client, other = connect(proxy, command_timeout=10), connect()
    names = [f"{name}-{n}" for n in range(50)]
    holds = [other.lock(each).acquire() for each in names]
    warm_up(client.lock(name))
    patient = [client.lock(each).start_churn(journal, tasks=3, rounds=2) for each in names]
    hasty = [client.lock(each, wait=0.05).start_churn(journal, rounds=3) for each in names]
    journal.wait_for(hasty)
    for hold in holds:
        hold.release()
    journal.wait_for(patient)

    assert (len(journal.tokens()), len(journal.entries("error"))) == (300, 150)
    # Four of the client's own and up to eight for busy threads; twice that across a reconnect.
    assert proxy.most_links <= 24
    eventually(lambda: not redis.pubsub_channels(), what="the last unsubscription")
    hold = other.lock(names[0]).acquire()
    waiter = queue_up(client.lock(names[0]))
    hold.release()
    assert waiter.result().held


@single_process
@pytest.mark.parametrize("wait", [0.5, 0])
def test_a_scope_that_runs_out_of_wait_never_runs(connect, name, wait):
    connect().lock(name).acquire()
    client = connect()
    client.ping()
    scope = client.lock(name, wait=wait).start_scope()
    with raises("BUSY", name):
        scope.call.result()
    assert wait * 0.95 <= scope.call.took < 5
    assert not scope.has_entered
    wait_for_waiters(client.lock(name), 0)


def test_the_wait_budget_includes_subscribing(connect, proxy, name):
    connect().lock(name).acquire()
    client = connect(proxy, command_timeout=30, unavailable_after=60)
    client.ping()
    proxy.hold(request("SUBSCRIBE"), times=None)
    with raises("BUSY"):
        client.lock(name, wait=0.5).acquire()


def test_a_wait_of_zero_is_given_time_to_be_answered(connect, proxy, name):
    proxy.delay(request("acquire"), MOMENT)
    assert connect(proxy).lock(name, wait=0).acquire().held


@single_process
def test_a_cancelled_waiter_leaves_the_queue(connect, name):
    lock = connect().lock(name)
    hold = lock.acquire()
    leaver = queue_up(connect().lock(name), cancellable=True)
    stayer = queue_up(connect().lock(name), 2)
    assert cancel(leaver)
    wait_for_waiters(lock, 1)
    hold.release()
    stayer.result().release()
    assert not lock.status()["locked"]


@single_process
def test_waiters_keep_their_places_and_are_served_in_arrival_order(connect, name):
    hold = connect().lock(name).acquire()
    locks = [connect(watchdog_timeout=TIMEOUT).lock(name) for _ in range(4)]
    waiters = [queue_up(lock, n) for n, lock in enumerate(locks[:3], 1)]
    throughout(2 * TIMEOUT, lambda: locks[0].status()["waiters"] == 3)
    waiters.append(queue_up(locks[3], 4))
    while waiters:
        hold.release()
        hold = waiters.pop(0).result()
        assert not any(waiter.done for waiter in waiters)


@single_process
def test_a_newcomer_cannot_jump_the_queue(connect, name):
    lock = connect().lock(name)
    hold = lock.acquire()
    waiter = queue_up(connect().lock(name))
    hold.release()
    assert lock.try_acquire() is None
    assert waiter.result().held


@single_process
def test_busy_clients_get_equal_turns(connect, journal, name):
    lock = connect().lock(name)
    gate = lock.acquire()
    churns = [connect().lock(name).start_churn(journal, rounds=10, hold=0.02) for _ in range(4)]
    wait_for_waiters(lock, 4)
    gate.release()
    journal.wait_for(churns)
    first_half = [entry.task for entry in journal.entries("enter")[:20]]
    assert len(set(first_half[:4])) == 4
    assert max(map(first_half.count, first_half)) < 10
    assert is_rising(journal.tokens())


def test_abandoned_attempts_do_not_clog_the_queue(connect, proxy, redis, journal, name):
    hold = connect().lock(name).acquire()
    lost_goodbye = proxy.drop(request("release"))
    quitters = [connect(proxy, watchdog_timeout=TIMEOUT).lock(name, wait=0.05) for _ in range(3)]
    journal.wait_for([lock.start_churn(journal, tasks=2, rounds=17) for lock in quitters])
    assert (len(journal.entries("error")), lost_goodbye.hits) == (102, 1)
    # An attempt still on its way would join behind the newcomer, and stay until its place ran out.
    proxy.refuse()
    assert all(redis.pttl(key) <= TIMEOUT * 1000 for key in redis.scan_iter(f"*queue*{name}"))

    hold.release()
    connect().lock(name).acquire().release()
    assert not list(redis.scan_iter(f"*queue*{name}"))


def test_dead_waiters_cost_one_place_lease_in_all(connect, spawn, binding, name):
    hold = connect().lock(name).acquire()
    doomed = spawn(binding, watchdog_timeout=TIMEOUT).lock(name)
    for _ in range(20):
        doomed.start_acquire()
    wait_for_waiters(doomed, 20)
    survivor = queue_up(connect().lock(name), 21)
    doomed.worker.kill()
    hold.release()
    assert survivor.result().held


@single_process
def test_a_handed_over_lock_gets_its_full_lease(connect, name):
    hold = connect().lock(name).acquire()
    lock = connect().lock(name)
    waiter = queue_up(lock)
    time.sleep(MOMENT)
    hold.release()
    waiter.result()
    eventually(lambda: lock.status()["time_left"] > 20, what="the first renewal")


def test_a_hand_off_takes_no_request(connect, proxy, name):
    def is_claim(command):
        return command.verb == "acquire" and command.args[-1] != "0"

    theirs, ours = connect().lock(name), connect(proxy, command_timeout=30).lock(name)
    ours.acquire().release()
    before, rounds = proxy.count(is_claim), 10
    for _ in range(rounds):
        hold = theirs.acquire()
        waiter = queue_up(ours)
        hold.release()
        waiter.result().release()
    # One joins the queue. Another is needed only when the message crosses a heartbeat.
    assert rounds <= proxy.count(is_claim) - before < 2 * rounds
