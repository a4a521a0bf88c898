"""The one run of an HTTP handler: its response is passed on as it comes, and recorded."""

import asyncio
import json

from ._http import App, Message, Receive, Response, Scope, Send, answer, problem, response

_MAX_RECORD_BYTES = 1024 * 1024
_MAX_BODY_BYTES = _MAX_RECORD_BYTES * 3 // 4  # In base64, three bytes take four.
# With these, a response could bypass `http.response.body`.
_HIDDEN_EXTENSIONS = {"http.response.pathsend", "http.response.zerocopysend"}

_FAILED = problem(500, "The request failed, and may have had its effect. It will not be run again.")
_TOO_LARGE = problem(500, "The request was run, but its response was too large to be kept.")


class Recording:
    """Hides a disconnect from the handler, as frameworks would cancel it half-way."""

    def __init__(self, app: App, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        offered = (scope.get("extensions") or {}).items()
        extensions = {name: value for name, value in offered if name not in _HIDDEN_EXTENSIONS}
        scope["extensions"] = extensions
        self._app, self._scope = app, scope
        self._request_body: bytes | None = body
        self._receive_from_client, self._send_to_client = receive, send
        self._start: Message | None = None
        self._body: bytearray | None = bytearray()
        self._record: asyncio.Future[Response] = asyncio.get_running_loop().create_future()
        self._is_stored, self._may_see_disconnect = asyncio.Event(), asyncio.Event()
        self.handler: asyncio.Task[None] | None = None
        self.has_client = True

    async def run(self, hold: object) -> Response:
        """Ends with the response, although the handler may go on to background work."""
        self._scope["watchlock.hold"] = hold
        self.handler = asyncio.create_task(self._handle())
        return await self._record

    def mark_stored(self) -> None:
        """Lets the end of the response go, so that a client that has it all gets a replay."""
        self._is_stored.set()

    async def _handle(self) -> None:
        try:
            await self._app(self._scope, self._receive, self._send)
        except Exception:
            await self._fail_if_unfinished()
            raise
        else:
            await self._fail_if_unfinished()
        finally:
            # A handler that was cancelled counts as a crash.
            self._record.cancel()

    async def _fail_if_unfinished(self) -> None:
        if self._record.done():
            return
        self._record.set_result(_FAILED)
        await self._is_stored.wait()
        if self._start is None:
            await answer(self._pass_on, _FAILED)

    async def _receive(self) -> Message:
        if self._request_body is not None:
            body, self._request_body = self._request_body, None
            return {"type": "http.request", "body": body, "more_body": False}
        await self._may_see_disconnect.wait()
        return await self._receive_from_client() if self.has_client else {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._start = message = {**message, "headers": list(message.get("headers", ()))}
        elif message["type"] == "http.response.body" and self._start and not self._record.done():
            self._keep(message.get("body", b""))
            if not message.get("more_body"):
                self._record.set_result(self._response(self._start))
                await self._is_stored.wait()
                await self._pass_on(message)
                return self._may_see_disconnect.set()
        await self._pass_on(message)

    def _keep(self, chunk: bytes) -> None:
        if self._body is not None and len(self._body) + len(chunk) <= _MAX_BODY_BYTES:
            self._body += chunk
        else:
            # Nothing is gained by going on for a client that has left, perhaps without end.
            self._body = None
            self._may_see_disconnect.set()

    def _response(self, start: Message) -> Response:
        if self._body is None:
            return _TOO_LARGE
        record = response(start["status"], start["headers"], bytes(self._body))
        return record if len(json.dumps(record)) <= _MAX_RECORD_BYTES else _TOO_LARGE

    async def _pass_on(self, message: Message) -> None:
        try:
            if self.has_client:
                return await self._send_to_client(message)
        except OSError:
            self.has_client = False
        if self._body is None:
            raise ConnectionResetError("the client has disconnected")
