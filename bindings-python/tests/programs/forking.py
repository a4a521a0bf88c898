"""`python -m forking FUNCTION NAME`: a client that is used on both sides of a fork."""

import asyncio
import contextlib
import gc
import multiprocessing
import os
import sys
import threading
import time
import traceback

import pytest

import watchlock
import watchlock.aio

client = watchlock.Client(os.environ["WATCHLOCK_URL"], watchdog_timeout=1.5)


def in_child(function):
    """Forks, and gives a function that waits for the child's success."""
    if pid := os.fork():
        return lambda: succeeded(os.waitpid(pid, 0)[1])
    try:
        function()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def succeeded(status):
    assert status == 0, status


def use(lock, times=30):
    for _ in range(times):
        with lock:
            pass


def children_renew(name):
    def child():
        fresh = watchlock.Client(os.environ["WATCHLOCK_URL"], watchdog_timeout=1.5)
        inherited = client.lock(f"{name}-{os.getpid()}")
        with inherited as first, fresh.lock(f"{name}-new-{os.getpid()}") as second:
            time.sleep(2.5)
            assert first.held and second.held
            assert inherited.status().holder.pid == os.getpid()
            inherited.force_release()
            assert first.lost.wait(10)
            os._exit(0)

    use(client.lock(name))
    for wait in [in_child(child) for _ in range(3)]:
        wait()


def inherited_holds_are_not_held(name):
    lock = client.lock(name)
    bare = [client.lock(f"{name}-{n}").acquire() for n in range(2)]

    def child():
        assert not scoped.held and scoped.lost.is_set()
        for call in (scoped.check, scoped.reenter):
            with pytest.raises(watchlock.LockLost, match="forked"):
                call()
        assert lock.try_acquire() is None
        assert lock.try_acquire(within=scoped) is None
        stack.close()
        bare.pop().release()
        bare.clear()
        gc.collect()
        client.close()

    with contextlib.ExitStack() as stack:
        scoped = stack.enter_context(lock)
        in_child(child)()
        time.sleep(2)
        for hold in [scoped, *bare]:
            assert hold.held and client.lock(hold.name).status().token == hold.token
    assert client.stats().lost == client.stats().reconnects == 0


def forks_while_threads_are_busy(name):
    done = threading.Event()

    def churn():
        while not done.is_set():
            use(client.lock(name), 1)

    for _ in range(4):
        threading.Thread(target=churn).start()
    try:
        for _ in range(20):
            in_child(lambda: use(client.lock(name), 5))()
    finally:
        done.set()


def forks_during_the_first_calls(name):
    """Each trial's process has made no call yet, so its threads are still setting things up."""

    def trial(number):
        for thread in range(4):
            lock = client.lock(f"{name}-{number}-{thread}")
            threading.Thread(target=use, args=[lock]).start()
        time.sleep(number / 5000)
        in_child(lambda: use(client.lock(name), 1))()

    for number in range(30):
        in_child(lambda number=number: trial(number))()


def a_closed_client_stays_closed(name):
    def child():
        with pytest.raises(watchlock.Closed):
            client.lock(name).acquire()

    client.close()
    in_child(child)()


def asyncio_client(name):
    lock = watchlock.aio.Client(os.environ["WATCHLOCK_URL"]).lock(name)

    async def take_turns():
        for _ in range(50):
            async with lock:
                assert (await lock.status()).holder.pid == os.getpid()

    asyncio.run(take_turns())
    waits = [in_child(lambda: asyncio.run(take_turns())) for _ in range(2)]
    asyncio.run(take_turns())
    for wait in waits:
        wait()


def hold_and_return(name, report):
    lock = client.lock(name, watchdog_timeout=60)
    hold = lock.acquire()

    def go_on_working():
        time.sleep(0.5)
        report.put(hold.held)

    threading.Thread(target=go_on_working).start()


def multiprocessing_child_releases(name, method):
    context = multiprocessing.get_context(method)
    client.ping()
    report = context.SimpleQueue()
    child = context.Process(target=hold_and_return, args=(name, report))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert report.get() is True
    assert not client.lock(name).status().locked


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
