"""What the command shows of waiters, deadlocks and `once` keys, and how it settles those."""

import contextlib
import socket

import pytest

from harness import Worker, eventually, raises

HOSTILE = "a\x1b[2J\n\x9b31m\u202e"


@pytest.fixture
def connect(server):
    with contextlib.ExitStack() as stack:
        yield lambda binding="rust", **options: stack.enter_context(Worker(binding)).client(
            server.url, **options
        )


def test_three_languages_deadlock_and_list_shows_the_cycle(watchlock, connect):
    rust, python, node = (connect(binding) for binding in ("rust", "python", "node"))
    flows = [
        (python, "checkout 7", "cart", "stock"),
        (node, "restock 8", "stock", "ledger"),
        (rust, "audit 9", "ledger", "cart"),
    ]
    scopes = [client.lock(held, label=label).enter() for client, label, held, _ in flows]
    calls = [
        client.lock(wanted, label=label).start_acquire(inside=scope)
        for scope, (client, label, _, wanted) in zip(scopes, flows, strict=True)
    ]
    watchlock.start("run", "cart", "--label", "bystander", "--", "true")
    watchlock.await_waiters("cart", 2)
    eventually(lambda: "DEADLOCK" in watchlock("list").stdout, what="a deadlock")

    links = [
        f'  "{label}" ({socket.gethostname()} pid {client.worker.pid}) '
        f'holds "{held}" and waits for "{wanted}"'
        for client, label, held, wanted in flows
    ]
    for arguments in (["list"], ["list", "st*"], ["status", "ledger"]):
        _, cycle = watchlock(*arguments).stdout.split("\nDEADLOCK")
        assert cycle.splitlines()[1:] in [links[n:] + links[:n] for n in range(3)]
    table = watchlock("list").stdout.split("DEADLOCK")[0]
    assert "bystander" in table and 'and holds "ledger"' in table
    assert [len(each["deadlocks"][0]) for each in watchlock.json("list")] == [3, 3, 3]

    assert watchlock("unlock", "stock", "--force").returncode == 0
    calls[0].result()
    assert "DEADLOCK" not in watchlock("list").stdout


def test_labels_cannot_drive_the_terminal(watchlock, connect):
    watchlock.hold("job", "--label", HOSTILE)
    watchlock.start("run", "job", "--label", HOSTILE, "--", "true")
    watchlock.await_waiters("job", 1)
    connect().start_once(HOSTILE, label=HOSTILE).entered()
    lines = watchlock("list").stdout.split("\n")[1:-1]
    assert len(lines) == 3
    assert all(line.isprintable() and r"a\u{1b}[2J\n\u{9b}31m\u{202e}" in line for line in lines)
    assert not {"\x1b", "\x9b"} & set(watchlock("list", "--json").stdout)
    assert watchlock.json("status", "job")["waiting"][0]["label"] == HOSTILE


def test_hung_and_crashed_runs_are_shown(watchlock, connect, server):
    client, victim = connect(), connect(watchdog_timeout=1.5)
    client.start_once("hung", label="request 1").entered()
    client.once("finished", 1)
    victim.start_once("crashed", label="request 2").entered()
    victim.worker.kill()
    eventually(lambda: watchlock.json("status", "crashed")["once"]["state"] == "crashed")

    found = [(each["name"], each["kind"], each["state"]) for each in watchlock.json("list")]
    assert found == [("crashed", "once", "crashed"), ("hung", "once", "running")]
    assert "once crashed" in watchlock("list").stdout
    shown = watchlock("status", "hung").stdout
    assert "once running" in shown and "request 1" in shown and "free" not in shown
    server.admin.hset("finished", "amount", 10)
    assert "once done" in watchlock("status", "finished").stdout


def fail(client, key, **options):
    run = client.start_once(key, **options).entered()
    with raises("BODY"):
        run.leave(fail=True)
    return run.hold.token


@pytest.mark.parametrize(("answer", "state"), [("", "failed"), ("y\n", None)])
def test_forget_shows_the_run_and_asks(watchlock, connect, answer, state):
    client = connect()
    fail(client, "pay", label="request 1")
    result = watchlock("forget", "pay", input=answer)
    assert "request 1" in result.stderr
    assert (client.once_status("pay") or {}).get("state") == state
    assert result.returncode == (1 if state else 0)


@pytest.mark.parametrize("command", [["forget"], ["resolve", "--result", "0"]])
def test_a_yes_is_only_for_the_run_that_was_shown(watchlock, connect, command):
    client = connect()
    fail(client, "pay")
    asking = watchlock.start(*command, "pay")
    assert "KIND" in asking.stderr.readline()
    token = fail(client, "pay", on_crash="retry")
    asking.communicate("y\n")
    assert (asking.returncode, client.once_status("pay")["state"]) == (1, "failed")
    assert watchlock(*command, "pay", "--token", str(token)).returncode == 0


def test_a_finished_run_is_forgotten_only_by_force(watchlock, connect):
    client = connect()
    client.once("pay", 1)
    result = watchlock("forget", "pay", input="y\n")
    assert (result.returncode, "--force" in result.stderr, client.once("pay", 2)) == (1, True, 1)
    assert watchlock.json("forget", "pay", "--force") == {"key": "pay", "forgotten": True}
    assert watchlock("forget", "pay").returncode == 1


def test_resolve_stores_its_json_as_given(watchlock, connect, server):
    client, text = connect(), '{"id": 123456789012345678901234567890, "a": "\u00e9"}'
    token = str(fail(client, "pay"))
    refused = watchlock("resolve", "pay", "--token", token, "--result", "ch_1")
    assert (refused.returncode, "must be JSON" in refused.stderr) == (2, True)
    result = watchlock.json("resolve", "pay", "--token", token, "--result", text)
    assert result == {"key": "pay", "resolved": True}
    assert server.admin.hmget("watchlock:once:pay", "state", "result") == ["done", text]
