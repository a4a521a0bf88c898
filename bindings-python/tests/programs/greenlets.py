"""`python -m greenlets FUNCTION NAME`: the blocking API in a process that gevent has patched."""

from gevent import monkey

import watchlock

# Patched after the import, as in a gunicorn worker with --preload.
monkey.patch_all()

import ctypes  # noqa: E402
import os  # noqa: E402
import resource  # noqa: E402
import sys  # noqa: E402

import gevent  # noqa: E402

client = watchlock.Client(os.environ["WATCHLOCK_URL"], watchdog_timeout=1.5)


def waiters_take_turns(name):
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    lock, tokens = client.lock(name), []

    def take_turn():
        with lock as outer, lock as inner:
            tokens.append(outer.token)
            gevent.sleep(0.001)
            assert tokens[-1] == inner.token

    gevent.joinall([gevent.spawn(take_turn) for _ in range(200)], raise_error=True)
    assert tokens == sorted(set(tokens)) and len(tokens) == 200


def interrupted_waiters_leave_nothing(name):
    lock = client.lock(name)
    hold = lock.acquire()
    with gevent.Timeout(0.1, False):
        lock.acquire()
    waiter = gevent.spawn(lock.acquire)
    while lock.status().waiters != 1:
        gevent.sleep(0.01)
    waiter.kill()
    assert client.stats().waiting == 0
    hold.release()
    client.lock(name, wait=10).acquire().release()


def a_blocked_hub_keeps_its_lock(name):
    with client.lock(name) as hold:
        ctypes.PyDLL(None).sleep(4)
        assert client.lock(name).status().token == hold.token


def loss_reaches_greenlets(name):
    worker = gevent.spawn(gevent.sleep, 600)
    lock = client.lock(name, on_lost=lambda _: worker.kill())
    hold = lock.acquire()
    lost = hold.lost
    lock.force_release()
    assert lost.wait(10)
    worker.join(10)
    assert worker.dead


def an_idle_client_lets_the_hub_end(name):
    for _ in range(30):
        client.lock(name).acquire().release()
    assert gevent.wait(timeout=10)


def a_child_leaves_the_parents_calls_alone(name):
    def take_turns():
        for _ in range(200):
            with client.lock(name):
                pass

    hold = client.lock(f"{name}-held").acquire()
    waiter = gevent.spawn(hold_or_error, client.lock(hold.name))
    take_turns()
    client.lock(f"{name}-collected").acquire()  # Its warning is still undelivered at the fork.
    if (pid := os.fork()) == 0:
        take_turns()
        os._exit(0 if isinstance(waiter.get(timeout=20), watchlock.Closed) else 1)
    ctypes.PyDLL(None).usleep(500_000)  # The child gets the first chance to take it.
    take_turns()
    hold.release()
    assert waiter.get(timeout=10).held
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        take_turns()
    assert ended[1] == 0


def hold_or_error(lock):
    try:
        return lock.acquire()
    except watchlock.Closed as error:
        return error


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
