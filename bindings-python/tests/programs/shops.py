"""The same shop in FastAPI, Starlette and Django. Each run of a handler is counted in Redis.

A handler waits for the test to open its gate, if the request names one.
"""

import asyncio
import os
import uuid

import redis.asyncio

import watchlock.aio
from watchlock.asgi import IdempotencyMiddleware

ledger = redis.asyncio.Redis.from_url(os.environ["WATCHLOCK_URL"])
url = os.environ.get("LOCK_URL", os.environ["WATCHLOCK_URL"])


async def user_of(scope):
    return dict(scope["headers"])[b"authorization"].decode()


OPTIONS = {
    "client": watchlock.aio.Client(url, watchdog_timeout=1.5, unavailable_after=3),
    "scope": user_of,
    "on_crash": os.environ.get("ON_CRASH", "fail"),
    "required": "REQUIRED" in os.environ,
    "body_limit": 1000,
}
HEADERS = {"ETag": '"1"', "Location": "/receipts/1", "Set-Cookie": "session=1", "X-Trace": "1"}


async def pass_gate(query):
    while "gate" in query and not await ledger.exists(query["gate"]):
        await asyncio.sleep(0.02)


async def charge(order, query, body):
    await ledger.incr(f"runs:{order}")
    await pass_gate(query)
    if "raise" in query:
        raise RuntimeError("the card reader broke")
    receipt = {"receipt": uuid.uuid4().hex, "body": body.decode()}
    return {**receipt, "padding": "x" * int(query.get("padding", 0))}, int(query.get("status", 201))


async def stream(order, query):
    await ledger.incr(f"runs:{order}")
    yield b"first\n"
    await pass_gate(query)
    if "raise" in query:
        raise RuntimeError("the printer broke")
    yield b"\xff" + uuid.uuid4().bytes


def starlette_routes():
    from starlette.background import BackgroundTask
    from starlette.requests import Request
    from starlette.responses import JSONResponse, StreamingResponse

    async def pay(request: Request):
        order, query = request.path_params["order"], request.query_params
        receipt, status = await charge(order, query, await request.body())
        afterwards = BackgroundTask(asyncio.sleep, float(query.get("afterwards", 0)))
        return JSONResponse(receipt, status, HEADERS, background=afterwards)

    async def export(request: Request):
        return StreamingResponse(stream(request.path_params["order"], request.query_params))

    return {"/pay/{order}": pay, "/export/{order}": export}


def fastapi():
    from fastapi import FastAPI

    app = FastAPI()
    app.add_middleware(IdempotencyMiddleware, **OPTIONS)
    for path, handler in starlette_routes().items():
        app.add_api_route(path, handler, methods=["POST", "PATCH", "PUT"])
    return app


def starlette():
    from starlette.applications import Starlette
    from starlette.middleware import Middleware
    from starlette.routing import Route

    methods = ["POST", "PATCH", "PUT"]
    routes = [Route(path, handler, methods=methods) for path, handler in starlette_routes().items()]
    return Starlette(routes=routes, middleware=[Middleware(IdempotencyMiddleware, **OPTIONS)])


def django():
    from django.conf import settings
    from django.core.asgi import get_asgi_application
    from django.http import JsonResponse, StreamingHttpResponse
    from django.urls import path

    async def pay(request, order):
        receipt, status = await charge(order, request.GET, request.body)
        return JsonResponse(receipt, status=status, headers=HEADERS)

    async def export(request, order):
        return StreamingHttpResponse(stream(order, request.GET))

    urls = (path("pay/<order>", pay), path("export/<order>", export))
    settings.configure(ROOT_URLCONF=urls, ALLOWED_HOSTS=["127.0.0.1"])
    return IdempotencyMiddleware(get_asgi_application(), **OPTIONS)
