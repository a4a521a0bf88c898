"""Duplicates, crashes, disconnects and outages. These take time, so all adapters go at once."""

import contextlib
import select
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually, web

from .support import JSON, LEASE, RECEIPT_BYTES, Payment, for_each, open_shops

ORDER = (b'{"amount":10}', JSON)


def wait_until_running(payments):
    eventually(lambda: all(payment.attempts for payment in payments), timeout=30)


def send_duplicates(payment, shops):
    """Sends 200 at once, and gives the connection of the only one that is not turned away."""
    pending = [payment.begin(*ORDER, at=shops[n % 2], gate=True) for n in range(200)]
    while len(pending) > 1:
        poller = select.poll()
        for connection in pending:
            poller.register(connection.sock, select.POLLIN)
        ready = dict(poller.poll(30_000))
        assert ready, f"{len(pending)} duplicates have no answer"
        for connection in [each for each in pending if each.sock.fileno() in ready]:
            pending.remove(connection)
            reply = web.finish(connection)
            assert reply.is_problem(409) and reply.headers["Retry-After"] == "1"
    return pending[0]


def test_in_two_processes_duplicates_and_crashes_charge_once(shops, payments, server, ledger):
    with open_shops(shops, server.url, ledger) as twins:
        pairs = {adapter: (shops[adapter], twins[adapter]) for adapter in shops}
        running = {name: send_duplicates(payments[name], pair) for name, pair in pairs.items()}
        until = time.monotonic() + 3 * LEASE
        while time.monotonic() < until:
            for adapter, pair in pairs.items():
                for shop in pair:
                    assert payments[adapter].send(*ORDER, at=shop).is_problem(409), adapter
            time.sleep(0.2)
        for adapter, payment in payments.items():
            payment.open()
            first = web.finish(running[adapter])
            retries = [payment.send(*ORDER, at=shop) for shop in pairs[adapter]]
            assert (first.status, first.is_replay, payment.attempts) == (201, False, [1]), adapter
            assert all(retry.is_replay and retry.body == first.body for retry in retries), adapter

        # The second process of each dies in three payments, one for each method.
        doomed = {
            (adapter, method): Payment(ledger, shops[adapter])
            for adapter in shops
            for method in ("POST", "PUT", "PATCH")
        }
        connections = [
            payment.begin(method=method, at=twins[adapter], gate=True)
            for (adapter, method), payment in doomed.items()
        ]
        wait_until_running(doomed.values())
    for connection in connections:
        connection.close()
    for (adapter, method), payment in doomed.items():
        retry = payment.settled(method=method, recover="done")
        if method == "PUT":
            assert (retry.status, payment.attempts) == (201, [1, 2]), adapter
        elif method == "PATCH":
            assert (retry.body, payment.attempts) == (b"recovered", [1]), adapter
        else:
            assert retry.is_problem(500), adapter
            assert retry.json["type"] == "urn:watchlock:outcome-unknown", adapter
            assert payment.attempts == [1], adapter


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_disconnect_does_not_stop_the_handler(payments, stream):
    connections = [payment.begin(gate=True, stream=stream) for payment in payments.values()]
    wait_until_running(payments.values())
    for connection in connections:
        connection.close()
    time.sleep(0.3)
    for adapter, payment in payments.items():
        payment.open()
        retry = payment.settled()
        assert (retry.is_replay, payment.attempts) == (True, [1]), adapter
        if stream and adapter in ("fastify", "nest-express", "nest-fastify"):
            # These cut off a stream whose client has left.
            assert retry.is_problem(500)
        else:
            assert (retry.status, len(retry.body)) == (201, RECEIPT_BYTES), adapter


SHAPES = {
    "whole": {},
    "empty": {"status": 204},
    "refusal": {"status": 429, "headers": {"Idempotency-Store": "false"}},
    "streamed": {"stream": True},
    "streamed with a length": {"stream": True, "headers": {"Content-Length": str(RECEIPT_BYTES)}},
}


@pytest.mark.parametrize("plan", SHAPES.values(), ids=SHAPES)
def test_a_response_does_not_end_until_redis_has_it(payments, server, plan):
    with ThreadPoolExecutor(len(payments)) as threads:
        calls = {name: threads.submit(it.send, gate=True, **plan) for name, it in payments.items()}
        wait_until_running(payments.values())
        with frozen(server):
            for payment in payments.values():
                payment.open()
            time.sleep(0.25)
            ended = [adapter for adapter, call in calls.items() if call.done()]
    assert ended == []
    for adapter, payment in payments.items():
        assert calls[adapter].result().status == plan.get("status", 201), adapter
        assert payment.send().is_replay == (plan.get("status") != 429), adapter


def test_a_response_is_stored_at_its_declared_length(payments):
    """Its client has it all, although the handler's stream goes on."""
    # This shop has a dependency with `yield`, which commits only once the stream has ended.
    payments.pop("fastapi", None)
    # A function gives its gateway nothing until the end, and Next.js drops the length.
    for adapter in ("serverless", "next"):
        payments.pop(adapter, None)
    for adapter, payment in payments.items():
        first = payment.send(linger=True, **SHAPES["streamed with a length"])
        assert payment.send().body == first.body, adapter
        payment.open("linger")


def test_without_redis_nothing_runs(payments, server):
    with frozen(server):
        replies = for_each(payments, Payment.send)
    for adapter, reply in replies.items():
        assert reply.is_problem(503) and reply.headers["Retry-After"], adapter
        assert payments[adapter].attempts == [], adapter


@contextlib.contextmanager
def frozen(server):
    server.freeze()
    try:
        yield
    finally:
        server.thaw()
