"""The shop that README.md describes, in each Python framework."""

import asyncio
import json
import os
import sys
import time
import uuid
from pathlib import Path

import watchlock
import watchlock.aio

LEDGER = Path(os.environ["LEDGER"])
LEASE = int(os.environ["LEASE_MS"]) / 1000
METHODS = ["POST", "PATCH", "PUT", "DELETE"]
CUSTOM = {
    "methods": ["PUT"],
    "header": "Request-Id",
    "required": True,
    "wait": 30,
    "replay_headers": ["X-Trace"],
    "on_crash": "retry",
    "body_limit": 1000,
    "keep": 3600,
    "store": lambda status, _: {418: False, 429: True}.get(status),
}


def client_of(module):
    url = os.environ["WATCHLOCK_URL"]
    return module.Client(url, watchdog_timeout=LEASE, unavailable_after=2 * LEASE)


class SdkError(Exception):
    def __init__(self, status, headers):
        self.status = self.status_code = self.code = status
        self.headers = headers


class Handled(SdkError):
    pass


class Order:
    def __init__(self, plan, hold, http_error):
        self.errors = {"sdk": SdkError, "handled": Handled, "http": http_error}
        self.plan = plan = json.loads(plan)
        self.status, self.headers = plan.get("status", 201), plan.get("headers", {})
        self.is_echo, self.is_stream = plan.get("echo"), plan.get("stream")
        with (LEDGER / plan["order"]).open("a") as runs:
            runs.write(f"{hold.attempt if hold else 0}\n")

    def is_shut(self, gate):
        return gate in self.plan and not (LEDGER / self.plan[gate]).exists()

    def receipt(self):
        if "thrown" in self.plan:
            raise self.errors[self.plan["thrown"]](self.status, self.headers)
        if self.plan.get("fail"):
            raise RuntimeError("the card reader broke")
        return uuid.uuid4().hex.encode() + b"\xff" + b"." * self.plan.get("padding", 0)

    def parts(self):
        yield b"receipt\n"
        while self.is_shut("gate"):
            time.sleep(0.01)
        yield self.receipt()
        while self.is_shut("linger"):
            time.sleep(0.01)

    async def aparts(self):
        yield b"receipt\n"
        while self.is_shut("gate"):
            await asyncio.sleep(0.01)
        yield self.receipt()
        while self.is_shut("linger"):
            await asyncio.sleep(0.01)

    def body(self, sent):
        body = sent if self.is_echo else b"".join(self.parts())
        return b"" if self.status == 204 else body

    async def abody(self, sent):
        body = sent if self.is_echo else b"".join([part async for part in self.aparts()])
        return b"" if self.status == 204 else body


def handle_in_starlette(_, error):
    from starlette.responses import Response

    return Response(b"", error.status, error.headers)


async def pay_in_starlette(request):
    from starlette.exceptions import HTTPException
    from starlette.responses import Response, StreamingResponse

    def http_error(status, headers):
        return HTTPException(status, headers=headers)

    order = Order(request.headers["plan"], request.scope.get("watchlock.hold"), http_error)
    if order.is_stream:
        return StreamingResponse(order.aparts(), order.status, order.headers)
    return Response(await order.abody(await request.body()), order.status, order.headers)


def asgi():
    from starlette.applications import Starlette
    from starlette.datastructures import Headers
    from starlette.routing import Route

    from watchlock.asgi import IdempotencyMiddleware

    async def user(scope):
        return Headers(scope=scope).get("user")

    def intent(scope, _):
        return Headers(scope=scope).get("intent", "")

    paths, client = ["/pay", "/other/pay"], client_of(watchlock.aio)
    app = Starlette(routes=[Route(path, pay_in_starlette, methods=METHODS) for path in paths])
    app.add_exception_handler(Handled, handle_in_starlette)
    app.add_middleware(IdempotencyMiddleware, client=client, scope=user)
    app.add_middleware(
        IdempotencyMiddleware, client=client, scope=user, fingerprint=intent, **CUSTOM
    )
    return app


