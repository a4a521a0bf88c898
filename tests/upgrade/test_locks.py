"""Each version respects, reads, serves and frees the holds and waiters of the other."""

import pytest

from harness import Proxy, RedisServer, eventually, message, raises, throughout
from production.support import LONGER, PRIMITIVES, TIMEOUT, queue_up, rival_of
from production.topologies import Pair

each_primitive = pytest.mark.parametrize("kind", PRIMITIVES)


def lasting_facts(lock):
    status = lock.status()
    facts = ("locked", "kind", "hold_count", "token", "waiters", "permits")
    process = {key: status["holder"][key] for key in ("host", "pid")}
    return {"holder": process, **{key: status[key] for key in facts}}


@each_primitive
def test_a_hold_is_respected_read_and_handed_over(first, second, name, kind):
    hold = PRIMITIVES[kind](first, name).acquire()
    rival = rival_of(kind, second, name)
    assert rival.try_acquire() is None
    waiter = queue_up(rival)
    facts = lasting_facts(rival)
    assert facts == lasting_facts(rival_of(kind, first, name))
    assert (facts["token"], facts["holder"]["pid"]) == (hold.token, first.worker.pid)

    hold.release()
    assert waiter.result().token > hold.token
    assert PRIMITIVES[kind](first, name).try_acquire() is None
    waiter.result().release()
    assert PRIMITIVES[kind](first, name).try_acquire().token > waiter.result().token


@each_primitive
def test_waiters_are_served_in_arrival_order(first, second, name, kind):
    hold = PRIMITIVES[kind](first, name).acquire()
    arrivals = [second, first, first, second, second, first]
    waiters = [queue_up(rival_of(kind, c, name), n) for n, c in enumerate(arrivals, 1)]
    for position, waiter in enumerate(waiters):
        assert not any(each.done for each in waiters[position:])
        hold.release()
        assert waiter.result().token > hold.token
        hold = waiter.result()


@each_primitive
@pytest.mark.parametrize("servers", [RedisServer, Pair], indirect=True)
def test_a_release_reaches_the_waiters_channel(servers, connect, versions, first, name, kind):
    hold = PRIMITIVES[kind](first, name).acquire()
    with Proxy(servers.admin.info("server")["tcp_port"]) as proxy:
        waiter = queue_up(rival_of(kind, connect(versions[1], proxy.url), name))
        proxy.wait_for_wake_channel(servers.admin)
        # A waiter asks again once its subscription has taken effect.
        eventually(lambda: proxy.count("SUBSCRIBE") and proxy.count("acquire") >= 2)
        messages = proxy.delay(message(), 0)
        hold.release()
        messages.wait()
        assert waiter.result().token > hold.token


@each_primitive
def test_a_hold_is_forced_open(first, second, name, kind):
    hold = PRIMITIVES[kind](first, name).acquire()
    rival = rival_of(kind, second, name)
    assert not rival.force_release(hold.token - 1)
    assert rival.force_release()
    assert rival.try_acquire().token > hold.token
    with raises("LOCK_LOST", reason="removed"):
        hold.release()


def test_live_holds_are_kept_and_dead_ones_freed(connect, versions, second, name):
    holder = connect(versions[0], watchdog_timeout=TIMEOUT)
    holds = [make(holder, f"{name}-{kind}").acquire() for kind, make in PRIMITIVES.items()]
    waiters = [queue_up(rival_of(kind, second, f"{name}-{kind}")) for kind in PRIMITIVES]
    throughout(LONGER, lambda: not any(waiter.done for waiter in waiters))
    assert all(hold.held for hold in holds)
    holder.worker.kill()
    assert all(each.result().token > hold.token for each, hold in zip(waiters, holds, strict=True))


def test_readers_share_and_a_writer_waits_for_both(first, second, name):
    readers = [client.read(name).acquire() for client in (first, second)]
    writer = queue_up(first.write(name))
    late_reader = queue_up(second.read(name), 2)
    readers[0].release()
    throughout(0.3, lambda: not writer.done)
    readers[1].release()
    assert writer.result().held
    assert not late_reader.done
    writer.result().release()
    assert late_reader.result().token > writer.result().token


def test_permits_are_counted_together(first, second, name):
    holds = [first.semaphore(name, 3, count=2).acquire(), second.semaphore(name, 3).acquire()]
    assert not any(client.semaphore(name, 3).try_acquire() for client in (first, second))
    waiter = queue_up(second.semaphore(name, 3, count=2))
    holds[0].release()
    assert waiter.result().held
    assert first.semaphore(name, 3).try_acquire() is None


@pytest.mark.parametrize("kind", ["lock", "write", "semaphore", "all"])
def test_contention_gives_one_holder_at_a_time(connect, journal, name, kind):
    locks = [PRIMITIVES[kind](connect(version), name) for version in ("released", "current")]
    gate = locks[0].acquire()
    churns = [lock.start_churn(journal, tasks=3, rounds=50) for lock in locks]
    eventually(lambda: locks[0].status()["waiters"] == 6, what="a queue of 6")
    gate.release()
    journal.wait_for(churns)
    assert (journal.most_inside(), journal.entries("error")) == (1, [])
    assert journal.tokens() == sorted(set(journal.tokens()))
    assert len(journal.tokens()) == 300


def test_a_semaphore_grows_beside_released_clients(connect, name):
    old, new = (connect(each, watchdog_timeout=TIMEOUT) for each in ("released", "current"))
    three, five = old.semaphore(name, 3), new.semaphore(name, 5)
    holds = [three.acquire() for _ in range(3)] + [five.try_acquire() for _ in range(2)]
    waiter = queue_up(three)
    throughout(LONGER, lambda: all(hold.held for hold in holds) and not waiter.done)
    for hold in holds[:3]:
        hold.release()
    assert waiter.result().held
    assert three.try_acquire() is None


def test_a_released_waiter_keeps_its_place_behind_a_ticket(connect, name):
    old, new = connect("released"), connect("current")
    for kind, make in PRIMITIVES.items():
        ticket = make(new, name).acquire().detach()
        waiter = queue_up(rival_of(kind, old, name))
        adopted = new.adopt(ticket).acquire()
        assert not waiter.done
        adopted.release()
        waiter.result().release()
