"""One request through an ASGI application, whose response is passed on as it comes."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from .._native import Rules
from .._runtime.tasks import spawn
from .answer import Answer
from .head import Head, head_of_scope
from .policy import Policy
from .run import Run

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

# With these, a response could bypass `http.response.body`.
_HIDDEN_EXTENSIONS = {"http.response.pathsend", "http.response.zerocopysend"}


async def serve(policy: Policy[Any], app: App, scope: Scope, receive: Receive, send: Send) -> None:
    """If the request is covered, `app` finds an `Exchange` in its scope, and has to begin it."""
    if scope["type"] != "http":
        return await app(scope, receive, send)
    head = head_of_scope(scope, policy.header)
    try:
        key = policy.admit(head)
        body = b"" if key is None else await _read_body(policy.rules, receive)
    except Answer as answer:
        return await _answer(send, answer)
    if key is None:
        return await app(scope, receive, send)

    exchange = scope[Exchange.name_for(policy)] = Exchange(policy, key, head, body, receive, send)
    offered = (scope.get("extensions") or {}).items()
    scope["extensions"] = {name: it for name, it in offered if name not in _HIDDEN_EXTENSIONS}
    try:
        # In a task of its own, because some servers cancel this one when the client disconnects.
        await asyncio.shield(spawn(exchange.handle(app, scope)))
    finally:
        exchange.has_client = False


class Exchange:
    """Hides a disconnect from the handler, as frameworks would cancel it half-way."""

    def __init__(
        self, policy: Policy[Any], key: str, head: Head, body: bytes, receive: Receive, send: Send
    ) -> None:
        self._policy, self._key, self._head, self._body = policy, key, head, body
        self._receive_from_client, self._send_to_client = receive, send
        self._run: Run | None = None
        self._answer: Answer | None = None
        self._has_given_body = self._has_started = False
        self._may_see_disconnect = asyncio.Event()
        self.has_client = True

    @staticmethod
    def name_for(policy: Policy[Any]) -> str:
        return f"watchlock.exchange.{id(policy)}"

    async def begin(self, owner: object, request: object, scope: Scope) -> None:
        """Takes the key for the handler, or else raises."""
        try:
            identity = self._policy.identify(self._key, owner, request, self._head, self._body)
            self._run = await self._policy.abegin(*identity)
        except Answer as answer:
            self._answer = answer
            raise
        scope["watchlock.hold"] = self._run.hold

    async def handle(self, app: App, scope: Scope) -> None:
        try:
            await app(scope, self._receive, self._send)
        except Answer:
            pass
        except Exception:
            await self._fail_if_unfinished()
            raise
        else:
            await self._fail_if_unfinished()
        finally:
            # A handler that was cancelled counts as a crash.
            if self._run is not None:
                self._run.cancel()
        if answer := self._answer:
            # Its traceback refers to this exchange, and so would keep the body until a collection.
            await _answer(self._pass_on, answer.with_traceback(None))

    async def _fail_if_unfinished(self) -> None:
        if self._run is not None and not self._run.is_over:
            await self._run.aend(has_failed=True)
            if not self._has_started:
                await _answer(self._pass_on, Rules.failure())

    async def _receive(self) -> Message:
        if not self._has_given_body:
            self._has_given_body = True
            return {"type": "http.request", "body": self._body, "more_body": False}
        await self._may_see_disconnect.wait()
        return await self._receive_from_client() if self.has_client else {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        if self._answer is not None:
            # A dependency has caught the answer, and made an error response of it.
            return
        run, is_last = self._run, False
        if run is not None and message["type"] == "http.response.start":
            self._has_started = True
            message = {**message, "headers": (headers := list(message.get("headers", ())))}
            texts = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]
            is_last = run.start(message["status"], texts)
        elif run is not None and message["type"] == "http.response.body":
            is_last = run.add(message.get("body", b"")) or not message.get("more_body")
        if run is not None and is_last:
            await run.aend()
        await self._pass_on(message)
        if run is None or run.is_over:
            self._may_see_disconnect.set()

    async def _pass_on(self, message: Message) -> None:
        try:
            if self.has_client:
                return await self._send_to_client(message)
        except OSError:
            self.has_client = False
        # Nothing is gained by going on for a client that has left, perhaps without end.
        if message.get("more_body") and (self._run is None or self._run.is_over):
            raise ConnectionResetError("the client has disconnected")


async def _read_body(rules: Rules, receive: Receive) -> bytes:
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        chunk, is_last = message.get("body", b""), not message.get("more_body")
        rules.check_size(len(body) + len(chunk))
        if is_last:
            return b"".join((body, chunk))
        body += chunk
    raise Rules.incomplete()


async def _answer(send: Send, answer: Answer) -> None:
    headers = [(name.encode("latin-1"), text.encode("latin-1")) for name, text in answer.headers]
    await send({"type": "http.response.start", "status": answer.status, "headers": headers})
    await send({"type": "http.response.body", "body": answer.body})
