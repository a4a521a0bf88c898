"""`with`, the decorator, and objects that are collected."""

import asyncio
import contextlib
import contextvars
import functools
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import greenlet
import pytest

import watchlock
from harness import Proxy, eventually


def test_a_decorated_function_holds_the_lock_and_may_recurse(client, name):
    lock = client.lock(name, wait=0)

    @lock
    def descend(depth):
        """Goes down."""
        return descend(depth - 1) if depth else lock.status().hold_count

    assert (descend(depth=2), descend.__doc__) == (3, "Goes down.")
    assert not lock.status().locked


def test_threads_share_one_lock_object(client, name):
    lock, tokens = client.lock(name), []

    def take_turn(_):
        with lock as hold:
            tokens.append(hold.token)
            assert lock.status().token == tokens[-1] == hold.token

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(take_turn, range(300)))
    assert tokens == sorted(set(tokens))


def test_a_generator_resumed_in_another_context_releases_its_own_hold(client, name):
    shared = client.semaphore(name, 3)

    def dependency():
        with shared as hold:
            yield hold

    generators = [dependency() for _ in range(3)]
    holds = [contextvars.Context().run(next, each) for each in generators]
    contextvars.Context().run(next, generators[1], None)
    assert [hold.held for hold in holds] == [True, False, True]


def test_an_exit_stack_releases_its_own_hold(client, name):
    shared = client.semaphore(name, 2)
    other = contextvars.Context().run(shared.__enter__)
    with contextlib.ExitStack() as stack:
        own = stack.enter_context(shared)
    assert (other.held, own.held) == (True, False)


@pytest.mark.parametrize("inside_another", [False, True])
def test_an_exit_stack_closed_in_another_context_releases_its_own_hold(
    client, name, inside_another
):
    shared = client.semaphore(name, 3)

    def enter():
        with contextlib.ExitStack() as stack:
            return stack.enter_context(shared), stack.pop_all()

    contexts = [contextvars.Context() for _ in range(3)]
    holds, stacks = zip(*[context.run(enter) for context in contexts], strict=True)
    (contexts[2] if inside_another else contextvars.Context()).run(stacks[1].close)
    assert [hold.held for hold in holds] == [True, False, True]


def test_a_wrapper_releases_its_own_hold_and_a_stranger_nobodys(client, name):
    shared = client.semaphore(name, 3)

    class Wrapper:
        def enter(self):
            return shared.__enter__()

        def leave(self):
            shared.__exit__(None, None, None)

    wrappers = [Wrapper() for _ in range(3)]
    holds = [contextvars.Context().run(each.enter) for each in wrappers]
    contextvars.Context().run(wrappers[1].leave)
    with pytest.raises(RuntimeError, match="did not enter"):
        contextvars.Context().run(Wrapper().leave)
    assert [hold.held for hold in holds] == [True, False, True]


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_delegating_class_releases_the_hold_of_its_own_with(client, name, is_shared):
    lock = client.semaphore(name, 2)

    class Wrapper:
        def __enter__(this):
            return lock.__enter__()

        def __exit__(this, *error):
            return lock.__exit__(*error)

    one = Wrapper()

    def generator():
        with one if is_shared else Wrapper() as hold:
            yield hold

    other = contextvars.Context().run(next, steps := generator())
    with one as own:
        steps.close()
        assert (other.held, own.held) == (False, True)


def test_an_exit_that_was_saved_releases_each_time(client, name):
    lock = client.lock(name)
    enter, leave = lock.__enter__, lock.__exit__
    for _ in range(3):
        hold = enter()
        leave(None, None, None)
        assert not hold.held


@pytest.mark.parametrize("on_class", [False, True])
def test_an_exit_ends_only_a_hold_of_its_own_lock(client, name, on_class):
    first, second = client.lock(name), client.lock(f"{name}-second")
    own = first.__enter__()
    leave = functools.partial(watchlock.Lock.__exit__, first) if on_class else first.__exit__
    other = second.__enter__()
    leave(None, None, None)
    assert (own.held, other.held) == (False, True)
    with pytest.raises(RuntimeError, match="did not enter"):
        leave(None, None, None)
    assert other.held


