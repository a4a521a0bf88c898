"""`close` ends what it safely can, and never frees a lock under running work."""

from harness import raises, throughout

from .support import LONGER, TIMEOUT, queue_up, single_process, wait_for_waiters, wait_until_free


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
def test_close_releases_bare_holds_and_tells_them(connect, name):
    theirs, client = connect().lock(name), connect()
    hold = client.lock(name).acquire()
    client.close()
    assert not theirs.status()["locked"]
    hold.wait_for_loss()
    with raises("LOCK_LOST", reason="closed"):
        hold.check()
    hold.release()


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
def test_after_the_grace_a_scope_is_told_and_its_key_is_left_to_expire(connect, name):
    theirs, client = connect().lock(name), connect(watchdog_timeout=3)
    scope = client.lock(name).enter(stubborn=True)
    client.close(grace=0.2)
    assert theirs.status()["token"] == scope.hold.token
    scope.hold.wait_for_loss()
    wait_until_free(theirs)
    with raises("LOCK_LOST", reason="closed"):
        scope.leave()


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
