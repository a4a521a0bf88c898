"""Which row a hold gets, and how the table is made and pruned."""

import contextlib
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

import watchlock
from harness.pages import ROOT
from watchlock.sql import create_table, fence

from .support import DIALECTS, balance, connect, query, tokens_of

pytestmark = pytest.mark.parametrize("dialect", DIALECTS)

# A database would take many of these for one another, cut them short or choke on them.
ODD = [
    *("a", "A", "a ", "a  ", "á", "a\u0301", "a\0", "a\0b", "%61", "ß", "ss", "😀", "😁"),
    *("'; DROP TABLE account; --", "\\'", "?", "%s", ":p1", "$1", "\n"),
    *("x" * 900 + "1", "x" * 900 + "2", "é" * 480 + "1", "é" * 480 + "2"),
]


def test_no_name_gets_the_row_of_another(begin, dialect, clients, name):
    holds = [clients[0].lock(f"{name}:{odd}").acquire() for odd in ODD]
    holds.append(clients[0].lock(name.ljust(1024, "x")).acquire())
    connection = begin(dialect)
    # In a row that two shared, the later token would refuse the earlier.
    for hold in reversed(holds):
        fence(connection, hold)
    tokens = query(connection, f"SELECT token FROM watchlock_fence WHERE name LIKE '{name}%'")
    assert sorted(tokens) == [hold.token for hold in holds]
    for hold in holds:
        with clients[1].lock(hold.name) as later:
            fence(connection, later)
        with pytest.raises(watchlock.LockLost):
            fence(connection, hold)
    assert balance(connection) == 0


def test_one_name_that_was_taken_over_refuses_a_hold_of_several(begin, dialect, clients, name):
    connection = begin(dialect)
    several = clients[0].lock_all([f"{name}:{number}" for number in range(1000)]).acquire()
    fence(connection, several)
    tokens = query(connection, f"SELECT token FROM watchlock_fence WHERE name LIKE '{name}%'")
    assert sorted(tokens) == sorted(several.tokens.values())
    with clients[1].lock(f"{name}:700") as later:
        fence(connection, later)
    with pytest.raises(watchlock.LockLost, match=f"{name}:700"):
        fence(connection, several)


def test_holds_of_several_names_never_deadlock(begin, dialect, clients, name):
    """Each lock is released before its commit, so the transactions overlap."""

    def work(connection, letters):
        for _ in range(25):
            with clients[0].lock_all([name + letter for letter in letters]) as hold:
                fence(connection, hold)
                query(connection, f"UPDATE account SET balance = {balance(connection) + 1}")
            connection.commit()
            query(connection, "BEGIN")

    orders = ["ab", "cba", "ca", "bc"]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, [begin(dialect) for _ in orders], orders))
    assert balance(begin(dialect)) == 100


def test_the_statement_in_the_guide_prunes_only_old_rows(begin, urls, dialect, clients, name):
    guide = (ROOT / "docs/guides/databases.md").read_text()
    prune = re.search(rf"(?i)-- {dialect}.*\n(DELETE.*);", guide)[1]
    connection, day = begin(dialect), 24 * 3600 * 10**6
    with clients[0].lock(name) as hold:
        fence(connection, hold)
    for age in (6, 8):
        row = f"'{name}:{age}', '{name}', {hold.token - age * day}"
        query(connection, f"INSERT INTO watchlock_fence (digest, name, token) VALUES ({row})")
    query(connection, prune)
    connection.commit()
    assert sorted(tokens_of(urls[dialect], name)) == [hold.token - 6 * day, hold.token]


def test_workers_that_start_together_all_get_the_table(urls, dialect):
    together = Barrier(6)

    def start(connection):
        together.wait()
        create_table(connection)

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(6) as threads:
        opened = [stack.enter_context(contextlib.closing(connect(urls[dialect]))) for _ in range(6)]
        for _ in range(10):
            query(opened[0], "DROP TABLE watchlock_fence")
            list(threads.map(start, opened))
            assert query(opened[0], "SELECT token FROM watchlock_fence") == []


def test_the_command_prints_a_table_that_works(begin, urls, dialect, holds):
    command = [ROOT / "target/debug/watchlock", "fence-table", dialect]
    table = subprocess.check_output(command, text=True)
    assert table.startswith("CREATE TABLE") and table.count(";") == 1
    with contextlib.closing(connect(urls[dialect])) as connection:
        query(connection, "DROP TABLE watchlock_fence")
        query(connection, table)
    fence(connection := begin(dialect), holds[1])
    with pytest.raises(watchlock.LockLost):
        fence(connection, holds[0])
