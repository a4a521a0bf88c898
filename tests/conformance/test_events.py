"""What the `on_event` hook and the log are told."""

import time

from harness import Worker, eventually, raises

from .support import cancel, queue_up, single_process, wait_for_warning


def told(client, kind, count=1):
    eventually(lambda: len(client.events(kind)) >= count, what=f"{count} of {kind}")
    return [(each["name"], each["label"], each["token"]) for each in client.events(kind)]


@single_process
def test_events_carry_the_token_the_label_and_the_time(connect, name):
    client, began = connect(), time.time()
    first = client.lock(name, label="job 1").acquire()
    first.release()
    second = client.lock(name, lease=1).acquire()
    second.wait_for_loss()

    one, two = (name, "job 1", first.token), (name, None, second.token)
    assert told(client, "acquired", 2) == [one, two]
    assert (told(client, "released"), told(client, "lost")) == ([one], [two])
    times = [client.events(kind)[0]["time"] for kind in ("acquired", "released", "lost")]
    # The WebAssembly build has whole milliseconds.
    assert began - 0.001 <= times[0] <= times[1] < times[2] <= time.time()


@single_process
def test_a_wait_that_gives_up_is_an_event(connect, name):
    connect().lock(name).acquire()
    client = connect()
    with raises("BUSY"):
        client.lock(name, wait=0.05, label="hasty").acquire()
    waiter = queue_up(client.lock(name, label="patient"))
    client.close()
    with raises("CLOSED"):
        waiter.result()

    assert told(client, "gave_up", 2) == [(name, "hasty", None), (name, "patient", None)]
    assert [each["reason"] for each in client.events("gave_up")] == ["busy", "closed"]
    assert client.events("acquired") == []


def test_a_cancelled_wait_is_an_event(connect, name):
    client = connect()
    client.lock(name).acquire()
    assert cancel(queue_up(client.lock(name), cancellable=True))
    assert told(client, "gave_up") == [(name, None, None)]
    assert client.events("gave_up")[0]["reason"] == "cancelled"


def test_the_hundredth_open_client_is_logged_once(binding, server):
    with Worker(binding) as worker:
        for _ in range(105):
            closed = worker.client(server.url)
            closed.ping()
            closed.close()
        assert "clients are open" not in worker.stderr
        for _ in range(105):
            worker.client(server.url).ping()
        wait_for_warning(worker, "100 clients are open")
        assert worker.stderr.count("clients are open") == 1
