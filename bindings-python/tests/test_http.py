"""What is particular to HTTP in Python. `tests/adapters` has what all adapters share."""

import asyncio
import io
import subprocess
import sys
import threading

import pytest
from asgi_calls import post, posted
from starlette.responses import Response

import watchlock
import watchlock.asgi
import watchlock.wsgi
from watchlock.http import resolve_request


def test_the_package_imports_no_framework():
    program = """
import sys, watchlock, watchlock.aio, watchlock.asgi, watchlock.http, watchlock.wsgi
print(list({"django", "fastapi", "flask", "starlette", "pydantic"} & set(sys.modules)))"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.mark.parametrize(
    "option",
    [
        {"client": watchlock.Client("memory://")},
        {"scope": "ann"},
        {"methods": "POST"},
        {"required": "yes"},
        {"keep": -1},
        {"wait": "1s"},
        {"on_crash": "shrug"},
        {"body_limit": "1mb"},
        {"header": "Request Id"},
        {"replay_headers": ["Set-Cookie"]},
        {"store": [429]},
        {"fingerprint": "body"},
        {"label": 7},
        {"max_hold": -1},
        {"recover": "look up"},
        {"lease": 1},
    ],
    ids=lambda option: next(iter(option)),
)
def test_a_bad_option_is_refused_at_start_up(aio_client, option):
    with pytest.raises(watchlock.InvalidArgument, match=next(iter(option))):
        watchlock.asgi.IdempotencyMiddleware(None, **{"client": aio_client, "scope": str, **option})


def test_a_server_that_cancels_on_disconnect_does_not_stop_the_handler(aio_client, name):
    started = asyncio.Queue()

    async def app(scope, receive, send):
        await started.put(gate := asyncio.Event())
        await gate.wait()
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})
        await started.put(None)

    async def main():
        options = {"client": aio_client, "scope": lambda _: name}
        middleware = watchlock.asgi.IdempotencyMiddleware(app, **options)
        first = post(middleware).task
        gate = await started.get()
        first.cancel()
        await asyncio.wait([first])
        gate.set()
        await started.get()
        return await post(middleware)

    retry = asyncio.run(main())
    assert (retry.status, retry.headers, retry.body) == (204, {"idempotent-replayed": "true"}, b"")


def test_wsgi_stores_what_is_given_to_write_and_closes_the_body(client, name):
    body, written = io.BytesIO(b"b"), []

    def app(environ, start_response):
        start_response("201 Created", [])(b"a")
        return body

    middleware = watchlock.wsgi.IdempotencyMiddleware(app, client=client, scope=lambda _: name)
    environ = {"REQUEST_METHOD": "POST", "PATH_INFO": "/\xc3\xa9", "HTTP_IDEMPOTENCY_KEY": "k"}
    middleware(dict(environ), lambda *_: written.append).close()
    retry = middleware({**environ, "RAW_URI": "/%c3%a9"}, lambda *_: None)
    assert (written, body.closed, retry) == ([b"a"], True, [b"ab"])


def test_the_costliest_bodies_are_answered_under_a_memory_cap(run):
    output, _ = run("bodies", "costliest")
    assert output.split() == [*["201"] * 3, "413", *["201"] * 4]


def test_recover_may_read_the_body_and_a_plain_one_stays_off_the_loop(aio_client, name):
    def look_up(hold, scope):
        return Response(b"%b %d" % (scope["watchlock.body"], threading.get_ident()), 201)

    options = {"client": aio_client, "scope": lambda _: name, "recover": look_up}
    app = watchlock.asgi.IdempotencyMiddleware(Response(status_code=504), **options)
    first, retry = (posted(app, body=b"ten") for _ in range(2))
    assert (first.status, retry.status, retry.is_replay) == (504, 201, True)
    assert retry.body.split()[0] == b"ten" and int(retry.body.split()[1]) != threading.get_ident()


def test_what_recover_gives_never_frees_the_key(aio_client, name):
    options = {"scope": lambda _: name, "store": lambda status, _: status != 402}
    options["recover"] = lambda *_: Response(None, 402, {"Idempotency-Store": "false"})
    app = watchlock.asgi.IdempotencyMiddleware(Response(None, 504), client=aio_client, **options)
    assert [posted(app).status for _ in range(3)] == [504, 402, 402]


@pytest.mark.parametrize(
    "wrong",
    [
        {"scope": None},
        {"scope": True},
        {"key": 7},
        {"status": "201"},
        {"status": 99},
        {"status": -1},
        {"headers": "text/plain"},
        {"headers": {"Location": "/\r\nSet-Cookie: a=b"}},
        {"body": {"charged": 10}},
        {"token": "7"},
    ],
    ids=str,
)
def test_a_request_is_not_resolved_with_a_bad_argument(client, aio_client, name, unknown, wrong):
    options = {"client": aio_client, "scope": lambda _: name}
    posted(watchlock.asgi.IdempotencyMiddleware(Response(None, 504), **options))
    with pytest.raises(watchlock.InvalidArgument):
        resolve_request(client, **{"scope": name, "key": "k", "status": 201, **wrong})
    assert len(unknown()) == 1
