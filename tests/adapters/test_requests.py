"""Which requests are covered, which are the same, and which are refused."""

import contextlib
import json
import select
import socket

from harness import web

from .support import FORM, JSON, upload

MIB = 1024 * 1024


def test_other_methods_and_requests_without_a_key_pass_through(payment, redis):
    for _ in range(2):
        assert payment.send(sent={"Idempotency-Key": None, "User": None}).status == 201
        assert payment.send(method="DELETE").status == 201
    assert (payment.attempts, payment.records(redis)) == ([0] * 4, [])


def test_the_handler_gets_the_body(new_payment):
    for body, kind in [
        (b'{"a":[1]}', JSON),
        upload(),
        (bytes(range(256)) * 4096, None),
        (b"", None),
    ]:
        assert new_payment().send(body, kind, echo=True).body == body


def test_a_body_in_chunks_is_compared_or_refused(payment, adapter):
    first = payment.send([b"ab", b"cd"], echo=True)
    if adapter in ("django", "drf"):
        # Under WSGI, Django cannot read it.
        assert first.is_problem(411) and payment.attempts == []
    else:
        assert (first.body, payment.send(b"abcd").is_replay) == (b"abcd", True)
        assert payment.send([b"ab", b"ce"]).is_problem(422)


def test_the_same_content_is_the_same_request(new_payment):
    respelled = '{\n "note": "\\u00e9", "amount": 1.0e1\n}'
    pairs = [
        (
            ('{"amount":10,"note":"é"}'.encode(), JSON),
            (respelled.encode(), f"{JSON}; charset=UTF-8"),
        ),
        ((b"a=1&b=x+y", FORM), (b"b=x%20y&a=1", FORM)),
        (upload(), upload()),
    ]
    for first, retry in pairs:
        payment = new_payment()
        assert payment.send(*first, path="/pay?a=1&b=2").status == 201
        assert payment.send(*retry, path="/pay?b=2&a=%31").is_replay, first


def test_another_request_with_the_same_key_is_refused(new_payment):
    amounts = [b'{"amount":"10"}', b'{"amount":11}', b'{"amount":10,"tip":null}', b"{}"]
    families = [
        [(body, JSON) for body in (b'{"amount":10}', *amounts)],
        [(body, FORM) for body in (b"a=1&a=2", b"a=2&a=1", b"a=1", b"a[b]=1&a[c]=2")],
        [upload(), upload(content=b"other"), upload(note="June"), upload(filename="b.pdf")],
        [(b"\xfe", None), (b"\xff", None), (b"\xfe", "image/png"), (b"", None)],
    ]
    for first, *others in families:
        payment = new_payment()
        assert payment.send(*first).status == 201
        for other in others:
            assert payment.send(*other).json["type"] == "urn:watchlock:key-reused", other
        for change in ({"path": "/pay?a"}, {"path": "/other/pay"}, {"method": "PATCH"}):
            assert payment.send(*first, **change).is_problem(422), change
        assert payment.attempts == [1]


def test_fingerprint_overrides_the_comparison(payment):
    def put(body, intent, path="/pay"):
        return payment.send(body, JSON, method="PUT", path=path, sent={"Intent": intent})

    assert put(b'{"sent_at":1}', "pay 10").status == 201
    assert put(b'{"sent_at":2}', "pay 10").is_replay
    assert put(b'{"sent_at":1}', "pay 20").is_problem(422)
    assert put(b'{"sent_at":1}', "pay 10", "/other/pay").is_problem(422)


def test_users_never_share_a_response(payment):
    pairs = [("ann", "b:"), ("bob", "b:"), ("ann:b", "")]
    headers = [{"User": user, "Idempotency-Key": start + payment.key} for user, start in pairs]
    assert len({payment.send(sent=sent).body for sent in headers}) == 3


def test_an_unquoted_key_is_opaque_text(payment):
    endings = [";order=1", ";order=2", "@shop", " b", "{c}", ",d", "é"]
    for is_replay in (False, True):
        for ending in endings:
            reply = payment.send(sent={"Idempotency-Key": payment.key + ending})
            assert (reply.status, reply.is_replay) == (201, is_replay), ending
    assert payment.attempts == [1] * len(endings)


