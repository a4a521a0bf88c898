"""Event loops of every kind, several of them, and cancellation."""

import asyncio
import contextlib
import gc
import os
import queue
import sys
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvloop

import watchlock
import watchlock.aio
from harness import PATIENCE, eventually


class LoopWithoutReaders(asyncio.SelectorEventLoop):
    """Like the default loop on Windows."""

    def add_reader(self, *_):
        raise NotImplementedError


@pytest.fixture(params=[asyncio.new_event_loop, uvloop.new_event_loop, LoopWithoutReaders])
def on_a_loop(request):
    def on_a_loop(coroutine):
        loop = request.param()
        try:
            return loop.run_until_complete(asyncio.wait_for(coroutine, 60))
        finally:
            loop.close()

    return on_a_loop


async def take_turns(lock, tokens, tasks=5, rounds=10):
    @lock
    async def turn():
        tokens.append(token := (await lock.status()).token)
        await asyncio.sleep(0)
        assert tokens[-1] == token

    for _ in range(rounds):
        await asyncio.gather(*(turn() for _ in range(tasks)))


def test_a_client_serves_loops_in_turn_and_at_once(on_a_loop, aio_client, name):
    lock, tokens = aio_client.lock(name), []
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda _: on_a_loop(take_turns(lock, tokens)), range(6)))
    assert tokens == sorted(set(tokens)) and len(tokens) == 300


def test_closed_loops_leave_no_descriptors(on_a_loop, aio_client, name):
    def descriptors():
        gc.collect()
        return len(os.listdir("/dev/fd"))

    on_a_loop(take_turns(aio_client.lock(name), []))
    before = descriptors()
    for _ in range(30):
        on_a_loop(take_turns(aio_client.lock(name), [], rounds=1))
    eventually(lambda: descriptors() <= before + 5)


def test_a_hold_outlives_its_loop(on_a_loop, server, name):
    told = queue.Queue()
    lock = watchlock.aio.Client(server.url, watchdog_timeout=1.5).lock(name, on_lost=told.put)
    hold = on_a_loop(lock.acquire())
    time.sleep(2)
    assert on_a_loop(lock.force_release(token=hold.token))
    assert on_a_loop(hold.lost.wait())
    assert told.get(timeout=PATIENCE).reason == "removed"


def test_calls_go_on_when_their_connections_are_killed(on_a_loop, aio_client, redis, name):
    async def main():
        for _ in range(3):
            await take_turns(aio_client.lock(name), tokens)
            redis.client_kill_filter(_type="normal", skipme=True)

    tokens = []
    on_a_loop(main())
    assert len(set(tokens)) == 150


def test_results_larger_than_the_socket_buffer_get_through(on_a_loop, aio_client, name):
    async def main():
        await take_turns(aio_client.lock(name), [])
        calls = [aio_client.once(f"{name}-{n}", lambda _: large, keep=5) for n in range(12)]
        assert await asyncio.gather(*calls) == [large] * 12

    large = "x" * 1_000_000
    on_a_loop(main())


def test_a_collected_client_closes_while_its_loop_goes_on(redis, server, name):
    def opened():
        return {each["id"] for each in redis.client_list()} - before

    async def main():
        await take_turns(watchlock.aio.Client(server.url).lock(name), [])
        gc.collect()
        await asyncio.to_thread(eventually, lambda: not opened())

    before = {each["id"] for each in redis.client_list()}
    asyncio.run(main())


def test_a_grant_that_expires_before_its_task_resumes_is_not_returned(aio_client, name):
    """Each turn of the loop is tried as the one in which another task blocks it."""

    async def main(turn):
        async def acquire():
            hold = await aio_client.lock(f"{name}-{turn}", lease=0.3).acquire()
            assert hold.held
            await hold.release()

        await aio_client.ping()
        task = asyncio.create_task(acquire())
        for each in range(4):
            await asyncio.sleep(0)
            time.sleep(0.4 if each == turn else 0.02)
        await task

    for turn in range(4):
        asyncio.run(main(turn))


