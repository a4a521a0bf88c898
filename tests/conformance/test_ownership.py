"""A hold owns the lock, not a client. Only a scope's own task, or a caller that asks, re-enters."""

import re
import time

import pytest

from harness import eventually, raises, throughout

from .support import (
    LONGER,
    MOMENT,
    TIMEOUT,
    is_rising,
    single_process,
    wait_for_waiters,
    wait_for_warning,
    wait_until_free,
)


@single_process
def test_unrelated_tasks_of_one_client_exclude_each_other(connect, journal, name):
    connect().lock(name).start_churn(journal, tasks=10, rounds=1, hold=0.05).result()
    assert (len(journal.tokens()), journal.most_inside()) == (10, 1)
    assert is_rising(journal.tokens())


@single_process
def test_a_bare_hold_does_not_let_its_own_client_in_again(connect, name):
    lock = connect().lock(name)
    lock.acquire()
    assert lock.try_acquire() is None


@single_process
def test_another_task_may_release_a_hold(connect, name):
    client = connect(watchdog_timeout=TIMEOUT)
    # A worker runs every request in a task or thread of its own.
    client.lock(name).acquire().release()
    assert not client.lock(name).status()["locked"]
    throughout(TIMEOUT / 2, lambda: client.stats()["lost"] == client.stats()["held"] == 0)


@single_process
def test_a_scope_reenters_with_the_same_token(connect_nesting, name):
    client = connect_nesting()
    outer = client.lock(name).enter()
    inner = client.lock(name).enter(inside=outer)
    assert inner.hold.token == outer.hold.token
    eventually(lambda: client.lock(name).status()["hold_count"] == 2)
    inner.leave()
    assert outer.hold.held
    eventually(lambda: client.lock(name).status()["hold_count"] == 1)
    outer.leave()
    assert not client.lock(name).status()["locked"]


@single_process
def test_a_scope_reenters_through_the_scope_of_another_name(connect_nesting, name):
    client = connect_nesting()
    outer = client.lock(name).enter()
    between = client.lock(f"{name}-other").enter(inside=outer)
    assert client.lock(name).try_acquire(inside=between).token == outer.hold.token


@single_process
def test_a_scope_lets_in_neither_another_client_nor_a_non_reentrant_lock(
    connect, connect_nesting, name
):
    client = connect_nesting()
    scope = client.lock(name).enter()
    assert connect().lock(name).try_acquire(inside=scope) is None
    assert client.lock(name, reentrant=False).try_acquire(inside=scope) is None


@single_process
def test_redis_is_released_when_the_last_nested_hold_ends(connect, name):
    lock = connect(watchdog_timeout=TIMEOUT).lock(name)
    outer = lock.acquire()
    inner = outer.reenter()
    assert inner.token == outer.token
    outer.release()
    throughout(LONGER, lambda: inner.held and lock.status()["locked"])
    inner.release()
    assert not lock.status()["locked"]


@single_process
def test_within_reenters_one_at_a_time(connect, name):
    lock = connect().lock(name)
    outer = lock.acquire()
    first = lock.acquire(within=outer)
    second = lock.start_acquire(within=outer)
    throughout(MOMENT, lambda: not second.done)
    first.release()
    assert second.result().token == first.token == outer.token


@single_process
def test_a_wait_for_a_turn_that_is_never_given_up_fails(connect, name):
    client = connect(watchdog_timeout=TIMEOUT)
    outer = client.lock(name).acquire()
    client.lock(name).acquire(within=outer)
    with raises("BUSY", name) as own:
        client.lock(name).acquire(within=outer)
    with raises("BUSY", name) as unrelated:
        client.lock(name, wait=0).acquire()
    assert (own.busy["waited_for_itself"], unrelated.busy["waited_for_itself"]) == (True, False)


@single_process
@pytest.mark.parametrize("if_free", [False, True])
def test_a_scope_may_be_opened_within_a_hold(connect, name, if_free):
    client = connect()
    outer = client.lock(name).acquire()
    inner = client.lock(name).enter(within=outer, if_free=if_free)
    assert client.current_hold(inside=inner, name=name) == inner.hold.token == outer.token
    inner.leave()
    assert outer.held


@single_process
def test_a_task_that_only_inherited_a_scope_waits_for_it(connect, name):
    lock = connect().lock(name)
    parent = lock.enter()
    assert lock.try_acquire(child_of=parent) is None
    child = lock.start_scope(child_of=parent)
    wait_for_waiters(lock, 1)
    parent.leave()
    assert child.entered().hold.token > parent.hold.token


@single_process
def test_a_wait_for_an_inherited_scope_fails_and_names_the_remedies(connect, name):
    client = connect(watchdog_timeout=TIMEOUT)
    parent = client.lock(name).enter()
    patient = client.lock(name, wait=60).start_acquire(child_of=parent)
    with raises("BUSY", name, "within", "reentrant") as error:
        client.lock(name).acquire(child_of=parent)
    assert error.busy["waited_for_itself"]
    parent.leave()
    assert patient.result().token > parent.hold.token


