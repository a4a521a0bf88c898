"""`rw_lock` and Redisson's `getReadWriteLock`, on one name."""

import pytest

from harness import eventually, raises, throughout
from production.support import LONGER, TIMEOUT, unique

from .support import is_woken_by_message, put_to_sleep

CONFLICTS = [("read", "write"), ("write", "read"), ("write", "write")]


def side(client, kind, name):
    return getattr(client, kind)(name)


def both_ways(ours, theirs):
    return [pair for client in ours for pair in ((client, theirs), (theirs, client))]


def test_readers_share_and_a_writer_excludes(connect, java, servers):
    for first, second in both_ways(connect(servers), java()):
        name = unique()
        for held, wanted in CONFLICTS:
            hold = side(first, held, name).acquire()
            assert side(second, held, name).status()["locked"]
            assert side(second, wanted, name).try_acquire() is None
            hold.release()

        early, late = first.read(name).acquire(), second.read(name).try_acquire()
        late.reenter().release()
        early.release()
        assert late.held
        assert first.write(name).try_acquire() is None
        late.release()
        assert not servers.admin.exists(name)


def test_each_sides_release_wakes_the_other(connect, java, servers):
    redisson = java()
    for client, (held, wanted) in zip(connect(servers) * 3, CONFLICTS, strict=False):
        name = unique()
        hold = side(client, held, name).acquire()
        sleeper = put_to_sleep(side(redisson, wanted, name), servers, name)
        hold.release()
        sleeper.result().release()
        assert is_woken_by_message(side(redisson, held, name), side(client, wanted, name))


def test_a_writer_that_becomes_a_reader_lets_java_readers_in(connect, java, servers):
    redisson = java()
    for client in connect(servers):
        name = unique()
        write = client.write(name).acquire()
        read = client.read(name).acquire(within=write)
        sleeper = put_to_sleep(redisson.read(name), servers, name)
        write.release()
        sleeper.result().release()
        assert redisson.write(name).try_acquire() is None
        read.release()


@pytest.mark.parametrize("kind", ["read", "write"])
def test_each_side_can_force_the_other_open(connect, java, servers, kind):
    for first, second in both_ways(connect(servers), java()):
        name = unique()
        hold = side(first, kind, name).acquire()
        assert side(second, kind, name).force_release()
        with raises("LOCK_LOST"):
            hold.release()
        assert second.write(name).try_acquire()


def test_renewed_readers_outlive_each_others_coming_and_going(connect, java, servers):
    brief = {"watchdog_timeout": TIMEOUT}
    holds, writers = [], []
    for first, second in both_ways(connect(servers, **brief), java(**brief)):
        together, alone = unique(), unique()
        holds += [client.read(together).acquire() for client in (first, second)]
        holds += [first.read(alone).acquire(), first.write(unique()).acquire()]
        second.read(alone).acquire().release()
        writers += [second.write(together), second.write(alone)]
    throughout(LONGER, lambda: all(hold.held for hold in holds))
    assert not any(writer.try_acquire() for writer in writers)
    for hold in holds:
        hold.release()


def test_a_reader_whose_lease_has_ended_keeps_no_writer_out(connect, java, servers):
    for first, second in both_ways(connect(servers), java()):
        name = unique()
        first.read(name, lease=0.5).acquire()
        survivor = second.read(name).acquire()
        eventually(lambda name=name: len(list(servers.admin.scan_iter(f"{{{name}}}:*"))) == 1)
        assert survivor.held
        survivor.release()
        assert second.write(name).try_acquire()


def test_a_writer_overlaps_nobody_under_contention(connect, java, servers, journal, name):
    churns = []
    for client in (*connect(servers), java()):
        churns.append(client.read(name).start_churn(journal, tasks=2, hold=0.02, pause=0.05))
        churns.append(client.write(name).start_churn(journal, hold=0.01, pause=0.1))

    def turns(churn):
        entries = journal.entries("enter")
        return sum((e.pid, e.task // 1000) == (churn.worker.pid, churn.id) for e in entries)

    eventually(lambda: min(map(turns, churns)) >= 5, 60, "five turns for everyone")
    for churn in churns:
        churn.cancel()
    for churn in churns:
        churn.result()
    with_writer = [c for c in journal.crowds() if any(entry.label == "write" for entry in c)]
    assert {len(crowd) for crowd in with_writer} == {1}
    assert journal.entries("error") == []


def test_a_java_reader_shortens_the_key_until_it_leaves(connect, java, servers, name):
    hold = connect(servers)[0].read(name).acquire()
    theirs = java(watchdog_timeout=1).read(name).acquire()
    eventually(lambda: servers.admin.pttl(name) <= 1000, what="Redisson's renewal")
    theirs.release()
    assert servers.admin.pttl(name) > 10_000
    hold.release()
