"""Has the ASGI middleware of version 0.1.0 store a 201: `store_response.py URL KEY QUERY BODY`."""

import asyncio
import sys

import watchlock.aio
from watchlock.asgi import IdempotencyMiddleware

url, key, query, body = sys.argv[1:]


async def pay(scope, receive, send):
    headers = [(b"content-type", b"text/plain")]
    await send({"type": "http.response.start", "status": 201, "headers": headers})
    await send({"type": "http.response.body", "body": b"paid\xff"})


async def receive():
    return {"type": "http.request", "body": body.encode()}


async def send(message):
    pass


async def main():
    request = {"type": "http", "method": "POST", "path": "/pay", "query_string": query.encode()}
    request["headers"] = [(b"idempotency-key", key.encode())]
    async with watchlock.aio.Client(url) as client:
        middleware = IdempotencyMiddleware(pay, client=client, scope=lambda _: "ann")
        await middleware(request, receive, send)


asyncio.run(main())
