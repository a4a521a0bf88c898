"""Each version shows the labels, waiters and runs of the other."""

import socket

import pytest

from harness import eventually, raises
from production.support import queue_up

LABEL = "request 7\n1 2 3 4 5"
KINDS = {
    "lock": lambda client, name, **options: client.lock(name, **options),
    "write": lambda client, name, **options: client.write(name, **options),
    "semaphore": lambda client, name, **options: client.semaphore(name, 1, **options),
}
each_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


def leftovers(servers, name):
    """A token record stays for a minute in either version."""
    admins = [server.admin for server in getattr(servers, "servers", [servers])]
    return {key for admin in admins for key in admin.keys(f"*{name}*") if ":token:" not in key}


@each_kind
def test_a_mixed_queue_keeps_its_order_and_its_labels(servers, connect, name, make):
    old, new = connect("released"), connect("current")
    hold = make(old, name).acquire()
    arrivals = [(old, None), (new, LABEL), (old, LABEL), (new, None), (new, "last"), (old, None)]
    waiters = [
        queue_up(make(client, name, **({"label": label} if label else {})), position)
        for position, (client, label) in enumerate(arrivals, 1)
    ]
    waiting = make(new, name).status()["waiting"]
    assert [(it["pid"], it["label"], it["waited"] is not None) for it in waiting] == [
        (client.worker.pid, label, True) for client, label in arrivals
    ]
    for waiter, (client, label) in zip(waiters, arrivals, strict=True):
        hold.release()
        hold = waiter.result()
        process = {"host": socket.gethostname(), "pid": client.worker.pid}
        for reader in (old, new):
            assert make(reader, name).status()["holder"] == {**process, "label": label}
    hold.release()
    eventually(lambda: not leftovers(servers, name), timeout=2, what="no keys")


@each_kind
def test_busy_names_a_released_holder(connect, name, make):
    old, new = connect("released"), connect("current")
    make(old, name).acquire()
    with raises("BUSY", f"pid {old.worker.pid}"):
        make(new, name, wait=0).acquire()


@each_kind
def test_nothing_stays_when_the_release_forces_a_labelled_hold_open(servers, connect, name, make):
    old, new = connect("released"), connect("current")
    make(new, name, label=LABEL).acquire()
    scope = new.lock(f"outer-{name[::-1]}").enter()
    waiter = make(new, name, label="nested").start_acquire(inside=scope)
    eventually(lambda: any(each["holds"] for each in make(new, name).status()["waiting"]))
    assert make(old, name).force_release()
    waiter.result().release()
    # A forced release is remembered for 20 s, in either version.
    eventually(lambda: all("deadlines:" in key for key in leftovers(servers, name)))


def test_each_version_knows_the_others_run(connect, name):
    old, new = connect("released"), connect("current")
    run = old.start_once(name).entered()
    (status,) = new.list(name)["once"]
    assert (status["state"], status["holder"]["pid"]) == ("running", old.worker.pid)
    run.leave(1)
    assert new.once_status(name)["state"] == "done"
    assert old.forget(name)

    run = new.start_once(name, label=LABEL).entered()
    with raises("BUSY"):
        old.once(name, "again", wait=0)
    assert run.leave(2) == old.once(name, "again") == 2
