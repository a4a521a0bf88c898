"""The shop that README.md describes, in each Python framework."""

import asyncio
import contextlib
import functools
import json
import os
import sys
import time
import urllib.request
import uuid
from pathlib import Path

import watchlock
import watchlock.aio
import watchlock.http

LEDGER = Path(os.environ["LEDGER"])
LEASE = int(os.environ["LEASE_MS"]) / 1000
METHODS = ["POST", "PATCH", "PUT", "DELETE"]
PATHS = ["/pay", "/other/pay", "/moved/pay"]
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


def option_sets(headers_of, respond):
    """Those of POST, PUT and PATCH. `respond` makes a response in the framework."""

    def recover(hold, request):
        plan = json.loads(headers_of(request)["plan"])
        with (LEDGER / f"{plan['order']}.recovered").open("a") as runs:
            runs.write(f"{hold.attempt}\n")
        wait_for(plan, "gate")
        if plan.get("recover") == "raise":
            raise RuntimeError("the provider is down")
        if plan.get("recover") == "done":
            return respond(b"recovered", 201, {"Content-Type": "text/plain"})
        return watchlock.NOT_DONE if plan.get("recover") == "not done" else None

    def label(request):
        return headers_of(request).get("label")

    return [
        {"methods": ["POST"]},
        {**CUSTOM, "fingerprint": lambda request, _: headers_of(request).get("intent", "")},
        {"methods": ["PATCH"], "recover": recover, "label": label, "max_hold": 2},
    ]


def is_shut(plan, gate):
    return gate in plan and not (LEDGER / plan[gate]).exists()


def wait_for(plan, gate):
    while is_shut(plan, gate):
        time.sleep(0.01)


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

    def charge(self):
        try:
            urllib.request.urlopen(self.plan["provider"], b"", timeout=0.2).close()
        except OSError:
            if self.plan.get("fail"):
                raise
            self.status, self.headers = 504, {"Retry-After": "1"}

    def receipt(self):
        if "thrown" in self.plan:
            raise self.errors[self.plan["thrown"]](self.status, self.headers)
        if self.plan.get("fail"):
            raise RuntimeError("the card reader broke")
        return uuid.uuid4().hex.encode() + b"\xff" + b"." * self.plan.get("padding", 0)

    def parts(self):
        yield b"receipt\n"
        wait_for(self.plan, "gate")
        yield self.receipt()
        wait_for(self.plan, "linger")

    async def aparts(self):
        yield b"receipt\n"
        while is_shut(self.plan, "gate"):
            await asyncio.sleep(0.01)
        yield self.receipt()
        while is_shut(self.plan, "linger"):
            await asyncio.sleep(0.01)

    def body(self, sent):
        if "provider" in self.plan:
            self.charge()
        body = sent if self.is_echo else b"".join(self.parts())
        return b"" if self.status == 204 else body

    async def abody(self, sent):
        if "provider" in self.plan:
            await asyncio.to_thread(self.charge)
        body = sent if self.is_echo else b"".join([part async for part in self.aparts()])
        return b"" if self.status == 204 else body


def settle(client, scope, key, body=None, token=None):
    if body is None:
        return watchlock.http.forget_request(client, scope, key, token=token)
    headers = {"Location": "/receipts/1"}
    return watchlock.http.resolve_request(client, scope, key, 201, headers, body, token=token)


def check_amount(body):
    return isinstance(body, dict) and isinstance(body.get("amount"), int)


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
    from starlette.responses import Response
    from starlette.routing import Route

    from watchlock.asgi import IdempotencyMiddleware

    async def user(scope):
        return Headers(scope=scope).get("user")

    client = client_of(watchlock.aio)
    app = Starlette(routes=[Route(path, pay_in_starlette, methods=METHODS) for path in PATHS])
    app.add_exception_handler(Handled, handle_in_starlette)
    for options in option_sets(lambda scope: Headers(scope=scope), Response):
        app.add_middleware(IdempotencyMiddleware, client=client, scope=user, **options)
    return app


