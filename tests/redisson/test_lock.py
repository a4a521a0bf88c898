"""`lock` and Redisson's `getLock`, on one name."""

import time

import pytest

from harness import eventually, raises, throughout
from production.support import LONGER, TIMEOUT, unique

from .support import is_woken_by_message, put_to_sleep


def test_each_side_sees_and_excludes_the_other(connect, java, servers):
    redisson = java()
    for client in connect(servers):
        for name in (unique(), f"{{tag}}{unique()}"):
            ours, theirs = client.lock(name), redisson.lock(name)
            hold = ours.acquire()
            assert theirs.try_acquire() is None
            assert redisson.read(name).try_acquire() is redisson.write(name).try_acquire() is None
            assert theirs.status()["locked"]
            assert 15 < theirs.status()["time_left"] <= 30
            hold.release()
            assert not theirs.status()["locked"]

            hold = theirs.try_acquire()
            nested = hold.reenter()
            assert ours.try_acquire() is None
            status = ours.status()
            assert (status["kind"], status["hold_count"], status["token"]) == ("lock", 2, None)
            nested.release()
            assert ours.try_acquire() is None
            hold.release()
            assert ours.try_acquire()


@pytest.mark.parametrize("options", [{}, {"unsharded": True}], ids=["default", "unsharded"])
def test_each_sides_release_wakes_the_other(connect, java, servers, options):
    redisson = java(**options)
    for client in connect(servers):
        name = unique()
        hold = client.lock(name).acquire()
        sleeper = put_to_sleep(redisson.lock(name), servers, name)
        hold.release()
        sleeper.result().release()
        assert is_woken_by_message(redisson.lock(name), client.lock(name))


def test_each_side_can_force_the_other_open(connect, java, servers):
    redisson = java()
    for client in connect(servers, watchdog_timeout=TIMEOUT):
        name = unique()
        ours, theirs = client.lock(name), redisson.lock(name)
        hold = theirs.acquire()
        sleeper = put_to_sleep(theirs, servers, name)
        assert ours.force_release()
        sleeper.result().release()
        assert not hold.held
        with raises("LOCK_LOST"):
            hold.release()

        hold = ours.acquire()
        assert theirs.force_release()
        hold.wait_for_loss()
        with raises("LOCK_LOST", reason="removed"):
            hold.check()


def test_renewals_keep_their_own_holds_and_touch_no_other(connect, java, servers):
    renewing, resting = java(watchdog_timeout=TIMEOUT), java()
    kept, taken_over = [], []
    both = zip(connect(servers, watchdog_timeout=TIMEOUT), connect(servers), strict=True)
    for our_renewing, our_resting in both:
        for first, second in ((our_renewing, resting), (renewing, our_resting)):
            kept.append(first.lock(unique()).acquire())
            # A holder that goes on renewing a lock which the other side has taken from it.
            name = first.lock(unique()).acquire().name
            servers.admin.delete(name)
            taken_over.append(second.lock(name).acquire())

    fields = [servers.admin.hgetall(hold.name) for hold in taken_over]
    throughout(LONGER, lambda: all(hold.held for hold in kept + taken_over))
    assert [servers.admin.hgetall(hold.name) for hold in taken_over] == fields
    assert all(servers.admin.pttl(hold.name) > TIMEOUT * 1000 for hold in taken_over)


def longest_wait(lock, journal, times=5):
    """The longest that a lone waiter takes to get in, each time the crowd has the lock."""
    waits = []
    for _ in range(times):
        turns = len(journal.entries("enter"))
        eventually(lambda turns=turns: len(journal.entries("enter")) > turns + 8, what="the crowd")
        call = lock.start_acquire()
        hold = call.result()
        inside = len(journal.entries("enter"))
        time.sleep(0.05)
        assert len(journal.entries("enter")) == inside
        hold.release()
        waits.append(call.took)
    print("waits:", *(f"{wait:.2f}" for wait in waits))
    return max(waits)


def test_java_gets_in_while_eight_watchlock_waiters_keep_it_busy(
    connect, java, servers, journal, name
):
    clients, theirs = connect(servers) * 8, java().lock(name)
    theirs.acquire().release()
    for client in clients[:8]:
        client.lock(name).start_churn(journal, hold=0.01)
    assert longest_wait(theirs, journal) < 2


def test_watchlock_gets_in_while_eight_java_waiters_keep_it_busy(
    connect, java, servers, journal, name
):
    churn = java().lock(name).start_churn(journal, tasks=8, hold=0.01)
    for client in connect(servers):
        assert longest_wait(client.lock(name), journal) < 2
    churn.cancel()
    churn.result()
