"""Labels, waiters, `Busy`'s fields, `list` and `once_status`."""

import socket

import pytest

from harness import eventually, raises, throughout

from .support import TIMEOUT, queue_up, single_process, wait_for_waiters

ODD = "naïve ☃ 100%41 \t\r\nlabel=\x1b[2J\x00\n7 waiter"

PRIMITIVES = {
    "lock": lambda client, name, **options: client.lock(name, **options),
    "write": lambda client, name, **options: client.write(name, **options),
    "semaphore": lambda client, name, **options: client.semaphore(name, 1, **options),
}


def process(worker, label):
    return {"host": socket.gethostname(), "pid": worker.pid, "label": label}


def labels(waiters):
    return [waiter["label"] for waiter in waiters]


def wait_for_holds(lock, *holds):
    def found():
        return [waiter["holds"] for waiter in lock.status()["waiting"]]

    eventually(lambda: found() == list(holds), what=f"waiters that hold {holds}")


@single_process
def test_a_status_has_the_holder_and_the_waiters_in_order(connect, worker, name):
    client = connect()
    for kind, make in PRIMITIVES.items():
        lock = make(client, name)
        hold = make(client, name, label=kind).acquire()
        arrivals = [{"label": ODD}, {}, {"label": "é" * 128}]
        calls = [queue_up(make(client, name, **each), n) for n, each in enumerate(arrivals, 1)]
        status = lock.status()
        assert status["holder"] == status["holders"][0]["holder"] == process(worker, kind)
        assert (status["name"], status["waiters"], len(status["holders"])) == (name, 3, 1)
        waits = [waiter.pop("waited") for waiter in status["waiting"]]
        assert status["age"] > waits[0] > waits[1] > waits[2] > 0
        assert status["waiting"] == [
            {**process(worker, each.get("label")), "name": name, "kind": kind, "holds": []}
            for each in arrivals
        ]
        for call, each in zip(calls, arrivals, strict=True):
            hold.release()
            hold = call.result()
            assert lock.status()["holder"]["label"] == each.get("label")
        hold.release()


@single_process
def test_every_other_way_to_hold_takes_a_label(connect, name):
    client = connect()
    client.lock_all([f"{name}-a", f"{name}-b"], label="all").acquire()
    client.read(f"{name}-c", label="reader").acquire()
    client.adopt(client.lock(f"{name}-d", label="giver").acquire().detach(), label="job").acquire()
    election = client.election(f"{name}-e", value="label=\n", label=ODD)
    election.start_campaign().wait_for_term(1)
    client.lock(f"{name}-f", label="").acquire()

    found = [status["holder"]["label"] for status in client.list(f"{name}-?")["locks"]]
    assert found == ["all", "all", "reader", "job", ODD, None]
    leader = election.leader()
    assert (leader["holder"]["label"], leader["value"]) == (ODD, "label=\n")


def test_a_label_or_a_pattern_past_its_limit_is_refused(connect, redis, name):
    client = connect()
    with raises("INVALID_ARGUMENT", "label", "257 bytes", "256"):
        client.lock(name, label="é" * 128 + "x").acquire()
    with raises("INVALID_ARGUMENT", "label", "256"):
        client.once(name, 1, label="x" * 257)
    with raises("INVALID_ARGUMENT", "pattern", "1024"):
        client.list("*" * 1025)
    assert not redis.exists(name, f"watchlock:once:{name}")


@single_process
@pytest.mark.parametrize("wait", [0, 0.3])
def test_busy_names_the_holder_and_the_wait(connect, worker, name, wait):
    holder, other = connect(), connect()
    for kind, make in PRIMITIVES.items():
        hold = make(holder, name, label=ODD).acquire()
        for client, relation in [(holder, "this same client"), (other, "this same process")]:
            with raises("BUSY", name, r"\u{1b}[2J", f"pid {worker.pid}", relation) as error:
                make(client, name, wait=wait).acquire()
            assert (error.busy["name"], error.busy["holder"]) == (name, process(worker, ODD)), kind
            assert wait <= error.busy["waited"] < 30
            assert "gave up after" in error.message and error.message.isprintable()
        # They leave the queue in the background, and until then could be handed the name.
        wait_for_waiters(make(holder, name), 0)
        hold.release()

    holder.start_once(name, label="runner").entered()
    with raises("BUSY", "runner") as error:
        other.once(name, 1, wait=wait)
    assert (error.busy["name"], error.busy["holder"]) == (name, process(worker, "runner"))


def test_busy_names_the_one_of_several_names_and_its_latest_holder(connect, spawn, name):
    client, other, busy = connect(), spawn("rust"), f"{name}-b"
    first = other.lock(busy, label="first").acquire()
    queue_up(other.lock(busy, label="second"))
    # Only the foremost of a client's waiters looks at the name.
    queue_up(client.lock(busy), 2)
    call = client.lock_all([f"{name}-a", busy], wait=4).start_acquire()
    wait_for_waiters(client.lock(busy), 3)
    first.release()
    with raises("BUSY", busy, "second") as error:
        call.result()
    assert (error.busy["name"], error.busy["holder"]) == (busy, process(other.worker, "second"))
    assert "this same" not in error.message


