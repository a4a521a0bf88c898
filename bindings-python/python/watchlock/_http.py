"""ASGI's types, and a response in the form in which it is stored."""

import base64
import json
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any, TypedDict

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

_STORED_HEADERS = {
    b"content-disposition",
    b"content-encoding",
    b"content-language",
    b"content-location",
    b"content-range",
    b"content-type",
    b"etag",
    b"location",
}
_TITLES = {
    400: "Bad Request",
    409: "Conflict",
    413: "Content Too Large",
    422: "Unprocessable Content",
    500: "Internal Server Error",
    503: "Service Unavailable",
}


class Response(TypedDict):
    status: int
    headers: list[tuple[str, str]]
    body: str


def response(status: int, headers: Iterable[tuple[bytes, bytes]], body: bytes) -> Response:
    kept = [
        (name.lower().decode("latin-1"), value.decode("latin-1"))
        for name, value in headers
        if name.lower() in _STORED_HEADERS
    ]
    return {"status": status, "headers": kept, "body": base64.b64encode(body).decode()}


def problem(status: int, detail: str) -> Response:
    body = {"type": "about:blank", "title": _TITLES[status], "status": status, "detail": detail}
    headers = [(b"content-type", b"application/problem+json")]
    return response(status, headers, json.dumps(body).encode())


async def answer(send: Send, stored: Response, *, is_replay: bool = False) -> None:
    status, body = stored["status"], base64.b64decode(stored["body"])
    headers = [(name.encode("latin-1"), text.encode("latin-1")) for name, text in stored["headers"]]
    if status not in (204, 304):
        headers.append((b"content-length", b"%d" % len(body)))
    if is_replay:
        headers.append((b"idempotent-replayed", b"true"))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
