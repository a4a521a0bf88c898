"""`close` ends what it safely can, and never frees a lock under running work."""

import pytest

from harness import raises, throughout

from .support import LONGER, MOMENT, TIMEOUT, queue_up, single_process, wait_for_waiters


@single_process
def test_close_fails_waiters_and_gives_up_their_places(connect, name):
    theirs, client = connect().lock(name), connect()
    theirs.acquire()
    waiter = queue_up(client.lock(name))
    client.close()
    with raises("CLOSED"):
        waiter.result()
    wait_for_waiters(theirs, 0)


@single_process
def test_close_gives_a_bare_hold_the_grace(connect, name):
    theirs, client = connect().lock(name), connect()
    hold = client.lock(name).acquire()
    closing = client.start_close(grace=60)
    throughout(MOMENT, lambda: theirs.try_acquire() is None and hold.held and not closing.done)
    hold.release()
    closing.result()
    assert not theirs.status()["locked"]


@single_process
@pytest.mark.parametrize("is_collected", [False, True])
def test_a_bare_lease_is_left_to_expire_with_no_wait_and_no_warning(
    connect, worker, name, is_collected
):
    client = connect()
    hold = client.lock(name, lease=3600).acquire()
    if is_collected:
        hold.drop()
    # Far longer than the test waits.
    client.close(grace=3600)
    assert connect().lock(name).status()["time_left"] > 3000
    assert (client.stats()["lost"], name in worker.stderr) == (0, False)


@single_process
def test_work_under_a_lock_may_take_others_and_call_once_during_the_grace(connect, name):
    theirs, client = connect().lock(f"{name}-busy"), connect()
    theirs.acquire()
    scope, waiter = client.lock(name).enter(), queue_up(client.lock(f"{name}-busy"))
    closing = client.start_close(grace=60)
    with raises("CLOSED"):
        waiter.result()
    client.lock(f"{name}-further").enter(inside=scope).leave()
    assert client.start_once(name, inside=scope).entered().leave("stored") == "stored"
    with raises("CLOSED"):
        client.lock(f"{name}-unrelated").acquire()
    scope.leave()
    closing.result()
    assert connect().once(name, "ran again") == "stored"


@single_process
def test_after_the_grace_a_bare_hold_is_told_and_freed_by_its_release(connect, name):
    theirs, client = connect().lock(name), connect()
    hold = client.lock(name).acquire()
    client.close(grace=0)
    hold.wait_for_loss()
    assert theirs.try_acquire() is None
    with raises("LOCK_LOST", reason="closed"):
        hold.release()
    assert theirs.try_acquire().token > hold.token


@single_process
def test_close_lets_a_running_scope_finish(connect, name):
    theirs, client = connect().lock(name), connect(watchdog_timeout=TIMEOUT)
    scope = client.lock(name).enter()
    closing = client.start_close(grace=60)
    throughout(LONGER, lambda: theirs.try_acquire() is None and not closing.done)
    assert scope.leave("finished") == "finished"
    closing.result()
    assert not theirs.status()["locked"]


@single_process
def test_after_the_grace_a_scope_is_told_and_its_key_freed_when_it_ends(connect, name):
    theirs, client = connect().lock(name), connect()
    scope = client.lock(name).enter(stubborn=True)
    client.close(grace=0.2)
    scope.hold.wait_for_loss()
    assert theirs.status()["token"] == scope.hold.token
    with raises("LOCK_LOST", reason="closed"):
        scope.leave()
    assert theirs.try_acquire().token > scope.hold.token


@single_process
def test_a_closed_client_refuses_everything_but_another_close(connect, name):
    client = connect()
    lock = client.lock(name)
    client.close()
    calls = (lock.acquire, lock.try_acquire, lock.enter, lock.status, lock.force_release)
    for call in (*calls, client.ping, lambda: client.once(name, 1), lambda: client.forget(name)):
        with raises("CLOSED"):
            call()
    client.close()
