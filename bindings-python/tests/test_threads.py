"""Threads that share a client, a lock or a hold. They run in parallel on a free-threaded build."""

import asyncio
import contextlib
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import watchlock

THREADS = 6


def together(function, rounds=1):
    barrier = threading.Barrier(THREADS)

    def work(_):
        barrier.wait()
        return [function() for _ in range(rounds)]

    with ThreadPoolExecutor(THREADS) as pool:
        return [result for results in pool.map(work, range(THREADS)) for result in results]


def test_threads_and_their_loops_take_turns_from_the_first_call_on(client, aio_client, name):
    tokens, lock, aio_lock = [], client.lock(name), aio_client.lock(name)

    async def in_a_task():
        async with aio_lock as hold:
            tokens.append(hold.token)

    def work():
        with lock as hold, lock:
            tokens.append(hold.token)
        asyncio.run(in_a_task())
        gc.collect(0)

    together(work, rounds=10)
    assert tokens == sorted(set(tokens)) and len(tokens) == 20 * THREADS


def test_threads_that_end_a_lost_hold_together_all_see_why(name):
    client = watchlock.Client(f"memory://{name}")

    def end(hold):
        with contextlib.suppress(watchlock.LockLost):
            hold.release()

    for _ in range(30):
        hold = client.lock(name).acquire()
        client.testing.lose(name)
        together(lambda hold=hold: end(hold), rounds=5)
        with pytest.raises(watchlock.LockLost) as raised:
            hold.check()
        assert raised.value.reason == "removed"


def test_threads_that_enter_one_lock_by_hand_each_release_their_own_hold(client, name):
    lock = client.semaphore(name, THREADS)

    def work():
        hold = lock.__enter__()
        assert hold.held
        lock.__exit__(None, None, None)
        return hold.held

    assert not any(together(work, rounds=30))
    assert not lock.status().locked
