"""`python -m exiting FUNCTION NAME`: programs that end, or are interrupted, while they hold."""

import asyncio
import atexit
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


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
