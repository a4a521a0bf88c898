"""Requests to an ASGI application in this process, made as a server would."""

import asyncio
import json
from dataclasses import dataclass, field

FORM = "application/x-www-form-urlencoded"


@dataclass
class Call:
    """`error` is what the application raised to its server."""

    sent: list = field(default_factory=list)
    received: asyncio.Queue = field(default_factory=asyncio.Queue)
    is_answered: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task | None = None
    error: Exception | None = None

    def __await__(self):
        yield from asyncio.wait_for(self.task, 30).__await__()
        return self

    def disconnect(self):
        self.received.put_nowait({"type": "http.disconnect"})

    @property
    def status(self):
        return self.sent[0]["status"]

    @property
    def headers(self):
        return {name.decode().lower(): text.decode() for name, text in self.sent[0]["headers"]}

    @property
    def body(self):
        return b"".join(message.get("body", b"") for message in self.sent[1:])

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def is_replay(self):
        return "idempotent-replayed" in self.headers

    @property
    def is_whole(self):
        return len(self.sent) > 1 and not self.sent[-1].get("more_body")


def post(app, path="/", body=b"", *, key="k", kind=FORM, **headers):
    """Begins a request, which can be awaited. A body that is not bytes is sent as JSON."""
    if not isinstance(body, bytes):
        body, kind = json.dumps(body).encode(), "application/json"
    headers |= {"host": "testserver", "idempotency-key": key, "content-type": kind}
    headers["content-length"] = str(len(body))
    scope = {
        **{"type": "http", "method": "POST", "scheme": "http", "path": path, "query_string": b""},
        "headers": [(name.encode(), text.encode()) for name, text in headers.items() if text],
    }
    call = Call()
    call.received.put_nowait({"type": "http.request", "body": body})

    async def send(message):
        call.sent.append(message)
        if call.is_whole:
            call.is_answered.set()

    async def serve():
        try:
            await app(scope, call.received.get, send)
        except Exception as error:
            call.error = error

    call.task = asyncio.create_task(serve())
    return call


def posted(*arguments, **options):
    async def main():
        return await post(*arguments, **options)

    return asyncio.run(main())


async def until(condition):
    async def poll():
        while not condition():
            await asyncio.sleep(0.005)

    await asyncio.wait_for(poll(), 30)
