"""The `Idempotency-Key` header for FastAPI, Starlette, Django and other ASGI applications."""

import asyncio
import hashlib
import inspect
import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Literal
from urllib.parse import quote

from . import aio
from ._errors import (
    Busy,
    Closed,
    InvalidArgument,
    Mismatch,
    OutcomeUnknown,
    Unavailable,
    WatchlockError,
)
from ._http import App, Receive, Scope, Send, answer, problem
from ._options import Duration, OnceOptions, check_function
from ._recording import Recording
from ._workers import log

__all__ = ["IdempotencyMiddleware"]

_MAX_KEY_LENGTH = 255
_STRING = re.compile(rb'"((?:[ !#-\[\]-~]|\\["\\])+)"')
_TOKEN = re.compile(rb"[\w!#$%&'*+.^`|~:/=-]+")

_UNAVAILABLE = problem(503, "The request was not run, as its key could not be checked.")
_PROBLEMS = {
    Busy: problem(409, "A request with this Idempotency-Key is still in progress."),
    Mismatch: problem(422, "This Idempotency-Key was used for a different request."),
    OutcomeUnknown: problem(500, "The first request with this key was cut short; outcome unknown."),
    Unavailable: _UNAVAILABLE,
    Closed: _UNAVAILABLE,
}


class _Refusal(Exception):
    def __init__(self, status: int, detail: str) -> None:
        self.response = problem(status, detail)


class IdempotencyMiddleware:
    """Runs a request once for each `Idempotency-Key`, and replays its response to retries.

    `scope` is given the ASGI scope, and says whose request it is, so that one user never gets
    another's response; it may be async. Requests with other `methods` pass through, as do those
    with no key unless it is `required`. A body over `body_limit` bytes gets 413. `keep` (24 h) and
    `on_crash` are those of `once`. A handler is not cancelled when its client disconnects.
    """

    def __init__(
        self,
        app: App,
        *,
        client: aio.Client,
        scope: Callable[[Scope], str | Awaitable[str]],
        methods: Iterable[str] = ("POST", "PATCH"),
        required: bool = False,
        keep: Duration | None = None,
        on_crash: Literal["fail", "retry"] = "fail",
        body_limit: int = 1024 * 1024,
    ) -> None:
        if not isinstance(client, aio.Client):
            raise InvalidArgument(f"client ({type(client)}) must be a watchlock.aio.Client")
        check_function("scope", scope, may_be_async=True)
        if not isinstance(required, bool):
            raise InvalidArgument(f"required ({required!r}) must be True or False")
        if type(body_limit) is not int or body_limit < 0:
            raise InvalidArgument(f"body_limit ({body_limit!r}) must be a number of bytes")
        self._options: OnceOptions = {"wait": 0, "keep": keep, "on_crash": on_crash}
        client._settings.once("options", self._options)
        self.app, self._client, self._scope = app, client, scope
        self._methods, self._required, self._body_limit = _checked(methods), required, body_limit
        self._running: set[asyncio.Task[None]] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] not in self._methods:
            return await self.app(scope, receive, send)
        headers = [value for name, value in scope["headers"] if name.lower() == b"idempotency-key"]
        if not headers and not self._required:
            return await self.app(scope, receive, send)
        try:
            key = _parse_key(headers)
            body = await self._read_body(receive)
        except _Refusal as refusal:
            return await answer(send, refusal.response)
        if body is None:
            return
        key, fingerprint = f"http:{await self._owner(scope)}:{key}", _fingerprint(scope, body)

        # In a task of its own, because some servers cancel this one when the client disconnects.
        recording = Recording(self.app, scope, body, receive, send)
        task = asyncio.create_task(self._serve(key, fingerprint, recording, send))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        try:
            await asyncio.shield(task)
        finally:
            recording.has_client = False

    async def _serve(self, key: str, fingerprint: bytes, recording: Recording, send: Send) -> None:
        options: OnceOptions = {**self._options, "fingerprint": fingerprint}
        try:
            stored, is_replay = await self._client.once(key, recording.run, **options), True
        except WatchlockError as error:
            if recording.handler is None and type(error) not in _PROBLEMS:
                raise
            if recording.handler is not None or isinstance(error, Unavailable):
                log.warning("idempotency key %r: %s", key, error)
            stored, is_replay = _PROBLEMS.get(type(error)), False
        finally:
            recording.mark_stored()
        if recording.handler is not None:
            await recording.handler
        elif recording.has_client:
            await answer(send, stored, is_replay=is_replay)

    async def _read_body(self, receive: Receive) -> bytes | None:
        """`None` if the client left before it had sent it all."""
        body = bytearray()
        while (message := await receive())["type"] == "http.request":
            body += message.get("body", b"")
            if len(body) > self._body_limit:
                raise _Refusal(413, f"The body must be at most {self._body_limit} bytes.")
            if not message.get("more_body"):
                return bytes(body)
        return None

    async def _owner(self, scope: Scope) -> str:
        owner = self._scope(scope)
        if inspect.isawaitable(owner):
            owner = await owner
        if not isinstance(owner, str) or not owner:
            raise InvalidArgument(f"scope must return a str that is not empty ({type(owner)})")
        # Hashed, as it may be a credential, and must not run into the key.
        return hashlib.sha256(owner.encode(errors="surrogatepass")).hexdigest()


def _checked(methods: Iterable[str]) -> set[str]:
    names = list(methods) if isinstance(methods, Iterable) and not isinstance(methods, str) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise InvalidArgument(f"methods ({methods!r}) must be a collection of method names")
    return {name.upper() for name in names}


def _parse_key(headers: list[bytes]) -> str:
    if not headers:
        raise _Refusal(400, "This request needs an Idempotency-Key header.")
    value = b", ".join(headers).strip(b" \t")
    if quoted := _STRING.fullmatch(value):
        value = re.sub(rb"\\(.)", rb"\1", quoted[1])
    elif not _TOKEN.fullmatch(value):
        raise _Refusal(400, "Idempotency-Key must be one quoted string or token, and not empty.")
    if len(value) > _MAX_KEY_LENGTH:
        raise _Refusal(400, f"Idempotency-Key must be at most {_MAX_KEY_LENGTH} characters.")
    return value.decode()


def _fingerprint(scope: Scope, body: bytes) -> bytes:
    target = scope.get("raw_path") or quote(scope["path"]).encode()
    if query := scope.get("query_string"):
        target += b"?" + query
    # A digest, as in the Express middleware, whose records this one shares.
    return hashlib.sha256(b"%b %b\n%b" % (scope["method"].encode(), target, body)).digest()
