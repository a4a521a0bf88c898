"""`watchlock.sql` on SQLite. tests/sql has the other databases and drivers."""

import contextlib
import sqlite3

import pytest

import watchlock
from harness import RedisServer
from watchlock.sql import create_table, fence


@pytest.fixture
def database():
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        create_table(connection)
        yield connection


def rows(database):
    return dict(database.execute("SELECT name, token FROM watchlock_fence"))


def test_a_holder_that_redis_has_forgotten_is_refused(client, database, name):
    with RedisServer() as empty, watchlock.Client(empty.url) as other, client.lock(name) as earlier:
        fence(database, earlier)
        with other.lock(name) as later:
            fence(database, later)
        with pytest.raises(watchlock.LockLost, match="a later holder") as refusal:
            fence(database, earlier)
    assert (refusal.value.reason, rows(database)) == ("removed", {name: later.token})


def test_a_hold_that_ends_during_the_fence_is_refused_although_no_row_says_so(
    client, database, name
):
    """This is why old rows may be deleted."""
    hold = client.lock(name).acquire()
    database.set_trace_callback(lambda _: hold.release())
    with pytest.raises(watchlock.LockLost, match="released"):
        fence(database, hold)
    database.rollback()
    with pytest.raises(watchlock.LockLost, match="released"):
        fence(database, hold)
    assert rows(database) == {}


def test_it_needs_a_transaction(client, database, name):
    database.isolation_level = None
    with client.lock(name) as hold:
        with pytest.raises(watchlock.InvalidArgument, match="not in a transaction"):
            fence(database, hold)
        database.execute("BEGIN")
        fence(database, hold)


def test_each_lock_has_a_row_of_its_own(server, client, database, name):
    def under(hold):
        fence(database, hold)
        return hold.token

    with watchlock.Client(server.url, prefix="shop:") as shop, shop.lock(name) as hold:
        expected = {f"shop:{name}": under(hold), f"watchlock:once:{name}": client.once(name, under)}
    with client.lock_all([name, f"{name} 'é'"]) as hold:
        expected[f"{name}%20%27%C3%A9%27"] = hold.tokens[f"{name} 'é'"]
        fence(database, hold)
    with client.rw_lock(name).write() as hold:
        expected[name] = under(hold)
    assert rows(database) == expected


def test_the_digest_stays_what_earlier_releases_have_stored(client, database):
    with client.lock("abc") as hold:
        fence(database, hold)
    digest = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    assert database.execute("SELECT digest FROM watchlock_fence").fetchall() == [(digest,)]


def test_holds_that_overlap_cannot_fence(client, database, name):
    for lock in (client.rw_lock(name).read(), client.semaphore(name, 1)):
        with lock as hold, pytest.raises(watchlock.InvalidArgument, match="holders overlap"):
            fence(database, hold)
    assert rows(database) == {}


def test_what_is_no_connection_or_no_hold_is_named(client, database, name):
    with client.lock(name) as hold:
        for wrong in (None, database.cursor(), "sqlite://"):
            with pytest.raises(watchlock.InvalidArgument, match=r"connection \(a .*\) must be"):
                fence(wrong, hold)
        with pytest.raises(watchlock.InvalidArgument, match=r"hold \(a int\) must be a hold"):
            fence(database, hold.token)