def fastapi():
    from typing import Annotated

    from fastapi import APIRouter, Body, Depends, FastAPI, Header, HTTPException, Request, Response

    from watchlock.fastapi import idempotent, locked

    def user(user: Annotated[str | None, Header()] = None):
        return user

    async def session():
        yield

    async def check(permit: Annotated[str, Header()] = "", throttle: Annotated[str, Header()] = ""):
        if permit == "no" or throttle == "yes":
            raise HTTPException(403 if permit == "no" else 429)

    async def pay(request: Request):
        return await pay_in_starlette(request)

    async def checked(request: Request, amount: Annotated[int, Body(embed=True)]):
        return await pay_in_starlette(request)

    async def lock(request: Request):
        return client.lock(json.loads(request.headers["plan"])["lose"])

    def pay_under_lock(request: Request, _: Annotated[object, locked(lock)]):
        order = Order(request.headers["plan"], request.scope["watchlock.hold"], None)
        return Response(order.body(b""), order.status)

    app, client = FastAPI(dependencies=[Depends(session)]), client_of(watchlock.aio)

    @app.post("/settle")
    async def settle_request(fields: dict):
        return await settle(client, **fields)

    app.add_exception_handler(Handled, handle_in_starlette)
    for options in option_sets(lambda request: request.headers, Response):
        router = APIRouter(route_class=idempotent(client, scope=user, **options))
        is_plain = options["methods"] == ["POST"]
        for path in PATHS:
            router.add_api_route(path, pay, methods=options["methods"] + ["DELETE"] * is_plain)
        if is_plain:
            router.post("/checked", dependencies=[Depends(check)])(checked)
            router.post("/locked")(pay_under_lock)
        app.include_router(router)
    return app


def flask_app(client, decorate):
    from flask import Flask, Response, abort, jsonify, request
    from werkzeug.exceptions import HTTPException

    app = Flask("shop")
    app.register_error_handler(Handled, lambda error: (b"", error.status, error.headers))

    def http_error(status, headers):
        return HTTPException(response=Response(b"", status, headers))

    @app.before_request
    def throttle():
        if request.headers.get("throttle") == "yes":
            abort(429)

    @decorate
    def pay():
        order = Order(request.headers["plan"], request.environ.get("watchlock.hold"), http_error)
        body = order.parts() if order.is_stream else order.body(request.get_data())
        return Response(body, order.status, order.headers)

    @app.post("/settle")
    def settle_request():
        return jsonify(settle(client, **request.json))

    @app.post("/checked")
    def checked():
        if request.headers.get("permit") == "no":
            abort(403)
        return pay() if check_amount(request.json) else abort(400)

    for path in PATHS:
        app.add_url_rule(path, view_func=pay, methods=METHODS)
    return app


def stacked(decorators):
    return lambda view: functools.reduce(lambda inner, each: each(inner), decorators, view)


def flask():
    from flask_cors import CORS

    from watchlock.flask import idempotent

    client, sets = client_of(watchlock), option_sets(lambda it: it.headers, lambda *parts: parts)
    decorators = [idempotent(client, scope=user_of, **options) for options in sets]
    CORS(app := flask_app(client, stacked(decorators)))
    return app


def wsgi():
    from werkzeug import Response
    from werkzeug.datastructures import EnvironHeaders

    from watchlock.wsgi import IdempotencyMiddleware

    def user(environ):
        return environ.get("HTTP_USER")

    app = flask_app(client := client_of(watchlock), lambda view: view)
    for options in option_sets(EnvironHeaders, Response):
        app = IdempotencyMiddleware(app, client=client, scope=user, **options)
    return app


def user_of(request):
    return request.headers.get("user")


def handle_in_django(get_response):
    from django.http import HttpResponse
    from django.utils.deprecation import MiddlewareMixin

    class Middleware(MiddlewareMixin):
        def process_exception(self, _, error):
            if isinstance(error, Handled):
                return HttpResponse(status=error.status, headers=error.headers)

    return Middleware(get_response)


handle_in_django.async_capable = True


def handle_in_rest(error, context):
    from rest_framework.response import Response
    from rest_framework.views import exception_handler

    if isinstance(error, Handled):
        return Response(status=error.status, headers=error.headers)
    return exception_handler(error, context)


def django_response(body, status, headers):
    from django.http import HttpResponse, StreamingHttpResponse

    kind = HttpResponse if isinstance(body, bytes) else StreamingHttpResponse
    return kind(body, status=status, headers=headers)


def django_order(request):
    from django.http import Http404

    return Order(request.headers["plan"], getattr(request, "watchlock_hold", None), Http404)


