"""The hook, the log, loss callbacks and credentials: none can hold up another. And memory://."""

import logging
import queue
import threading
import time

import pytest

import watchlock
from harness import PATIENCE, RedisServer, eventually


@pytest.fixture
def stuck():
    """A callback that does not return until the test has ended."""
    ended, called = threading.Event(), threading.Semaphore(0)

    def stuck(*_):
        called.release()
        ended.wait()

    stuck.wait = lambda: called.acquire(timeout=PATIENCE)
    yield stuck
    ended.set()


def test_the_hook_gets_events_in_order_and_all_is_silent(name, caplog):
    caplog.set_level(logging.DEBUG, "watchlock")
    events = queue.Queue()
    client = watchlock.Client(f"memory://{name}", on_event=events.put)
    with client.lock(name):
        time.sleep(0.05)
    acquired, released = events.get(timeout=PATIENCE), events.get(timeout=PATIENCE)
    assert (acquired.type, acquired.name, acquired.waited >= 0) == ("acquired", name, True)
    assert (released.type, released.name, released.held >= 0.05) == ("released", name, True)
    assert (client.stats().acquired, client.stats().held) == (1, 0)
    assert name not in caplog.text


def test_stuck_callbacks_hold_up_no_loss_signal_and_no_renewal(server, name, stuck):
    handler = logging.Handler()
    handler.handle = stuck
    logging.getLogger("watchlock").addHandler(handler)
    try:
        client = watchlock.Client(server.url, watchdog_timeout=1.5, on_event=stuck)
        kept = client.lock(f"{name}-kept").acquire()
        first = client.lock(f"{name}-first", lease=0.3, on_lost=stuck).acquire()
        assert all(stuck.wait() for _ in ("hook", "log", "on_lost"))

        told = queue.Queue()
        second = client.lock(name, lease=2, on_lost=told.put).acquire()
        assert second.lost.wait(PATIENCE)
        assert told.get(timeout=PATIENCE).reason == "lease"
        assert kept.held and not first.held
        kept.release()
    finally:
        logging.getLogger("watchlock").removeHandler(handler)


def test_callbacks_that_raise_are_logged_and_called_again(name, caplog):
    def fail(value):
        raise SystemExit(f"bad {getattr(value, 'type', 'loss')}")

    client = watchlock.Client(f"memory://{name}", on_event=fail)
    hold = client.lock(name, on_lost=fail).acquire()
    client.testing.lose(name)
    for text in ("bad acquired", "bad lost", "bad loss", f"lock {name!r} was lost: removed"):
        eventually(lambda text=text: text in caplog.text, what=text)
    assert not hold.held


def test_a_loss_callback_may_use_the_client(name):
    client, again = watchlock.Client(f"memory://{name}"), queue.Queue()
    lock = client.lock(name, on_lost=lambda _: again.put(client.lock(name).acquire()))
    with pytest.raises(watchlock.LockLost), lock as hold:
        client.testing.lose(name)
        successor = again.get(timeout=PATIENCE)
    assert successor.token > hold.token
    successor.release()


def test_lost_is_set_although_it_is_first_read_after_the_release(name):
    client = watchlock.Client(f"memory://{name}")
    hold = client.lock(name).acquire()
    client.testing.lose(name)
    with pytest.raises(watchlock.LockLost):
        hold.release()
    hold.release()
    assert hold.lost.is_set()


def test_an_outage_in_memory_fails_calls_and_expires_holds(name):
    client = watchlock.Client(f"memory://{name}", watchdog_timeout=1)
    hold = client.lock(name).acquire()
    client.testing.set_outage(True)
    with pytest.raises(watchlock.Unavailable):
        client.ping()
    assert hold.lost.wait(PATIENCE)
    client.testing.set_outage(False)
    with watchlock.Client(f"memory://{name}").lock(name, wait=PATIENCE) as successor:
        assert successor.token > hold.token


def test_a_reconnect_uses_credentials_that_were_fetched_ahead(name, stuck):
    answers = iter([lambda: "old", lambda: ("default", "new")])
    with RedisServer(password="old") as server:
        server.admin.execute_command("ACL", "SETUSER", "default", ">new")
        client = watchlock.Client(
            server.url, credentials=lambda: next(answers, stuck)(), credentials_refresh=0.05
        )
        with client, client.lock(name) as hold:
            assert stuck.wait()
            server.admin.execute_command("ACL", "SETUSER", "default", "<old")
            server.admin.client_kill_filter(_type="normal", skipme=True)
            assert client.lock(name).status().token == hold.token


@pytest.mark.parametrize(
    ("credentials", "cause"),
    [(lambda: int("hunter2"), "ValueError"), (lambda: b"hunter2", "returned <class 'bytes'>")],
)
def test_a_failing_credentials_callback_is_named(server, caplog, credentials, cause):
    with watchlock.Client(server.url, credentials=credentials) as client:
        with pytest.raises(watchlock.Unavailable, match=cause) as failure:
            client.ping()
        eventually(lambda: cause in caplog.text)
    assert "hunter2" not in caplog.text + str(failure.value)
