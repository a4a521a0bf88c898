"""The Idempotency-Key middleware, in real frameworks under uvicorn."""

import asyncio
import base64
import http.client
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from web import begin, fetch, wait_for_port

import watchlock
from harness import eventually, free_port
from watchlock.asgi import IdempotencyMiddleware

LEASE = 1.5


def uvicorn(framework, port):
    return ["-m", "uvicorn", "--factory", f"shops:{framework}", "--port", str(port)]


@pytest.fixture(scope="module", params=["fastapi", "starlette", "django"])
def port(request, server):
    port, env = free_port(), {**os.environ, "WATCHLOCK_URL": server.url}
    command = [sys.executable, *uvicorn(request.param, port)]
    with subprocess.Popen(command, env=env, cwd=Path(__file__).parent / "programs") as process:
        try:
            wait_for_port(port)
            yield port
        finally:
            process.kill()


@pytest.fixture
def start_shop(python):
    def start_shop(**env):
        port = free_port()
        process = python(*uvicorn("fastapi", port), "--no-access-log", env=env)
        wait_for_port(port)
        return port, process

    return start_shop


@pytest.fixture
def runs(redis, name):
    return lambda: int(redis.get(f"runs:{name}") or 0)


def once_settled(*arguments):
    return eventually(lambda: (reply := fetch(*arguments)).status != 409 and reply)


def test_200_duplicates_of_a_slow_payment_charge_once(start_shop, runs, redis, name):
    ports, path = [start_shop()[0] for _ in range(2)], f"/pay/{name}?gate={name}"
    with ThreadPoolExecutor(200) as threads:
        calls = [threads.submit(fetch, ports[n % 2], path, name, b"10") for n in range(200)]
        eventually(lambda: sum(call.done() for call in calls) == 199, timeout=60)
        until = time.monotonic() + 3 * LEASE
        while time.monotonic() < until:
            assert all(fetch(port, path, name, b"10").is_problem(409) for port in ports)
            time.sleep(0.1)
        late = [threads.submit(fetch, ports[n % 2], path, name, b"10") for n in range(100)]
        redis.set(name, "open")
    replies = [call.result() for call in calls + late]
    replies += [fetch(port, path, name, b"10") for port in ports]

    (first,) = [reply for reply in replies if reply.status == 201 and not reply.is_replay]
    assert all(reply.is_problem(409) or reply.body == first.body for reply in replies)
    assert replies[-1].is_replay and replies[-2].is_replay
    assert runs() == 1


def test_a_killed_runner_causes_no_second_charge_unless_asked_to(start_shop, runs, redis, name):
    (doomed, process), (survivor, _) = start_shop(), start_shop()
    path = f"/pay/{name}?gate={name}"
    connection = begin(doomed, path, name)
    eventually(runs)
    process.kill()
    connection.close()
    redis.set(name, "open")
    reply = once_settled(survivor, path, name)
    assert reply.is_problem(500) and "unknown" in reply.json["detail"]
    assert runs() == 1
    assert (fetch(start_shop(ON_CRASH="retry")[0], path, name).status, runs()) == (201, 2)


def test_without_redis_or_a_required_key_nothing_runs(start_shop, runs, name):
    port, _ = start_shop(LOCK_URL=f"redis://127.0.0.1:{free_port()}", REQUIRED="")
    assert fetch(port, f"/pay/{name}", name).is_problem(503)
    assert fetch(port, f"/pay/{name}").is_problem(400)
    assert runs() == 0


@pytest.mark.parametrize("status", [201, 503])
def test_a_retry_gets_the_status_body_and_content_headers(port, runs, redis, name, status):
    path = f"/pay/{name}?status={status}&afterwards=2"
    first, retry = fetch(port, path, name, b"10"), fetch(port, path, f'"{name}"', b"10")
    assert (first.status, first.is_replay, first.json["body"]) == (status, False, "10")
    assert (retry.status, retry.is_replay, retry.body, runs()) == (status, True, first.body, 1)
    for header in ("content-type", "etag", "location"):
        assert retry.headers[header] == first.headers[header] is not None
    for header in ("set-cookie", "x-trace"):
        assert header in first.headers and header not in retry.headers

    (key,) = redis.keys("watchlock:once:*")
    record = json.loads(redis.hget(key, "result"))
    assert (record["status"], base64.b64decode(record["body"])) == (status, first.body)
    assert sorted(dict(record["headers"])) == ["content-type", "etag", "location"]


def test_another_request_with_the_same_key_is_refused(port, runs, name):
    fetch(port, f"/pay/{name}", name, b"10")
    assert fetch(port, f"/pay/{name}", name, b"20").is_problem(422)
    assert fetch(port, f"/pay/{name}?a", name, b"10").is_problem(422)
    assert fetch(port, f"/export/{name}", name, b"10").is_problem(422)
    assert fetch(port, f"/pay/{name}", name, b"10", method="PATCH").is_problem(422)
    assert runs() == 1