def pay_in_django(request):
    order = django_order(request)
    body = order.parts() if order.is_stream else order.body(request.body)
    return django_response(body, order.status, order.headers)


async def apay_in_django(request):
    order = django_order(request)
    body = order.aparts() if order.is_stream else await order.abody(request.body)
    return django_response(body, order.status, order.headers)


def django_adapters(adapter, module):
    client, sets = client_of(module), option_sets(lambda it: it.headers, django_response)
    return [adapter(client, scope=user_of, **options) for options in sets]


def django_app(is_asgi, views, middleware=(), **more):
    """`views` gives the handler, and the same behind checks, once Django is set up."""
    import django
    from django.conf import settings
    from django.core.asgi import get_asgi_application
    from django.core.wsgi import get_wsgi_application
    from django.urls import path

    middleware = [*middleware, f"{__name__}.handle_in_django"]
    settings.configure(ALLOWED_HOSTS=["127.0.0.1"], MIDDLEWARE=middleware, **more)
    django.setup()
    pay, checked = views()
    settings.ROOT_URLCONF = (*(path(each[1:], pay) for each in PATHS), path("checked", checked))
    return get_asgi_application() if is_asgi else get_wsgi_application()


def django(module=watchlock):
    from watchlock.django import idempotent

    middleware = dict(
        zip(["post", "put", "patch"], django_adapters(idempotent, module), strict=True)
    )
    globals().update(middleware)
    view = pay_in_django if module is watchlock else apay_in_django
    names = [f"{__name__}.{name}" for name in middleware]
    return django_app(module is not watchlock, lambda: (view, view), names)


def django_view():
    """Async views and a blocking client, under ASGI and below blocking middleware."""
    from django.core.exceptions import BadRequest, PermissionDenied
    from django.http import HttpResponse

    from watchlock.django import idempotent_view

    pay = stacked(django_adapters(idempotent_view, watchlock))(apay_in_django)

    async def checked(request):
        if request.headers.get("permit") == "no":
            raise PermissionDenied
        if request.headers.get("throttle") == "yes":
            return HttpResponse(status=429)
        with contextlib.suppress(ValueError):
            if check_amount(json.loads(request.body)):
                return await pay(request)
        raise BadRequest

    whitenoise = ["whitenoise.middleware.WhiteNoiseMiddleware"]
    return django_app(True, lambda: (pay, checked), whitenoise, STATIC_URL="/static/")


def drf():
    """Classes of REST framework, under WSGI and `ATOMIC_REQUESTS`."""
    from watchlock.django import idempotent_view

    def views():
        from rest_framework import permissions, serializers, throttling
        from rest_framework.views import APIView

        class Permit(permissions.BasePermission):
            def has_permission(self, request, view):
                return request.headers.get("permit") != "no"

        class Throttle(throttling.BaseThrottle):
            def allow_request(self, request, view):
                return request.headers.get("throttle") != "yes"

        class Amount(serializers.Serializer):
            amount = serializers.IntegerField()

        @stacked(django_adapters(idempotent_view, watchlock))
        class Pay(APIView):
            def post(self, request):
                return pay_in_django(request)

            put = patch = delete = post

        class Checked(Pay):
            permission_classes, throttle_classes = (Permit,), (Throttle,)

            def initial(self, request):
                super().initial(request)
                Amount(data=request.data).is_valid(raise_exception=True)

        return Pay.as_view(), Checked.as_view()

    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:", "ATOMIC_REQUESTS": True}
    return django_app(
        False,
        views,
        DATABASES={"default": database},
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
        REST_FRAMEWORK={"EXCEPTION_HANDLER": f"{__name__}.handle_in_rest"},
    )


def serve(adapter, port):
    if adapter in ("wsgi", "flask", "django", "drf"):
        from gunicorn.app.wsgiapp import run

        options = ["--threads=8", "--no-control-socket", f"--bind=127.0.0.1:{port}"]
        sys.argv = ["gunicorn", *options, f"__main__:{adapter}()"]
        return run()
    import uvicorn

    apps = {"asgi": asgi, "fastapi": fastapi, "django-view": django_view}
    apps["django-async"] = lambda: django(watchlock.aio)
    uvicorn.run(apps[adapter](), port=int(port), log_level="warning", lifespan="off")


if __name__ == "__main__":
    serve(*sys.argv[1:])
