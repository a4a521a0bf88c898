"""Adapters that share one Redis: with each other, and with earlier releases."""

import base64
import hashlib
import json

import pytest

from .support import FORM, JSON, upload

# What version 0.2.0 stores as `content` for `POST /pay` with the JSON `{"a":1}`.
CONTENT_IN_0_2 = "8321ffaf1f4ea1e742e4f185198fdf923e015c311c77d9d6b5659f0049b44cf6"
AFTER_A_PARSER = ("express5", "fastify", "nest-express", "nest-fastify")


def test_a_response_replays_through_every_other_adapter(new_payment, shops):
    headers = {"Content-Type": "text/plain; charset=latin1", "Content-Language": "fr"}
    requests = [
        lambda: (b'{"b": [1.50, "\\u00e9"], "a": {"c": null}}', JSON),
        lambda: (b"b=x+y&a=1&a=2&c[d]=%C3%A9", FORM),
        upload,
        lambda: (b"", None),
    ]
    for request in requests:
        payment, path = new_payment(), "/other/pay?note=a%20b&n=1"
        first = payment.send(*request(), path=path, headers=headers)
        for other, shop in shops.items():
            retry = payment.send(*request(), path=path, at=shop)
            assert (retry.status, retry.is_replay, retry.body) == (201, True, first.body), other
            assert {name: retry.headers[name] for name in headers} == headers, other
        assert payment.attempts == [1]


def test_every_adapter_refuses_in_the_same_words(payments):
    replies = [each.send(sent={"Idempotency-Key": '"a'}) for each in payments.values()]
    assert len({reply.body for reply in replies}) == 1


def former_fingerprint(target, body):
    digest = hashlib.sha256(b"POST %b\n%b" % (target.encode(), body)).digest()
    return hashlib.sha256(digest).hexdigest()


@pytest.fixture
def store_as_in_0_1(redis):
    def store(payment, target, body, **fields):
        result = {
            "status": 201,
            "headers": [["content-type", "text/plain"]],
            "body": base64.b64encode(b"paid").decode(),
        }
        record = {
            **{"format": 1, "state": "done", "attempt": 1, "owner": "a:1", "token": 1},
            **{"holder": "1 host", "deadline": 1, "keep": 60_000, "result": json.dumps(result)},
            "fingerprint": former_fingerprint(target, body),
            **fields,
        }
        scope = hashlib.sha256(b"ann").hexdigest()
        redis.hset(f"watchlock:once:http:{scope}:{payment.key}", mapping=record)

    return store


def test_a_record_of_0_1_replays_by_its_own_fingerprint(payment, store_as_in_0_1, adapter):
    body, path = b'{"b": 1, "a": 2}', "/pay?n=%2F&a=1"
    # After a parser, 0.1 took the parsed body, written again.
    store_as_in_0_1(payment, path, b'{"b":1,"a":2}' if adapter in AFTER_A_PARSER else body)
    retry = payment.send(body, JSON, path=path)
    assert (retry.status, retry.is_replay, retry.body) == (201, True, b"paid")
    assert payment.send(b'{"b": 1, "a": 3}', JSON, path=path).is_problem(422)
    assert payment.attempts == []


def test_a_record_of_0_2_replays_and_a_new_one_has_the_digest_that_it_compares(
    new_payment, store_as_in_0_1, redis
):
    old, new = new_payment(), new_payment()
    store_as_in_0_1(old, "/pay", b'{"a":1}', content=CONTENT_IN_0_2)
    assert old.send(b'{ "a": 1 }', JSON).body == b"paid"
    assert old.send(b'{"a":2}', JSON).is_problem(422) and old.attempts == []
    new.send(b'{"a":1}', JSON)
    assert redis.hget(*new.records(redis), "content") == CONTENT_IN_0_2


def test_a_record_that_is_no_response_is_never_sent(payment, redis):
    payment.send()
    injected = {"status": 201, "headers": [["location", "/\r\nSet-Cookie: a=b"]], "body": ""}
    for result in ("42", json.dumps(injected)):
        redis.hset(*payment.records(redis), "result", result)
        assert payment.send().is_problem(500)
    assert payment.attempts == [1]
