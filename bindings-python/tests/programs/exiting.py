"""`python -m exiting FUNCTION NAME`: programs that end, or are interrupted, while they hold."""

import asyncio
import atexit
import contextlib
import itertools
import multiprocessing
import os
import random
import signal
import sys
import threading
import time

import watchlock
import watchlock.aio

URL = os.environ["WATCHLOCK_URL"]
kept = []


def with_bare_holds(name):
    client = watchlock.Client(URL, on_event=lambda event: print(event.type))
    kept.append(client.lock(name).acquire())
    kept.append(asyncio.run(watchlock.aio.Client(URL).lock(f"{name}-aio").acquire()))


def with_bare_leases(name):
    client = watchlock.Client(URL)
    kept.append(client.lock(name, lease=3600).acquire())
    client.lock(f"{name}-collected", lease=3600).try_acquire()


def with_a_collected_client(name):
    watchlock.Client(URL).lock(name).acquire()


def with_a_running_scope(name):
    entered = threading.Event()
    lock = watchlock.Client(URL).lock(name, on_lost=lambda error: print(error.reason))

    def work():
        with lock:
            entered.set()
            time.sleep(600)

    threading.Thread(target=work, daemon=True).start()
    entered.wait()


def locking_in_an_exit_handler(name):
    @atexit.register
    def last_words():
        with watchlock.Client(URL).lock(name) as hold:
            print(hold.held)


def waiting(name):
    try:
        watchlock.Client(URL).lock(name).acquire()
    except KeyboardInterrupt:
        print("interrupted")


class Alarm(Exception):
    pass


def interrupted_anywhere(name):
    """Raises from a signal handler at a random moment of each acquire."""
    client = watchlock.Client(URL)
    lock = client.lock(name)

    def ring(_, frame):
        if frame.f_globals["__name__"].startswith("watchlock"):
            raise Alarm

    def scoped():
        with lock:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def bare(take):
        hold = take()
        signal.setitimer(signal.ITIMER_REAL, 0)
        if hold:
            hold.release()

    client.ping()
    signal.signal(signal.SIGALRM, ring)
    ways = [scoped, lambda: bare(lock.acquire), lambda: bare(lock.try_acquire)]
    interrupted, delay = 0, 1e-4
    while interrupted < 600:
        signal.setitimer(signal.ITIMER_REAL, 1e-6 + delay * random.random())
        # The delay settles where about half are interrupted, so it covers the end of the call.
        try:
            random.choice(ways)()
            delay /= 1.05
        except Alarm:
            interrupted += 1
            delay *= 1.05
        stats = client.stats()
        assert stats.held == stats.waiting == 0, stats
    client.lock(name, wait=10).acquire().release()


def interrupt(times, work, check, error, within=4e-4):
    """Raises `error` from a signal handler at a random moment of `work`, that many times."""

    def ring(*_):
        raise error

    signal.signal(signal.SIGALRM, ring)
    for _ in range(int(times)):
        try:
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, within))
            work()
        except error:
            # The traceback is still alive, as it is while a task queue reports the failure.
            check()


def assert_nothing_held(client):
    stats = client.stats()
    assert stats.held == stats.waiting == 0, stats


def interrupted_in_a_tight_loop(name, times):
    client = watchlock.Client(f"memory://{name}")
    lock = client.lock(name)

    def scopes():
        while True:
            with lock:
                pass

    def bare_holds():
        while True:
            with lock.acquire():
                pass

    # Python 3.10 runs handlers after every call, so also between `acquire()` and its `with`.
    ways = [scopes, bare_holds if sys.version_info >= (3, 11) else scopes]
    for work, error in itertools.product(ways, [Alarm, KeyboardInterrupt]):
        interrupt(int(times) // 4, work, lambda: assert_nothing_held(client), error)
    client.lock(name, wait=10).acquire().release()


def interrupted_in_a_clients_first_call(name):
    """Each try is a new process, whose first call also starts the threads that clients share."""

    def try_once(lock, client):
        def scopes():
            while True:
                with lock:
                    pass

        interrupt(1, scopes, lambda: assert_nothing_held(client), KeyboardInterrupt, within=2e-3)
        hold = lock.acquire()
        lost = hold.lost
        client.testing.lose(name)
        assert lost.wait(10)

    client = watchlock.Client("memory://")
    for _ in range(100):
        child = multiprocessing.get_context("fork").Process(
            target=try_once, args=(client.lock(name, wait=10), client)
        )
        child.start()
        child.join()
        assert child.exitcode == 0


def interrupted_in_a_task(name):
    client = watchlock.aio.Client(f"memory://{name}")
    lock = client.lock(name)

    def ring(_, frame):
        # asyncio itself does not survive an exception at any point.
        if asyncio.current_task() and frame.f_globals["__name__"].startswith(
            ("watchlock", "__main__")
        ):
            raise Alarm
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 1e-4))

    async def main():
        signal.signal(signal.SIGALRM, ring)
        for _ in range(2000):
            with contextlib.suppress(Alarm):
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 4e-4))
                while True:
                    async with lock:
                        pass
            assert_nothing_held(client)

    asyncio.run(main())


def with_busy_daemon_threads(name):
    """They give up the GIL at every call, and the interpreter's exit takes a while."""
    client = watchlock.Client(URL)

    class Slow:
        def __del__(self, sleep=time.sleep):
            sleep(0.2)

    def work(number, started):
        sys.setprofile(lambda *_: time.sleep(0.001))
        while True:
            with contextlib.suppress(watchlock.WatchlockError), client.lock(f"{name}{number}"):
                started.set()

    events = [threading.Event() for _ in range(32)]
    for each in enumerate(events):
        threading.Thread(target=work, args=each, daemon=True).start()
    for event in events:
        event.wait()
    sys.modules["slow"] = Slow()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
