"""What is stored of a response."""

import contextlib
import http.client

import pytest

from harness import eventually, web

from .support import RECEIPT_BYTES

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
