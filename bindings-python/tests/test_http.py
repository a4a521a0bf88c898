"""What is particular to each HTTP adapter. `tests/adapters` has what they all share."""

from __future__ import annotations

import asyncio
import gc
import io
import json
import subprocess
import sys
from types import SimpleNamespace
from typing import Annotated

import django.conf
import pytest
from django.http import HttpResponse, StreamingHttpResponse
from django.test import RequestFactory
from fastapi import APIRouter, Depends, FastAPI, Form, HTTPException, Request

import watchlock
import watchlock.asgi
import watchlock.django
import watchlock.fastapi
import watchlock.wsgi

django.conf.settings.configure()


async def post(app, body=b"", kind=b"application/x-www-form-urlencoded"):
    """Gives the status, the headers and the body."""
    headers = [(b"idempotency-key", b"k"), (b"content-type", kind)]
    scope = {"type": "http", "method": "POST", "path": "/", "query_string": b"", "headers": headers}
    sent, received = [], asyncio.Queue()
    received.put_nowait({"type": "http.request", "body": body})

    async def send(message):
        sent.append(message)

    await app(scope, received.get, send)
    start, *parts = sent
    return start["status"], dict(start["headers"]), b"".join(it.get("body", b"") for it in parts)


def test_the_package_imports_no_framework():
    program = """
import sys, watchlock, watchlock.aio, watchlock.asgi, watchlock.wsgi
print([name for name in ("django", "fastapi", "starlette", "pydantic") if name in sys.modules])"""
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
        first = asyncio.create_task(post(middleware))
        gate = await started.get()
        first.cancel()
        await asyncio.wait([first])
        gate.set()
        await started.get()
        return await post(middleware)

    assert asyncio.run(main()) == (204, {b"idempotent-replayed": b"true"}, b"")


def fastapi_app(client, name, handler):
    router = APIRouter(route_class=watchlock.fastapi.idempotent(client, scope=lambda: name))
    router.post("/", status_code=201)(handler)
    app = FastAPI()
    app.include_router(router)
    return app


def test_a_fastapi_replay_passes_every_dependency(aio_client, name):
    state = SimpleNamespace(is_revoked=False, runs=0)

    def permission():
        if state.is_revoked:
            raise HTTPException(403)

    def session():
        try:
            yield
        except HTTPException:
            raise
        except Exception:
            raise HTTPException(500) from None

    def pay(amount: Annotated[int, Form()], _=Depends(session), __=Depends(permission)):  # noqa: B008
        state.runs += 1
        return {"amount": amount}

    app = fastapi_app(aio_client, name, pay)
    for _ in range(2):
        assert asyncio.run(post(app, b"amount=10"))[::2] == (201, b'{"amount":10}')
    assert asyncio.run(post(app, b"amount=20"))[0] == 422
    state.is_revoked = True
    assert (asyncio.run(post(app, b"amount=10"))[0], state.runs) == (403, 1)
    plain = FastAPI()
    plain.post("/", status_code=201)(pay)
    assert app.openapi() == plain.openapi()


def test_a_fastapi_handler_may_be_a_generator(aio_client, name):
    async def export(request: Request):
        yield request.scope["watchlock.hold"].token

    app = fastapi_app(aio_client, name, export)
    first, retry = (asyncio.run(post(app))[2] for _ in range(2))
    assert json.loads(first) > 0 and retry == first


def test_only_the_lock_dependencys_own_refusal_frees_the_key(aio_client, client, name):
    runs = []

    async def pay(hold=watchlock.fastapi.locked(aio_client.lock(name, wait=0))):  # noqa: B008
        runs.append(hold.name)
        raise watchlock.Busy("another lock, after the charge")

    app = fastapi_app(aio_client, name, pay)
    with client.lock(name):
        status, headers, _ = asyncio.run(post(app))
    assert (status, headers[b"retry-after"]) == (409, b"1")
    with pytest.raises(watchlock.Busy):
        asyncio.run(post(app))
    assert (asyncio.run(post(app))[0], runs) == (500, [name])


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


def django_request(user, **form):
    request = RequestFactory().post("/", form, headers={"Idempotency-Key": "k"})
    request.user = SimpleNamespace(pk=user, is_authenticated=user is not None)
    return request


def test_django_takes_the_scope_from_the_authenticated_user(client, aio_client, name):
    def view(request):
        return HttpResponse(f"{request.user.pk} {request.watchlock_hold.token}")

    middleware = watchlock.django.idempotent(client)(view)
    first, other, nobody = (middleware(django_request(it)) for it in (name, f"{name}2", None))
    assert (first.content != other.content, nobody.status_code) == (True, 403)

    request = django_request(name)
    request.auser = lambda: asyncio.sleep(0, request.user)
    retry = asyncio.run(watchlock.django.idempotent(aio_client)(None)(request))
    assert retry.content == first.content


def test_django_refuses_an_upload_that_earlier_middleware_has_parsed(client, name):
    request = django_request(name, amount=10)
    assert request.POST["amount"] == "10"
    with pytest.raises(watchlock.InvalidArgument, match="read before"):
        watchlock.django.idempotent(client)(HttpResponse)(request)
    options = {"fingerprint": lambda request, _: request.POST["amount"]}
    assert watchlock.django.idempotent(client, **options)(HttpResponse)(request).status_code == 200


def test_a_django_stream_that_is_dropped_unread_does_not_stay_in_progress(client, name):
    middleware = watchlock.django.idempotent(client, wait=30)(lambda _: StreamingHttpResponse("ab"))
    middleware(django_request(name))
    gc.collect()
    assert b"outcome unknown" in middleware(django_request(name)).content
