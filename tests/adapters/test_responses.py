"""What is stored of a response, and what frees the key."""

import contextlib
import http.client

import pytest

from harness import eventually, web

from .support import RECEIPT_BYTES, SEE_THE_HANDLER

HEADERS = {
    "Content-Type": "image/png",
    "ETag": '"1"',
    "Location": "/receipts/1",
    "Set-Cookie": "session=1",
    "X-Trace": "1",
}


def test_a_retry_gets_the_status_body_and_content_headers(payment, redis):
    first = payment.send(headers=HEADERS)
    retry = payment.send(sent={"Idempotency-Key": f'"{payment.key}";try=2'})
    assert (first.status, first.is_replay, len(first.body)) == (201, False, RECEIPT_BYTES)
    assert (retry.status, retry.is_replay, retry.body) == (201, True, first.body)
    for name in ("Content-Type", "ETag", "Location"):
        assert retry.headers.get_all(name) == [HEADERS[name]]
    for name in ("Set-Cookie", "X-Trace"):
        assert name in first.headers and name not in retry.headers
    assert payment.attempts == [1]
    (record,) = payment.records(redis)
    assert "session" not in redis.hget(record, "result")
    assert 23 * 3600 < redis.ttl(record) <= 24 * 3600


def test_try_again_frees_the_key_only_if_the_handler_is_seen_to_say_it(new_payment, adapter):
    later = {"Retry-After": "7"}
    plain = [(status, {}) for status in (401, 403, 404, 405, 408, 425, 429)]
    for status, headers in [*plain, (409, later), (503, later)]:
        payment = new_payment()
        refusal = payment.send(status=status, headers=headers)
        assert refusal.status == status
        assert refusal.headers["Retry-After"] == headers.get("Retry-After")
        retry = payment.send()
        expected = (201, False, [1, 1]) if adapter in SEE_THE_HANDLER else (status, True, [1])
        assert (retry.status, retry.is_replay, payment.attempts) == expected


@pytest.mark.parametrize("thrown", ["sdk", "handled", "http"])
def test_an_error_with_a_status_does_not_free_the_key(new_payment, thrown):
    for status, headers in [(429, {}), (404, {}), (503, {"Retry-After": "7"})]:
        payment = new_payment()
        first = payment.send(fail=True, thrown=thrown, status=status, headers=headers)
        retry = payment.send()
        assert (retry.status, retry.is_replay, payment.attempts) == (first.status, True, [1])


def test_an_error_does_not_pass_on_the_mark_of_another_service(payment):
    payment.send(fail=True, thrown="sdk", status=409, headers={"Idempotency-Store": "false"})
    assert (payment.send().is_replay, payment.attempts) == (True, [1])


def test_all_else_is_stored(new_payment):
    plain = [(status, {}) for status in (204, 303, 400, 402, 409, 500, 503)]
    for status, headers in [*plain, (202, {"Retry-After": "7"})]:
        payment = new_payment()
        first, retry = payment.send(status=status, headers=headers), payment.send()
        assert (retry.status, retry.is_replay, retry.body) == (status, True, first.body)
        assert (retry.headers["Retry-After"], payment.attempts) == (headers.get("Retry-After"), [1])


def test_a_handler_can_mark_its_response(new_payment):
    for status, mark, attempts in [(400, "false", [1, 1]), (404, "true", [1])]:
        payment = new_payment()
        payment.send(status=status, headers={"Idempotency-Store": mark})
        payment.send()
        assert payment.attempts == attempts


def test_a_junk_path_or_no_user_leaves_no_record(payment, redis, adapter):
    if adapter in SEE_THE_HANDLER:
        assert payment.send(path="/nowhere").status == 404
    assert payment.send(sent={"User": None}).is_problem(401)
    assert (payment.attempts, payment.records(redis)) == ([], [])


def test_a_handler_that_raises_is_not_run_again(payment):
    first, retry = payment.send(fail=True), payment.send()
    assert (first.status, retry.status, retry.is_replay, payment.attempts) == (500, 500, True, [1])


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_an_oversized_response_goes_only_to_the_first_caller(new_payment, stream):
    for padding, is_stored in [(780_000, True), (786_380, False), (2_000_000, False)]:
        payment = new_payment()
        first, retry = payment.send(padding=padding, stream=stream), payment.send()
        assert (len(first.body), payment.attempts) == (RECEIPT_BYTES + padding, [1])
        if is_stored:
            assert retry.body == first.body
        else:
            assert retry.is_problem(500) and "too large" in retry.json["detail"]


def test_a_stream_is_passed_on_as_it_comes_and_then_stored(payment, adapter):
    with contextlib.closing(payment.begin(stream=True, gate=True)) as connection:
        if adapter == "serverless":
            # A function gives its gateway the whole response.
            payment.open()
        response = connection.getresponse()
        assert response.readline() == b"receipt\n"
        payment.open()
        rest = response.read()
    assert (payment.send().body, payment.attempts) == (b"receipt\n" + rest, [1])


def test_a_stream_that_breaks_is_not_run_again(payment, adapter):
    with contextlib.closing(payment.begin(stream=True, gate=True, fail=True)) as connection:
        if adapter == "serverless":
            # The function never returns, and its gateway would time out.
            payment.open()
        else:
            response = connection.getresponse()
            assert response.readline() == b"receipt\n"
            payment.open()
            with pytest.raises((http.client.IncompleteRead, ConnectionError)):
                response.read()
        eventually(lambda: payment.attempts)
        assert payment.settled().is_problem(500)
    assert payment.attempts == [1]


def test_a_duplicate_can_wait_for_the_first_response(payment, redis):
    first = payment.begin(method="PUT", gate=True, headers=HEADERS)
    eventually(lambda: payment.attempts)
    duplicate, (record,) = payment.begin(method="PUT"), payment.records(redis)
    eventually(lambda: redis.pubsub_numsub(record)[0][1])
    payment.open()
    first, duplicate = web.finish(first), web.finish(duplicate)
    assert (duplicate.status, duplicate.is_replay, duplicate.body) == (201, True, first.body)
    assert (duplicate.headers["X-Trace"], payment.attempts) == ("1", [1])
    assert redis.ttl(record) <= 3600


def test_store_overrides_the_rule(new_payment, adapter):
    by_the_rule = [1, 1] if adapter in SEE_THE_HANDLER else [1]
    for status, attempts in [(418, [1, 1]), (429, [1]), (404, by_the_rule), (400, [1])]:
        payment = new_payment()
        payment.send(method="PUT", status=status)
        payment.send(method="PUT")
        assert payment.attempts == attempts, status
