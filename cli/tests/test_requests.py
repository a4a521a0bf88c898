"""Settling an HTTP request, whose retries then go to a real adapter."""

import pytest

from adapters.support import Payment, open_shops


@pytest.fixture
def payment(server, tmp_path):
    with open_shops(["tower"], server.url, tmp_path) as shops:
        payment = Payment(tmp_path, shops["tower"])
        assert payment.send(status=504, path="/pay?secret=1").status == 504
        yield payment


def retry(payment):
    return payment.send(path="/pay?secret=1")


def test_a_request_is_listed_and_resolved_by_its_scope(watchlock, payment, tmp_path):
    (run,) = watchlock.json("list")
    assert (run["state"], run["method"], run["path"]) == ("failed", "POST", "/pay")
    assert "\n  POST /pay\n" in watchlock("list").stdout
    (body := tmp_path / "body").write_bytes(b"paid\xff")

    def resolve(*options, scope="ann"):
        token = ["--token", str(run["token"])]
        return watchlock("resolve", payment.key, "--scope", scope, *token, *options).returncode

    assert resolve("--status", "201", scope="bob") == 1
    for wrong in (
        ["--result", "1"],
        ["--status", "99"],
        ["--status", "201", "-H", "Location"],
        ["--status", "201", "-H", "Set-Cookie: a=b"],
        ["--status", "201", "--body-file", "/dev/zero"],
        ["--status", "201", "--body-file", str(tmp_path / "missing")],
    ):
        assert resolve(*wrong) == 2, wrong
    assert retry(payment).status == 504
    assert resolve("--status", "201", "-H", "Location: /a:b", "--body-file", str(body)) == 0
    reply = retry(payment)
    assert (reply.status, reply.headers["Location"], reply.body) == (201, "/a:b", b"paid\xff")
    assert (payment.attempts, watchlock.json("list")) == ([1], [])


def test_a_request_is_resolved_by_its_whole_key(watchlock, payment):
    (run,) = watchlock.json("list")
    assert watchlock("resolve", run["key"], "--result", "1", input="y\n").returncode == 2
    result = watchlock("resolve", run["key"], "--status", "200", "--body", "paid", input="y\n")
    assert (result.returncode, retry(payment).body) == (0, b"paid")


def test_a_key_that_only_resembles_a_requests_takes_a_result(watchlock):
    result = watchlock("resolve", "http:" + "ab" * 64, "--result", "1", "--token", "1")
    assert result.returncode == 1, result.stderr


def test_a_request_is_forgotten_by_its_scope(watchlock, payment):
    assert watchlock("forget", payment.key, "--scope", "ann", input="y\n").returncode == 0
    assert (retry(payment).status, payment.attempts) == (201, [1, 1])