def test_a_bad_key_is_refused(payment):
    keys = ["", '""', '"open', r'"\n"', '"a";', "x" * 256, f'"a";b={"x" * 4000}']
    for key in keys:
        refusal = payment.send(sent={"Idempotency-Key": key})
        assert refusal.is_problem(400) and refusal.json["type"] == "urn:watchlock:key-invalid", key
    twice = [("Idempotency-Key", '"a"'), ("Idempotency-Key", '"b"'), ("User", "ann")]
    assert web.fetch(payment.shop.port, "/pay", headers=twice).is_problem(400)
    missing = payment.send(method="PUT", sent={"Request-Id": None, "Idempotency-Key": "a"})
    assert missing.is_problem(400) and "Request-Id" in missing.json["detail"]
    assert missing.json["type"] == "urn:watchlock:key-missing"
    assert payment.attempts == []
    for key in (payment.key.ljust(255, "x"), rf'"{payment.key} \"b\" \\"'):
        assert payment.send(sent={"Idempotency-Key": key}).status == 201


def test_a_key_never_changes_which_bodies_are_accepted(new_payment):
    """What the adapter cannot parse is left to the application, and compared by its bytes."""
    whole, kind = upload()

    def nested(depth, item=b""):
        return b"[" * depth + item + b"]" * depth

    pairs = [
        (JSON, b'{"a":', b'{"b":'),
        (JSON, b"[NaN]", b"[NaN,1]"),
        (JSON, b"[1e999]", b"[null]"),
        (JSON, nested(129), nested(129, b"1")),
        (JSON, nested(20_000), nested(20_000, b"1")),
        (kind, whole[:-20], whole[:-21]),
        ("multipart/form-data", whole, whole[1:]),
    ]
    for kind, body, other in pairs:
        payment = new_payment()
        expected = payment.send(body, kind, sent={"Idempotency-Key": None}).status
        assert payment.send(body, kind).status == expected, body[:20]
        if expected == 201:
            assert payment.send(body, kind).is_replay, body[:20]
            assert payment.send(other, kind).is_problem(422), body[:20]


def test_a_body_over_the_limit_is_refused(payment, redis):
    assert payment.send(json.dumps(["x" * 997]).encode(), JSON, method="PUT").is_problem(413)
    assert (payment.attempts, payment.records(redis)) == ([], [])
    assert payment.send(json.dumps(["x" * 996]).encode(), JSON, method="PUT").status == 201


def test_an_endless_body_is_refused_without_being_read(payment, redis, adapter):
    """A server that went on reading would take all 64 MiB before it answered."""
    if adapter in ("serverless", "django-async", "django-view"):
        # The gateway, or Django on disk, has the whole body before the adapter is called.
        assert payment.send([b"x" * MIB] * 2).is_problem(413)
        return
    chunk = b"%x\r\n%b\r\n" % (MIB // 16, b"x" * (MIB // 16))
    chunked = {"Content-Length": None, "Transfer-Encoding": "chunked"}
    for framing in ({"Content-Length": 2**40}, chunked):
        connection = payment.begin(kind="application/octet-stream", sent=framing)
        for _ in range(64 * 16):
            if select.select([connection.sock], [connection.sock], [], 30)[0]:
                break
            with contextlib.suppress(ConnectionError):
                connection.sock.sendall(chunk)
        assert select.select([connection.sock], [], [], 10)[0]
        is_unreadable = adapter in ("django", "drf") and framing is chunked
        assert web.finish(connection).is_problem(411 if is_unreadable else 413)
    assert (payment.attempts, payment.records(redis)) == ([], [])


def test_a_body_that_is_cut_short_runs_nothing(payment):
    with contextlib.closing(payment.begin(b"abc", sent={"Content-Length": 6})) as connection:
        connection.sock.shutdown(socket.SHUT_WR)
        with contextlib.suppress(ConnectionError):
            assert connection.getresponse().status == 400
    assert (payment.send(b"abcdef", echo=True).body, payment.attempts) == (b"abcdef", [1])
