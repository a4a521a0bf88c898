"""Times large inputs beside small ones, through the blocking Python API and the command."""

import contextlib
import itertools
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import watchlock
import watchlock.sql
from harness import RedisServer

COMMAND = Path(__file__).resolve().parents[1] / "target/release/watchlock"


def milliseconds(step: Callable[[], object]) -> float:
    """The median over half a second, and of at least five."""
    times: list[float] = []
    while len(times) < 5 or sum(times) < 0.5:
        started = time.perf_counter()
        step()
        times.append(time.perf_counter() - started)
    return median(times) * 1000


def steps(client: watchlock.Client, url: str) -> Iterator[tuple[str, Callable[[], object]]]:
    def pair(lock: watchlock.Lock) -> Callable[[], object]:
        return lambda: lock.acquire().release()

    def once(key: Callable[[], int], result: str) -> Callable[[], object]:
        return lambda: client.once(f"{len(result)}:{key()}", lambda _: result, keep=2)

    def settled(settle: Callable[[str], object]) -> Callable[[], object]:
        def step() -> None:
            with contextlib.suppress(ZeroDivisionError):
                client.once(key := f"failed:{next(failures)}", lambda _: 1 / 0, keep=2)
            settle(key)

        return step

    def fenced(hold: watchlock.Hold) -> None:
        database.execute("BEGIN")
        watchlock.sql.fence(database, hold)
        database.commit()

    failures, database = itertools.count(), sqlite3.connect(":memory:")
    watchlock.sql.create_table(database)
    yield "a lock with a short name", pair(client.lock("short"))
    yield "a 1,000-byte name and a 250-byte label", pair(client.lock("n" * 1000, label="l" * 250))
    for count in (10, 100, 1000):
        yield f"`lock_all` of {count:,} names", pair(client.lock_all(map(str, range(count))))
    for size in (10, 10_000, 1_000_000):
        yield f"`once` with {size:,} bytes", once(itertools.count(1).__next__, "x" * size)
        yield f"a replay of {size:,} bytes", once(int, "x" * size)
    for size in (10, 1_000_000):
        result = "x" * size
        recover = partial(client.once, fn=id, keep=2, recover=lambda _, it=result: it)
        yield f"a failed run, and `recover` with {size:,} bytes", settled(recover)
        resolve = partial(client.resolve, value=result)
        yield f"a failed run, and `resolve` with {size:,} bytes", settled(resolve)
    for count, names in [("1 name", 1), ("1,000 names", 1000)]:
        with client.lock_all(map(str, range(names))) as hold:
            yield f"`fence` of {count}, in SQLite", partial(fenced, hold)
    for count in (100, 10_000):
        holds = [client.lock(f"{count}:{number}").acquire() for number in range(count)]
        yield f"`list` of {count:,} held names", partial(client.list, f"{count}:*")
        for hold in holds:
            hold.release()
    packaged = Path(sys.executable).with_name("watchlock")
    commands = [
        ("`true` alone", []),
        ("`watchlock run` around `true`", [COMMAND, "run", "--url", url, "job", "--"]),
        ("the same, from the Python package", [packaged, "run", "--url", url, "job", "--"]),
    ]
    for label, command in commands:
        yield label, partial(subprocess.run, [*command, "true"], check=True)


def measure() -> Iterator[tuple[str, float]]:
    with RedisServer() as server, watchlock.Client(server.url) as client:
        for label, step in steps(client, server.url):
            yield label, milliseconds(step)