def test_cancelling_at_any_turn_of_a_scope_leaves_no_hold(on_a_loop, aio_client, name):
    async def scope():
        async with aio_client.lock(name):
            await asyncio.sleep(0)

    async def main():
        for turns in [*range(10)] * 30:
            task = asyncio.create_task(scope())
            for _ in range(turns):
                await asyncio.sleep(0)
                time.sleep(0.001)
            task.cancel()
            await asyncio.wait([task])
            assert aio_client.stats().held == aio_client.stats().waiting == 0
        async with aio_client.lock(name, wait=PATIENCE):
            pass

    on_a_loop(main())


def test_loss_cancels_nested_scopes_and_the_task_goes_on(on_a_loop, name):
    client = watchlock.aio.Client(f"memory://{name}")

    async def main():
        told = asyncio.Queue()
        with pytest.raises(watchlock.LockLost, match=name):
            async with client.lock(name, on_lost=told.put), client.lock(name), client.lock("b"):
                client.testing.lose(name)
                await asyncio.sleep(600)
        assert (await told.get()).reason == "removed"
        await asyncio.sleep(0.1)
        assert client.stats().held == 0

    on_a_loop(main())


def test_a_loss_noticed_on_leaving_cancels_nothing_after_the_scope(name):
    client = watchlock.aio.Client(f"memory://{name}")

    async def main():
        with pytest.raises(watchlock.LockLost):
            async with client.lock(name) as hold:
                client.testing.lose(name)
                time.sleep(0.05)
                assert hold.lost.is_set()
        await asyncio.sleep(0.1)

    asyncio.run(main())


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python 3.10 does not count cancellations")
def test_a_cancellation_that_comes_with_a_loss_stays_a_cancellation(name):
    client = watchlock.aio.Client(f"memory://{name}")

    async def main():
        async with client.lock(name):
            client.testing.lose(name)
            try:
                await asyncio.sleep(600)
            finally:
                asyncio.current_task().cancel()
                await asyncio.sleep(0)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())


def test_an_abandoned_async_generator_releases(aio_client, client, name):
    async def items():
        async with aio_client.lock(name):
            yield 1

    async def main():
        assert await anext(items()) == 1

    asyncio.run(main())
    eventually(lambda: not client.lock(name).status().locked)


def test_a_bare_hold_in_an_async_with_is_released(aio_client, name):
    async def main():
        lock = aio_client.lock(name)
        async with await lock.acquire() as hold:
            assert hold.held
        assert not (await lock.status()).locked

    asyncio.run(main())


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit])
def test_a_task_that_stops_the_loop_strands_no_call_of_the_same_batch(name, error):
    client = watchlock.aio.Client(f"memory://{name}")

    async def stop():
        await client.ping()
        raise error

    async def hold_up():
        time.sleep(0.2)

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        stopper = loop.create_task(stop())
        others = [loop.create_task(work()) for work in [*[client.ping] * 10, hold_up]]
        with pytest.raises(error):
            loop.run_forever()
        assert isinstance(stopper.exception(), error)
        assert not loop.run_until_complete(asyncio.wait(others, timeout=10))[1]


def test_unittest_ends_a_scope_as_a_cleanup(aio_client, client, name):
    """It takes `__aexit__` for a plain function, so calls it off the loop and awaits nothing."""
    lock = aio_client.lock(name, wait=PATIENCE, reentrant=False)

    class Case(unittest.IsolatedAsyncioTestCase):
        async def test_by_hand(self):
            await lock.__aenter__()
            self.addAsyncCleanup(lock.__aexit__, None, None, None)

        async def test_entered(self):
            await self.enterAsyncContext(lock)

    result = unittest.TestResult()
    for test in ["test_by_hand", "test_entered"][: 1 + (sys.version_info >= (3, 11))]:
        Case(test).run(result)
    assert result.errors == result.failures == []
    eventually(lambda: not client.lock(name).status().locked)