def test_users_never_share_a_response(port, runs, name):
    pairs = [("ann", "b:c"), ("bob", "b:c"), ("ann:b", "c")]
    assert len({fetch(port, f"/pay/{name}", key, user=user).body for user, key in pairs}) == 3
    assert fetch(port, f"/pay/{name}", "b:c", user="").status == 500
    assert runs() == 3


def test_other_methods_and_requests_without_a_key_pass_through(port, runs, name):
    for _ in range(2):
        assert fetch(port, f"/pay/{name}", body=b"x" * 1001).status == 201
        assert fetch(port, f"/pay/{name}", name, method="PUT").status == 201
    assert runs() == 4


def test_a_bad_key_or_a_large_body_is_refused(port, runs, name):
    path = f"/pay/{name}"
    for key in ("", '""', "a b", '"open', r'"\n"', "é", "x" * 256, f'"{"x" * 256}"'):
        assert fetch(port, path, key).is_problem(400), key
    assert fetch(port, path, "a", headers=[("Idempotency-Key", "b")]).is_problem(400)
    assert fetch(port, path, name, b"x" * 1001).is_problem(413)
    assert runs() == 0
    for key in ("x" * 255, r'"a \"b\" \\"'):
        assert fetch(port, path, key, b"x" * 1000).status == 201


def test_a_handler_that_raises_is_not_run_again(port, runs, name):
    first, retry = (fetch(port, f"/pay/{name}?raise", name) for _ in range(2))
    assert (first.status, retry.status, retry.body, runs()) == (500, 500, first.body, 1)


def test_a_stream_is_passed_on_as_it_comes_and_then_stored(port, runs, redis, name):
    path = f"/export/{name}?gate={name}"
    response = begin(port, path, name).getresponse()
    assert response.readline() == b"first\n"
    assert fetch(port, path, name).is_problem(409)
    redis.set(name, "open")
    rest = response.read()
    assert (fetch(port, path, name).body, runs()) == (b"first\n" + rest, 1)


def test_a_stream_that_breaks_is_not_run_again(port, runs, name):
    with pytest.raises(http.client.IncompleteRead):
        fetch(port, f"/export/{name}?raise", name)
    assert fetch(port, f"/export/{name}?raise", name).is_problem(500)
    assert runs() == 1


@pytest.mark.parametrize("padding", [786_350, 2_000_000], ids=["just", "far"])
def test_an_oversized_response_goes_only_to_the_first_caller(port, runs, name, padding):
    first, retry = (fetch(port, f"/pay/{name}?padding={padding}", name) for _ in range(2))
    assert len(first.json["padding"]) == padding
    assert retry.is_problem(500) and "too large" in retry.json["detail"]
    assert runs() == 1


@pytest.mark.parametrize(("route", "status"), [("pay", 201), ("export", 200)])
def test_a_disconnect_does_not_stop_the_handler(port, runs, redis, name, route, status):
    path = f"/{route}/{name}?gate={name}"
    connection = begin(port, path, name)
    eventually(runs)
    connection.close()
    time.sleep(0.3)
    redis.set(name, "open")
    retry = once_settled(port, path, name)
    assert (retry.status, retry.is_replay, runs()) == (status, True, 1)
    assert len(retry.body) > len(b"first\n")


def test_a_server_that_cancels_on_disconnect_does_not_stop_the_handler(aio_client, name):
    started, sent = asyncio.Queue(), []
    request = {
        "type": "http",
        "method": "POST",
        "path": "/",
        "headers": [(b"idempotency-key", b"k")],
    }

    async def app(scope, receive, send):
        assert scope["watchlock.hold"].attempt == 1
        await started.put(gate := asyncio.Event())
        await gate.wait()
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})
        await started.put(None)

    async def receive():
        return {"type": "http.request"}

    async def send(message):
        sent.append(message)

    async def main():
        middleware = IdempotencyMiddleware(app, client=aio_client, scope=lambda _: name)
        first = asyncio.create_task(middleware(dict(request), receive, send))
        gate = await started.get()
        first.cancel()
        await asyncio.wait([first])
        gate.set()
        await started.get()
        await middleware(dict(request), receive, send)

    asyncio.run(main())
    assert (sent[0]["status"], sent[0]["headers"]) == (204, [(b"idempotent-replayed", b"true")])


@pytest.mark.parametrize(
    "option",
    [
        {"client": None},
        {"scope": "ann"},
        {"methods": "POST"},
        {"required": "yes"},
        {"keep": -1},
        {"on_crash": "shrug"},
        {"body_limit": "1mb"},
    ],
)
def test_a_bad_option_is_refused_at_start_up(aio_client, option):
    with pytest.raises(watchlock.InvalidArgument, match=next(iter(option))):
        IdempotencyMiddleware(None, **{"client": aio_client, "scope": str, **option})