def test_an_async_exit_ends_only_a_hold_of_its_own_lock(aio_client, name):
    first, second = aio_client.lock(name), aio_client.lock(f"{name}-second")

    async def main():
        async with contextlib.AsyncExitStack() as stack:
            own = await first.__aenter__()
            leave = first.__aexit__
            other = await second.__aenter__()
            stack.push_async_callback(second.__aexit__, None, None, None)
            await leave(None, None, None)
            assert (own.held, other.held) == (False, True)
        assert not other.held

    asyncio.run(main())


def test_cleanups_of_one_lock_end_its_scopes_from_the_inside_out(client, name):
    shared = client.semaphore(name, 3)
    first = shared.__enter__()
    leave_first = shared.__exit__
    second = shared.__enter__()
    leave_second = shared.__exit__
    with shared as third:
        pass
    assert [hold.held for hold in (first, second, third)] == [True, True, False]
    leave_second(None, None, None)
    assert (first.held, second.held) == (True, False)
    leave_first(None, None, None)
    assert not first.held


def test_a_thread_does_not_wait_for_its_own_turn_within_a_hold(client, name):
    outer = client.lock(name).acquire()
    inner = client.lock(name, wait=0).within(outer)
    assert inner.acquire().token == inner.acquire().token == outer.token


def test_a_task_does_not_reenter_through_the_blocking_api_on_its_parents_thread(client, name):
    lock = client.lock(name)

    async def child():
        return lock.try_acquire()

    async def parent():
        with lock, lock:
            return await asyncio.create_task(child())

    assert asyncio.run(parent()) is None


def test_a_greenlet_does_not_reenter_by_inheriting_the_context(client, name):
    lock = client.lock(name)
    with lock:
        child = greenlet.greenlet(lock.try_acquire)
        child.gr_context = contextvars.copy_context()
        assert child.switch() is None


def test_a_collected_hold_stays_held_and_warns(client, name, caplog):
    lock = client.lock(name, on_lost=print)
    assert not lock.acquire().lost.is_set()
    gc.collect()
    eventually(lambda: name in caplog.text and "garbage-collected" in caplog.text)
    assert lock.try_acquire() is None


def test_a_released_hold_is_freed_although_its_callback_refers_to_it(client, name):
    holds = []
    holds.append(client.lock(name, on_lost=lambda _, holds=holds: holds.clear()).acquire())
    holds[0].release()
    assert not holds[0].lost.is_set()
    hold = weakref.ref(holds[0])
    del holds
    gc.collect()
    assert hold() is None


def test_a_collected_client_closes_its_connections(redis, server, name):
    before = {each["id"] for each in redis.client_list()}
    lock = watchlock.Client(server.url, on_event=id).lock(name)
    for _ in range(50):
        lock.acquire().release()
    assert {each["id"] for each in redis.client_list()} - before
    del lock
    eventually(lambda: {each["id"] for each in redis.client_list()} <= before)


def test_many_threads_open_few_connections(server, name):
    with Proxy(server.port) as proxy:
        client = watchlock.Client(f"redis://127.0.0.1:{proxy.port}", command_timeout=20)
        together = threading.Barrier(100)

        def work(n):
            together.wait()
            for _ in range(20):
                client.lock(f"{name}-{n}").acquire().release()

        with client, ThreadPoolExecutor(100) as threads:
            list(threads.map(work, range(100)))
        assert proxy.links_opened <= 12


def test_leaving_a_client_closes_it(server):
    with watchlock.Client(server.url) as client:
        client.ping()
    with pytest.raises(watchlock.Closed):
        client.ping()


def test_a_bare_hold_in_a_with_is_released_and_reports_its_loss(client, name):
    lock = client.lock(name)
    with lock.acquire() as hold:
        assert hold.held
    assert not lock.status().locked
    with pytest.raises(watchlock.LockLost), lock.acquire():
        lock.force_release()
    with pytest.raises(KeyError), lock.acquire():
        lock.force_release()
        raise KeyError


def test_the_last_of_a_clients_blocks_closes_it(client):
    with client:
        with client:
            pass
        client.ping()
    with pytest.raises(watchlock.Closed):
        client.ping()


def test_a_hold_from_before_a_client_was_opened_again_releases_only_itself(client, name):
    old = client.lock(name).acquire()
    client.close(grace=0)
    with client, client.lock(f"{name}:new") as new:
        with pytest.raises(watchlock.LockLost):
            old.release()
        assert new.held and client.lock(f"{name}:new").status().locked
        client.lock(name, wait=10).acquire().release()
