"""How an unknown outcome is found and settled: by `recover`, which PATCH has, or by an operator."""

import functools
import json

import pytest

from harness import eventually, web

from .support import ADAPTERS, JSON, PYTHON, applies_to


@pytest.fixture
def patch(payment):
    return functools.partial(
        payment.send, b'{"amount":10}', JSON, method="PATCH", path="/pay?card=1"
    )


def test_an_unknown_outcome_is_listed_with_its_method_path_and_label(payment, patch, client):
    assert patch(status=504, sent={"Label": "r" * 300}).status == 504
    (listed,) = client.list(f"http:*:{payment.key}").once
    assert (listed.state, listed.error) == ("failed", "status 504")
    assert (listed.method, listed.path, listed.holder.label) == ("PATCH", "/pay", "r" * 256)
    assert listed.time_left > 6 * 24 * 3600


def test_recover_gives_the_response_and_the_handler_does_not_run(payment, patch, provider, client):
    assert patch(provider=provider.url(payment), recover="done").status == 504
    for retry in (patch(recover="done"), patch(recover="not done")):
        assert (retry.status, retry.body, retry.is_replay) == (201, b"recovered", True)
    assert (payment.attempts, payment.recoveries, payment.status(client).state) == (
        [1],
        [2],
        "done",
    )
    assert payment.send(b'{"amount":11}', JSON, method="PATCH").is_problem(422)


def test_the_handler_runs_with_its_body_if_recover_says_that_nothing_was_done(payment, patch):
    assert patch(fail=True).status == 500
    retry, last = patch(recover="not done", echo=True), patch(recover="done")
    assert (retry.status, retry.json, last.body) == (201, {"amount": 10}, retry.body)
    assert (payment.attempts, payment.recoveries) == ([1, 2], [2])


def test_the_outcome_stays_unknown_if_recover_cannot_tell(payment, patch, client):
    first = patch(status=408)
    token = payment.status(client).token
    for retry in (patch(recover="nothing"), patch(recover="raise")):
        assert (retry.status, retry.is_replay, retry.body) == (408, True, first.body)
    assert (payment.attempts, payment.recoveries) == ([1], [2, 2])
    assert (payment.status(client).state, payment.status(client).token) == ("failed", token)


def test_one_caller_recovers_while_the_others_wait(payment):
    payment.send(method="PATCH", status=502)
    recovering = payment.begin(method="PATCH", recover="done", gate=True)
    eventually(lambda: payment.recoveries)
    assert payment.send(method="PATCH", recover="not done").is_problem(409)
    payment.open()
    assert (web.finish(recovering).body, payment.attempts, payment.recoveries) == (
        b"recovered",
        [1],
        [2],
    )


def test_a_handler_that_outlasts_max_hold_keeps_its_response(payments, client):
    connections = {name: it.begin(method="PATCH", gate=True) for name, it in payments.items()}
    for adapter, payment in payments.items():
        eventually(
            lambda it=payment: it.attempts and it.status(client).state == "crashed", timeout=30
        )
        payment.open()
        first, retry = web.finish(connections[adapter]), payment.send(method="PATCH")
        assert (first.status, retry.is_replay, retry.body) == (201, True, first.body), adapter
        assert (payment.attempts, payment.recoveries) == ([1], []), adapter


@applies_to(*ADAPTERS.keys() - PYTHON, "fastapi", "flask", "wsgi")
def test_an_operator_settles_only_the_run_that_was_seen(new_payment, client):
    def settle(payment, **fields):
        body = json.dumps({"scope": "ann", "key": payment.key, **fields}).encode()
        return web.fetch(payment.shop.port, "/settle", body, headers={"Content-Type": JSON}).json

    charged, uncharged = new_payment(), new_payment()
    charged.send(path="/moved/pay", status=307, headers={"Location": "/pay"})
    for payment in (charged, uncharged):
        payment.send(status=504)
    (token,) = (it.token for it in client.list(f"http:*:{charged.key}").once)
    assert not settle(charged, body="paid", token=token - 1) and not settle(charged, scope="bob")
    assert settle(charged, body="paid", token=token)
    assert not settle(charged, token=token) and not settle(charged, body="twice")
    retry = charged.send()
    assert (retry.status, retry.body, retry.headers["Location"]) == (201, b"paid", "/receipts/1")
    assert charged.send(b"other").is_problem(422)

    assert settle(uncharged)
    assert (uncharged.send().status, uncharged.attempts) == (201, [1, 1])
