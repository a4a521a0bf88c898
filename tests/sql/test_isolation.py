"""What a fence gives at each isolation level, as the table in the guide has it."""

import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness import eventually, throughout
from watchlock import InvalidArgument, LockLost
from watchlock.sql import fence

from .support import balance, query

# The error, if any, of a holder whose fence had to wait for the last holder's commit, and that of
# one whose transaction had read something before that commit.
LEVELS = {
    ("postgres", "READ UNCOMMITTED"): (None, None),
    ("postgres", "READ COMMITTED"): (None, None),
    ("postgres", "REPEATABLE READ"): (psycopg.errors.SerializationFailure,) * 2,
    ("postgres", "SERIALIZABLE"): (psycopg.errors.SerializationFailure,) * 2,
    ("mysql", "READ UNCOMMITTED"): (None, None),
    ("mysql", "READ COMMITTED"): (None, None),
    ("mysql", "REPEATABLE READ"): (None, InvalidArgument),
    ("mysql", "SERIALIZABLE"): (None, None),
    ("sqlite", "DELETE"): (None, sqlite3.OperationalError),
    ("sqlite", "WAL"): (None, sqlite3.OperationalError),
}
pytestmark = pytest.mark.parametrize(("dialect", "level"), LEVELS)


@pytest.fixture
def transaction(begin, dialect, level):
    if dialect == "sqlite":
        connection = begin(dialect)
        connection.rollback()
        assert query(connection, f"PRAGMA journal_mode = {level}") == [level.lower()]
    return lambda: begin(dialect, level)


def failing_with(error):
    return pytest.raises(error) if error else contextlib.nullcontext()


def is_waiting(observer, dialect):
    """SQLite does not say, and only polls."""
    if dialect == "postgres":
        return query(observer, "SELECT 1 FROM pg_locks WHERE NOT granted")
    running = "SELECT 1 FROM information_schema.processlist WHERE info LIKE 'INSERT%'"
    return dialect == "sqlite" or query(observer, running)


def test_an_earlier_holder_is_refused_once_a_later_one_has_committed(transaction, holds):
    earlier, later = holds
    for hold in (earlier, earlier, later, later):
        fence(connection := transaction(), hold)
        fence(connection, hold)
        connection.commit()
    with pytest.raises(LockLost, match="a later holder"):
        fence(connection := transaction(), earlier)
    # Even a caller that commits after the refusal does not lower the fence.
    connection.commit()
    with pytest.raises(LockLost):
        fence(transaction(), earlier)


def test_a_later_holder_waits_for_the_commit_and_never_sees_less(
    transaction, holds, dialect, level
):
    first, second = transaction(), transaction()
    fence(first, holds[0])
    query(first, "UPDATE account SET balance = 70")
    with ThreadPoolExecutor() as threads:
        fencing = threads.submit(fence, second, holds[1])
        try:
            observer = transaction()
            eventually(lambda: is_waiting(observer, dialect))
            throughout(0.1, lambda: not fencing.done())
        finally:
            first.commit()
        with failing_with(LEVELS[dialect, level][0]):
            fencing.result()
            assert balance(second) == 70


@pytest.mark.parametrize("last_there", ["nobody", "an earlier holder", "the same holder"])
def test_a_transaction_that_has_read_before_never_sees_less(
    transaction, clients, name, dialect, level, last_there
):
    lock = clients[0].lock(name)
    hold = lock.acquire()
    if last_there != "nobody":
        fence(connection := transaction(), hold)
        connection.commit()
    if last_there == "an earlier holder":
        hold.release()
        hold = lock.acquire()
    first, second = transaction(), transaction()
    fence(first, hold)
    query(first, "UPDATE account SET balance = 70")
    hold.release()
    # At SERIALIZABLE, MySQL's reads take locks, so this one keeps clear of the first's rows.
    query(second, "SELECT 1 FROM watchlock_fence WHERE digest = 'z'")
    # With a rollback journal, SQLite commits only once the readers have gone.
    if level != "DELETE":
        first.commit()
    with lock as hold, failing_with(LEVELS[dialect, level][1]):
        fence(second, hold)
        assert balance(second) == 70


def test_a_lock_that_is_released_before_the_commit_loses_no_update(
    transaction, clients, name, dialect, level
):
    again = f"BEGIN ISOLATION LEVEL {level}" if dialect == "postgres" else "BEGIN"

    def add(connection):
        done = 0
        while done < 25:
            try:
                with clients[0].lock(name) as hold:
                    fence(connection, hold)
                    query(connection, f"UPDATE account SET balance = {balance(connection) + 1}")
                connection.commit()
                done += 1
            except psycopg.errors.SerializationFailure:
                connection.rollback()
            query(connection, again)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add, [transaction() for _ in range(4)]))
    assert balance(transaction()) == 100
