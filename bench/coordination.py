"""Times tickets, elections, prompt loss and restoring through the blocking Python API."""

import queue
import resource
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import watchlock
from harness import RedisServer

Rows = Iterator[tuple[str, float]]

LONG_HOLDS = 100_000


def per_second(step: Callable[[], object]) -> float:
    count, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < 1:
        step()
        count += 1
    return count / elapsed


def rates(server: RedisServer) -> Rows:
    with watchlock.Client(server.url) as client:
        holds = [client.lock("passed").acquire()]
        yield (
            "detach and adopt, per second",
            per_second(lambda: holds.append(client.adopt(holds.pop().detach()).acquire())),
        )
        with client.lock("leased", lease=1).acquire() as leased:
            yield "extend, per second", per_second(lambda: leased.extend(1))
        free, busy = client.lock("free"), client.lock("passed")
        yield "run_if_free, per second", per_second(lambda: free.run_if_free(id))
        yield "the same on a busy lock", per_second(lambda: busy.run_if_free(id))
        holds.pop().release()


def losses(server: RedisServer) -> Rows:
    operator = watchlock.Client(server.url)
    ways: list[tuple[str, float, Callable[[], object]]] = [
        ("force_release of a new client's new hold", 0, operator.lock("held").force_release),
        ("force_release after a second", 1, operator.lock("held").force_release),
        ("DEL after a second", 1, lambda: server.admin.delete("held")),
        ("FLUSHALL after a second", 1, server.admin.flushall),
    ]
    for label, age, remove in ways:
        times = []
        # A hold is checked once a second, so the removals are spread over one.
        for tenths in range(1, 10, 2):
            with watchlock.Client(server.url) as client:
                hold = client.lock("held").acquire()
                lost = hold.lost
                time.sleep(age * (1 + tenths / 10))
                started = time.perf_counter()
                remove()
                lost.wait()
                times.append((time.perf_counter() - started) * 1000)
                client.close(grace=0)
        yield f"from {label} to the loss signal, ms", median(times)


def hand_overs(server: RedisServer) -> Rows:
    began: queue.Queue[float] = queue.Queue()
    seen: queue.Queue[float] = queue.Queue()

    def lead(hold: watchlock.Hold) -> None:
        began.put(time.perf_counter())
        hold.lost.wait()

    def join() -> watchlock.Client:
        client = watchlock.Client(server.url)
        threading.Thread(target=client.election("lead").run, args=[lead]).start()
        time.sleep(0.2)
        return client

    def watch() -> None:
        for _ in filter(None, observer.election("lead").watch()):
            seen.put(time.perf_counter())

    with watchlock.Client(server.url) as observer:
        threading.Thread(target=watch).start()
        leader, times = join(), []
        _ = began.get(), seen.get()
        for _ in range(15):
            successor, started = join(), time.perf_counter()
            leader.close()
            times.append((began.get() - started, seen.get() - started))
            leader = successor
        leader.close()
    yield "from a leader's close to the next leader, ms", median(each[0] for each in times) * 1000
    yield "the same, until a watcher is told, ms", median(each[1] for each in times) * 1000


def restoring(count: int) -> Rows:
    with RedisServer() as server, watchlock.Client(server.url) as client:
        holds = [client.lock(f"held:{number}").acquire() for number in range(count)]
        server.kill()
        server.start()
        started = time.perf_counter()
        # Each has a token record too.
        while server.admin.dbsize() < 2 * count and holds[0].held:
            time.sleep(0.002)
        elapsed = time.perf_counter() - started
        yield f"from an empty restart until {count:,} holds are back, ms", elapsed * 1000
        for hold in holds:
            hold.release()


def long_holds(count: int, is_checked: bool) -> Rows:
    """One renewal period."""

    def usage() -> tuple[float, float]:
        own, redis = resource.getrusage(resource.RUSAGE_SELF), server.admin.info("cpu")
        return own.ru_utime + own.ru_stime, redis["used_cpu_user"] + redis["used_cpu_sys"]

    with RedisServer() as server:
        client = watchlock.Client(server.url, check_interval=1 if is_checked else None)

        def take(first: int) -> list[watchlock.Hold]:
            return [client.lock(f"held:{n}").acquire() for n in range(first, count, 4)]

        with ThreadPoolExecutor(4) as threads:
            holds = [hold for part in threads.map(take, range(4)) for hold in part]
        # The first renewal of each is not typical.
        time.sleep(10)
        before = usage()
        time.sleep(10)
        own, redis = ((now - then) * 10 for now, then in zip(usage(), before, strict=True))
        label = f"{count:,} long holds, checks {'on' if is_checked else 'off'}"
        yield f"{label}: client CPU, % of a core", own
        yield f"{label}: Redis CPU, % of a core", redis
        yield f"{label}: Redis memory, MB", server.admin.info("memory")["used_memory"] / 1e6
        yield f"{label}: lost", sum(not hold.held for hold in holds)
        for hold in holds:
            hold.release()
        client.close()


def measure() -> Rows:
    with RedisServer() as server:
        yield from rates(server)
        yield from losses(server)
        yield from hand_overs(server)
    for count in (10, 10_000):
        yield from restoring(count)
    for is_checked in (False, True):
        yield from long_holds(LONG_HOLDS, is_checked)