@single_process
def test_once_status_and_list_follow_a_run(connect, worker, name):
    client = connect()
    assert client.once_status(name) is None
    run = client.start_once(name, label=ODD, keep=600).entered()
    status = client.once_status(name)
    assert (status["key"], status["state"], status["attempt"]) == (name, "running", 1)
    assert (status["holder"], status["token"]) == (process(worker, ODD), run.hold.token)
    assert 0 < status["time_left"] <= 30 and 0 < status["age"] < 30
    listing = client.list(f"{name}*")
    assert (listing["locks"], [each["key"] for each in listing["once"]]) == ([], [name])

    with raises("BODY"):
        run.leave(fail=True)
    (status,) = client.list(f"{name}*")["once"]
    assert status["state"] == "failed" and status["error"] and 30 < status["time_left"] <= 600

    client.once(name, 1, on_crash="retry")
    status = client.once_status(name)
    assert (status["state"], status["attempt"], status["error"]) == ("done", 2, None)
    assert client.list(f"{name}*")["once"] == []


def test_a_run_whose_process_died_is_listed_as_crashed(connect, spawn, name):
    client, victim = connect(), spawn("rust", watchdog_timeout=TIMEOUT)
    victim.start_once(name, label="doomed").entered()
    victim.worker.kill()
    eventually(lambda: client.once_status(name)["state"] == "crashed")
    (status,) = client.list(name)["once"]
    assert (status["state"], status["holder"]["label"]) == ("crashed", "doomed")


@single_process
def test_list_takes_a_glob_under_a_prefix_that_is_text(connect, name):
    client = connect(prefix=f"{name}*[é:")
    connect(prefix=f"{name}x[é:").lock("a1").acquire()
    for each in ["a1", "a2", "b1", "a*", ODD]:
        client.lock(each).acquire()
    client.write("w").acquire()
    client.semaphore("s", 2).acquire()
    client.start_once("a3").entered()
    client.lock("a4").acquire().release()

    def names(pattern):
        listing = client.list(pattern)
        return [it["name"] for it in listing["locks"]] + [it["key"] for it in listing["once"]]

    assert names("*") == ["a*", "a1", "a2", "b1", ODD, "s", "w", "a3"]
    assert names("a[1-3]") == ["a1", "a2", "a3"]
    assert names("[^a]?") == names("*b*1") == ["b1"]
    assert names(r"a\*") == ["a*"]


def test_list_reads_every_page_and_leaves_out_data(connect, redis, name):
    client, names = connect(), [f"{name}-{n:03}" for n in range(600)]
    fill = redis.pipeline(transaction=False)
    for n in range(2500):
        fill.set(f"filler:{n}", 1)
    fill.hset(f"{name}-data", "visits", 1).hset(name.encode() + b"\xff", "visits", 1).execute()
    client.lock_all(names).acquire()
    assert [status["name"] for status in client.list(f"{name}*")["locks"]] == names


@single_process
def test_a_waiter_holds_what_its_own_scope_does(connect, name):
    a, b = f"{name} a", f"{name} {ODD}"
    first, second = connect(), connect()
    x, y = first.lock(a, label="x").enter(), second.lock(b, label="y").enter()
    queue_up(second.lock(a, label="unrelated"))
    first.lock(b, label="x").start_acquire(inside=x)
    wait_for_holds(first.lock(b), [a])
    throughout(1.2, lambda: first.list(f"{name}*")["deadlocks"] == [])

    queue_up(second.lock(a, label="y"), 2, inside=y)
    wait_for_holds(first.lock(a), [], [b])
    (cycle,) = first.lock(a).status()["deadlocks"]
    assert sorted(labels(cycle)) == ["x", "y"]
    # The cycle is found through names that do not match.
    (cycle,) = first.list(a)["deadlocks"]
    assert sorted(labels(cycle)) == ["x", "y"]


@pytest.mark.timeout(120)
def test_a_wait_of_over_30_s_is_logged_once_in_every_language(spawn, bindings, name):
    holder = spawn("rust")
    holder.lock(name, label=ODD).acquire()
    waiters = [spawn(binding) for binding in bindings]
    for client in waiters:
        client.lock(name, label="patient").start_acquire()

    def logged(client):
        return [line for line in client.worker.stderr.splitlines() if "has waited" in line]

    eventually(lambda: all(map(logged, waiters)), timeout=60)
    throughout(1.5, lambda: all(len(logged(client)) == 1 for client in waiters))
    for (line,) in map(logged, waiters):
        assert all(word in line for word in (name, "patient", f"pid {holder.worker.pid}", "waiter"))