def fastapi():
    from typing import Annotated

    from fastapi import APIRouter, FastAPI, Header, Request

    from watchlock.fastapi import idempotent

    def user(user: Annotated[str | None, Header()] = None):
        return user

    def intent(request, _):
        return request.headers.get("intent", "")

    async def pay(request: Request):
        return await pay_in_starlette(request)

    app, client = FastAPI(), client_of(watchlock.aio)
    app.add_exception_handler(Handled, handle_in_starlette)
    plain = APIRouter(route_class=idempotent(client, scope=user))
    plain.add_api_route("/pay", pay, methods=["POST", "PATCH", "DELETE"])
    custom = APIRouter(route_class=idempotent(client, scope=user, fingerprint=intent, **CUSTOM))
    custom.add_api_route("/pay", pay, methods=["PUT"])
    for prefix in ("", "/other"):
        app.include_router(plain, prefix=prefix)
        app.include_router(custom, prefix=prefix)
    return app


def wsgi():
    from flask import Flask, Response, request
    from werkzeug.exceptions import HTTPException

    from watchlock.wsgi import IdempotencyMiddleware

    app = Flask("shop")
    app.register_error_handler(Handled, lambda error: (b"", error.status, error.headers))

    def http_error(status, headers):
        return HTTPException(response=Response(b"", status, headers))

    @app.route("/pay", methods=METHODS)
    @app.route("/other/pay", methods=METHODS)
    def pay():
        order = Order(request.headers["plan"], request.environ.get("watchlock.hold"), http_error)
        body = order.parts() if order.is_stream else order.body(request.get_data())
        return Response(body, order.status, order.headers)

    def intent(environ, _):
        return environ.get("HTTP_INTENT", "")

    options = {"client": client_of(watchlock), "scope": lambda environ: environ.get("HTTP_USER")}
    plain = IdempotencyMiddleware(app, **options)
    return IdempotencyMiddleware(plain, fingerprint=intent, **options, **CUSTOM)


def handle_in_django(get_response):
    from django.http import HttpResponse
    from django.utils.deprecation import MiddlewareMixin

    class Middleware(MiddlewareMixin):
        def process_exception(self, _, error):
            if isinstance(error, Handled):
                return HttpResponse(status=error.status, headers=error.headers)

    return Middleware(get_response)


handle_in_django.async_capable = True


def django(module=watchlock):
    from django.conf import settings
    from django.core.asgi import get_asgi_application
    from django.core.wsgi import get_wsgi_application
    from django.http import Http404, HttpResponse, StreamingHttpResponse
    from django.urls import path

    from watchlock.django import idempotent

    def order_of(request):
        return Order(request.headers["plan"], getattr(request, "watchlock_hold", None), Http404)

    def respond(order, body):
        kind = StreamingHttpResponse if order.is_stream else HttpResponse
        return kind(body, status=order.status, headers=order.headers)

    def pay(request):
        order = order_of(request)
        return respond(order, order.parts() if order.is_stream else order.body(request.body))

    async def apay(request):
        order = order_of(request)
        body = order.aparts() if order.is_stream else await order.abody(request.body)
        return respond(order, body)

    def intent(request, _):
        return request.headers.get("intent", "")

    global plain_middleware, custom_middleware
    client, options = client_of(module), {"scope": lambda request: request.headers.get("user")}
    plain_middleware = idempotent(client, **options)
    custom_middleware = idempotent(client, fingerprint=intent, **options, **CUSTOM)
    view = pay if module is watchlock else apay
    settings.configure(
        ROOT_URLCONF=(path("pay", view), path("other/pay", view)),
        ALLOWED_HOSTS=["127.0.0.1"],
        MIDDLEWARE=[
            f"{__name__}.{name}"
            for name in ("custom_middleware", "plain_middleware", "handle_in_django")
        ],
    )
    return get_wsgi_application() if module is watchlock else get_asgi_application()


def serve(adapter, port):
    if adapter in ("wsgi", "django"):
        from gunicorn.app.wsgiapp import run

        options = ["--threads=8", "--no-control-socket", f"--bind=127.0.0.1:{port}"]
        sys.argv = ["gunicorn", *options, f"__main__:{adapter}()"]
        return run()
    import uvicorn

    apps = {"asgi": asgi, "fastapi": fastapi, "django-async": lambda: django(watchlock.aio)}
    uvicorn.run(apps[adapter](), port=int(port), log_level="warning", lifespan="off")


if __name__ == "__main__":
    serve(*sys.argv[1:])
