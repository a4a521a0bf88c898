"""An HTTP service of the last release beside this checkout's, and the responses of the first."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from adapters.support import JSON, LEASE, Payment, Service, open_shops
from harness import RedisServer, eventually, free_port, web
from production.support import TIMEOUT

from .releases import FIRST, LAST, built


@pytest.fixture(scope="module")
def servers():
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    return tmp_path_factory.mktemp("ledger")


@pytest.fixture(scope="module")
def shops(servers, ledger):
    port = free_port()
    env = {"WATCHLOCK_URL": servers.url, "LEDGER": str(ledger), "LEASE_MS": f"{LEASE * 1000:.0f}"}
    with contextlib.ExitStack() as stack:
        current = stack.enter_context(open_shops(["tower"], servers.url, ledger))["tower"]
        released = Service([built(LAST, "watchlock-shop"), "tower", port], port, env)
        stack.callback(released.kill)
        web.wait_for_port(port)
        yield {"current": current, "released": released}


@pytest.fixture
def payment(ledger, shops):
    return Payment(ledger, shops["current"])


def test_a_response_replays_to_the_same_content_only(payment, shops, versions):
    first, second = (shops[version] for version in versions)
    reply = payment.send(b'{"a":1,"b":2}', JSON, at=first)
    retry = payment.send(b'{"b": 2, "a": 1}', JSON, at=second)
    assert (retry.status, retry.is_replay, retry.body) == (201, True, reply.body)
    assert payment.send(b'{"a":2}', JSON, at=second).status == 422
    assert payment.attempts == [1]


@pytest.mark.parametrize(("found", "attempts"), [("done", [1]), ("not done", [1, 2])])
def test_the_release_replays_a_504_until_it_is_recovered(payment, shops, found, attempts):
    def ask_the_release():
        return payment.send(method="PATCH", at=shops["released"])

    payment.send(method="PATCH", status=504)
    assert payment.send(method="PATCH", recover="raise").status == ask_the_release().status == 504
    healing = payment.begin(method="PATCH", recover=found, gate=True)
    eventually(lambda: len(payment.recoveries) == 2)
    assert ask_the_release().status == 504
    payment.open()
    reply = web.finish(healing)
    assert (reply.status, ask_the_release().body, payment.attempts) == (201, reply.body, attempts)


def test_a_release_that_retries_crashes_never_runs_a_504_again(payment, shops, servers, connect):
    def ask_the_release():
        return payment.send(method="PUT", at=shops["released"]).status

    payment.send(method="PUT", status=504)
    assert ask_the_release() == 504
    # The shops' recover is not for PUT. A worker stands in, and only it compares this field.
    (record,) = payment.records(servers.admin)
    servers.admin.hset(record, "fingerprint", "-")
    key, operator = record.removeprefix("watchlock:once:"), connect("current")
    for ending in ("failed", "crashed"):
        client = connect("current", watchdog_timeout=TIMEOUT)
        healer = client.start_once(key, recover=True).entered()
        assert ask_the_release() == 504
        healer.start_leave(fail=True) if ending == "failed" else client.worker.kill()
        eventually(lambda ending=ending: operator.once_status(key)["state"] == ending)
        assert ask_the_release() == 504
    assert operator.resolve(key, {"status": 200, "headers": [], "body": ""})
    assert (ask_the_release(), payment.attempts) == (200, [1])


def test_a_response_of_the_first_release_replays(payment, servers, tmp_path):
    package = shutil.copytree(FIRST / "bindings-python/python/watchlock", tmp_path / "watchlock")
    library = "libwatchlock_python." + ("dylib" if sys.platform == "darwin" else "so")
    shutil.copy(built(FIRST, library), package / "_native.abi3.so")
    program, body = Path(__file__).with_name("store_response.py"), '{"b": 1, "a": 2}'
    # Without site-packages, so that it cannot import this checkout's package.
    command = [sys.executable, "-S", program, servers.url, payment.key, "n=%31", body]
    subprocess.run(command, env={**os.environ, "PYTHONPATH": str(tmp_path)}, check=True)

    retry = payment.send(body.encode(), JSON, path="/pay?n=%31")
    assert (retry.status, retry.is_replay, retry.body) == (201, True, b"paid\xff")
    assert payment.send(b'{"b": 1, "a": 3}', JSON, path="/pay?n=%31").is_problem(422)
    assert payment.attempts == []
