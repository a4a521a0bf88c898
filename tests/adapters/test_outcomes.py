"""What became of a request: it was not begun, not done or done, or its outcome is unknown."""

import json

import pytest

from harness import eventually, web

from .support import AT_THE_HANDLER, JSON, SEE_ERRORS, applies_to

ORDER = (b'{"amount":10}', JSON)


def test_no_status_frees_the_key(new_payment, client):
    later = {"Retry-After": "7"}
    plain = [(status, {}) for status in (204, 303, 400, 401, 404, 408, 429, 500)]
    for status, headers in [*plain, (202, later), (409, later), (503, later)]:
        payment = new_payment()
        first, retry = payment.send(status=status, headers=headers), payment.send()
        assert (retry.status, retry.is_replay, retry.body) == (status, True, first.body)
        assert (retry.headers["Retry-After"], payment.attempts) == (headers.get("Retry-After"), [1])
        assert payment.status(client).state == ("failed" if status in (408, 500, 503) else "done")


@pytest.mark.parametrize("fail", [False, True], ids=["returned", "raised"])
def test_a_provider_that_times_out_after_charging_charges_once(payment, provider, client, fail):
    first, retry = (payment.send(provider=provider.url(payment), fail=fail) for _ in range(2))
    assert (first.status, retry.status, retry.is_replay) == (
        500 if fail else 504,
        first.status,
        True,
    )
    assert eventually(lambda: provider.charges(payment)) == 1 and payment.attempts == [1]
    assert payment.status(client).state == "failed"


@pytest.mark.parametrize("thrown", ["sdk", "handled", "http"])
def test_an_error_with_a_status_is_not_run_again(new_payment, adapter, client, thrown):
    for status, headers in [(429, {}), (404, {}), (503, {"Retry-After": "7"})]:
        payment = new_payment()
        first = payment.send(fail=True, thrown=thrown, status=status, headers=headers)
        retry = payment.send()
        assert retry.status in (first.status, 500) and retry.is_replay and payment.attempts == [1]
        if adapter in SEE_ERRORS:
            assert payment.status(client).state == "failed"


def test_a_handler_that_raises_is_not_run_again(payment):
    """Not even where a crash is retried, as it is for PUT."""
    first, retry = payment.send(method="PUT", fail=True), payment.send(method="PUT")
    assert (first.status, retry.status, retry.is_replay, payment.attempts) == (500, 500, True, [1])


def test_an_error_does_not_pass_on_the_mark_of_another_service(payment):
    payment.send(fail=True, thrown="sdk", status=409, headers={"Idempotency-Store": "false"})
    assert (payment.send().is_replay, payment.attempts) == (True, [1])


@applies_to("tower", "express4", "express5", "fastify", "nest-express", "nest-fastify", "hono")
def test_a_time_limit_does_not_run_it_again(payment, adapter, client):
    # A limit may pass before the key is taken, and nothing has then begun.
    first = eventually(
        lambda: (it := payment.send(path="/limited", gate=True)) and payment.attempts and it
    )
    assert first.status in (408, 503, 504)
    if adapter not in ("tower", "hono"):
        # Those two have their limit inside the adapter. Elsewhere it leaves the key taken.
        assert payment.status(client).state == "running"
    payment.open()
    eventually(lambda: payment.status(client).state == "failed")
    assert eventually(lambda: payment.send(path="/limited").is_replay) and payment.attempts == [1]


def test_the_handler_frees_the_key_by_its_mark_or_by_store(new_payment):
    cases = [
        ("POST", 503, {"Idempotency-Store": "false"}, [1, 1]),
        ("PUT", 418, {}, [1, 1]),
        ("PUT", 418, {"Idempotency-Store": "true"}, [1]),
        ("PUT", 429, {"Idempotency-Store": "false"}, [1, 1]),
        ("PUT", 404, {}, [1]),
    ]
    for method, status, headers, attempts in cases:
        payment = new_payment()
        assert payment.send(method=method, status=status, headers=headers).status == status
        payment.send(method=method)
        assert payment.attempts == attempts, (method, status, headers)


@applies_to(*AT_THE_HANDLER)
def test_what_the_framework_refuses_never_touches_the_key(payment, redis):
    def assert_all_refused():
        assert payment.send(*ORDER, path="/checked", sent={"Permit": "no"}).status == 403
        assert payment.send(*ORDER, path="/checked", sent={"Throttle": "yes"}).status == 429
        invalid = payment.send(b'{"amount":"ten"}', JSON, path="/checked")
        assert invalid.status in (400, 422) and b"urn:watchlock" not in invalid.body
        assert payment.send(*ORDER, path="/nowhere").status == 404

    assert_all_refused()
    assert (payment.attempts, payment.records(redis)) == ([], [])
    first = payment.send(*ORDER, path="/checked")
    assert_all_refused()
    retry = payment.send(*ORDER, path="/checked")
    assert (retry.status, retry.is_replay, retry.body) == (201, True, first.body)
    assert payment.send(b'{"amount":11}', JSON, path="/checked").is_problem(422)
    assert payment.attempts == [1]


def test_a_request_with_no_user_leaves_no_record(payment, redis):
    refusal = payment.send(sent={"User": None})
    assert refusal.is_problem(403) and refusal.json["type"] == "urn:watchlock:no-scope"
    assert (payment.attempts, payment.records(redis)) == ([], [])


@pytest.mark.parametrize("status", [307, 308])
def test_a_client_that_follows_redirects_reaches_each_handler_once(payment, status):
    def follow():
        for path, following in [("/moved/pay", "/other/pay"), ("/other/pay", "/pay")]:
            reply = payment.send(*ORDER, path=path, status=status, headers={"Location": following})
            assert (reply.status, reply.headers["Location"]) == (status, following)
        return payment.send(*ORDER)

    first, retry = follow(), follow()
    assert (first.status, first.is_replay, retry.is_replay, retry.body) == (
        201,
        False,
        True,
        first.body,
    )
    for path in ("/moved/pay", "/pay"):
        assert payment.send(json.dumps({"amount": 11}).encode(), JSON, path=path).is_problem(422)
    assert payment.attempts == [1, 1, 1]


@applies_to("express5", "express4", "fastify", "fastapi")
def test_a_handler_that_has_answered_keeps_its_response_when_its_lock_was_lost(
    payment, client, adapter
):
    path = "/locked" if adapter == "fastapi" else "/pay"
    lock = client.lock(f"account:{payment.key}")
    connection = payment.begin(path=path, lose=lock.name, gate=True)
    eventually(lambda: payment.attempts and lock.force_release())
    payment.open()
    first, retry = web.finish(connection), payment.send(path=path, lose=lock.name)
    assert (first.status, retry.is_replay, retry.body) == (201, True, first.body)
    assert payment.status(client).state == "done"


@applies_to("hono", "next")
def test_a_redirect_that_is_raised_can_be_followed_too(payment):
    for is_replay in (False, True):
        redirect = payment.send(*ORDER, path="/gone")
        assert (redirect.status, redirect.headers["Location"]) == (307, "/pay")
        reply = payment.send(*ORDER)
        assert (reply.status, reply.is_replay, payment.attempts) == (201, is_replay, [1, 1])