@single_process
def test_a_wait_for_the_callers_own_key_or_last_permit_fails(connect, name):
    client = connect(watchdog_timeout=TIMEOUT)
    semaphore = client.semaphore(name, 1)
    second_permit = semaphore.start_acquire(inside=semaphore.enter())
    with raises("BUSY", name, "own result"):
        client.start_once(name, inside=client.start_once(name).entered()).call.result()
    with raises("BUSY", name, "permits"):
        second_permit.result()


@single_process
def test_a_holder_that_is_not_reentrant_lets_in_only_those_who_ask(connect, name):
    client = connect(reentrant=True)
    scope = client.lock(name, reentrant=False).enter()
    assert client.lock(name).try_acquire(inside=scope) is None
    asking = client.lock(name, reentrant=False).try_acquire(within=scope.hold)
    assert asking.token == scope.hold.reenter().token == scope.hold.token


@single_process
def test_an_unrelated_caller_behind_a_long_job_neither_fails_nor_warns(connect, worker, name):
    lock = connect(watchdog_timeout=TIMEOUT).lock(name)
    job, waiter = lock.enter(), lock.start_acquire()
    throughout(LONGER, lambda: not waiter.done)
    job.leave()
    assert waiter.result().token > job.hold.token
    assert name not in worker.stderr


@single_process
@pytest.mark.parametrize("on", ["client", "lock"])
def test_with_reentrant_tasks_started_in_a_scope_reenter_one_at_a_time(connect, name, on):
    lock = (
        connect(reentrant=True).lock(name)
        if on == "client"
        else connect().lock(name, reentrant=True)
    )
    parent = lock.enter()
    first = lock.enter(child_of=parent)
    second = lock.start_scope(child_of=parent)
    throughout(MOMENT, lambda: not second.has_entered)
    first.leave()
    assert second.entered().hold.token == first.hold.token == parent.hold.token


@single_process
def test_a_task_that_outlives_its_scope_waits_like_anyone(connect, name):
    lock, theirs = connect().lock(name), connect().lock(name)
    parent = lock.enter()
    successor = theirs.start_acquire()
    wait_for_waiters(lock, 1)
    late = lock.start_acquire(child_of=parent, delay=1)
    parent.leave()
    successor = successor.result()
    wait_for_waiters(lock, 1)
    successor.release()
    assert late.result().token > successor.token


@single_process
def test_a_long_wait_on_the_tasks_own_bare_hold_warns_of_deadlock(connect, worker, name):
    client = connect(watchdog_timeout=TIMEOUT)
    task, lock = client.lock(f"{name}-task").enter(), client.lock(name, wait=2 * LONGER)
    lock.acquire(inside=task)
    lock.start_acquire(inside=task)
    eventually(lambda: re.search(f"deadlock.*{name}", worker.stderr))


@single_process
def test_a_scope_that_raises_releases(connect, name):
    lock = connect().lock(name)
    with raises("BODY"):
        lock.enter().leave(fail=True)
    assert not lock.status()["locked"]


@single_process
def test_a_dropped_hold_is_released(connect, name):
    lock = connect().lock(name)
    lock.acquire().drop()
    wait_until_free(lock)


@single_process
def test_a_collected_hold_stays_held_and_warns(connect, worker, name):
    started = time.monotonic()
    lock = connect(watchdog_timeout=TIMEOUT).lock(name, max_hold=LONGER)
    lock.acquire().drop()
    wait_for_warning(worker, name)
    wait_until_free(lock)
    assert time.monotonic() - started > LONGER * 0.9


@single_process
@pytest.mark.parametrize("noticed", [True, False], ids=["noticed", "unnoticed"])
@pytest.mark.parametrize(("fail", "code"), [(False, "LOCK_LOST"), (True, "BODY")])
def test_leaving_a_scope_reports_its_loss_unless_the_body_raised(
    connect, name, noticed, fail, code
):
    lock = connect(watchdog_timeout=TIMEOUT if noticed else 120).lock(name)
    scope = lock.enter(stubborn=True)
    lock.force_release()
    if noticed:
        scope.hold.wait_for_loss()
    with raises(code):
        scope.leave(fail=fail)


@single_process
def test_loss_cancels_the_body_of_a_scope(connect, name):
    lock = connect(watchdog_timeout=TIMEOUT).lock(name)
    scope = lock.enter()
    lock.force_release()
    with raises("LOCK_LOST", reason="removed"):
        scope.call.result()


@single_process
def test_loss_reaches_nested_holds_and_is_final(connect, name):
    lock = connect(watchdog_timeout=TIMEOUT).lock(name)
    outer = lock.acquire()
    inner = lock.acquire(within=outer)
    lock.force_release()
    for hold in (outer, inner):
        hold.wait_for_loss()
        assert not hold.held
    with raises("LOCK_LOST"):
        inner.reenter()
    assert not lock.status()["locked"]
