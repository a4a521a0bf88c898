"""One request through an ASGI application, whose response is passed on as it comes."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from .._native import Rules
from .._runtime.tasks import spawn
from .answer import Answer, Headers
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


async def serve(
    policy: Policy[Any],
    app: App,
    keyed: Callable[["Exchange"], App],
    scope: Scope,
    receive: Receive,
    send: Send,
) -> None:
    """A request with a key goes to the application that `keyed` gives, which has to `begin` it."""
    if scope["type"] != "http":
        return await app(scope, receive, send)
    head = head_of_scope(scope, policy.header)
    try:
        key = policy.admit(head, scope)
        body = b"" if key is None else await _read_body(policy.rules, receive)
    except Answer as answer:
        return await _answer(send, answer)
    if key is None:
        return await app(scope, receive, send)

    exchange = Exchange(policy, key, head, body, receive, send)
    offered = (scope.get("extensions") or {}).items()
    scope["extensions"] = {name: it for name, it in offered if name not in _HIDDEN_EXTENSIONS}
    try:
        # In a task of its own, because some servers cancel this one when the client disconnects.
        await asyncio.shield(spawn(exchange.handle(keyed, scope)))
    finally:
        exchange.has_client = False


class Exchange:
    """Hides a disconnect from the handler, as frameworks would cancel it half-way."""

    def __init__(
        self, policy: Policy[Any], key: str, head: Head, body: bytes, receive: Receive, send: Send
    ) -> None:
        self._policy, self._key, self._head, self.body = policy, key, head, body
        self._receive_from_client, self._send_to_client = receive, send
        self._run: Run | None = None
        self._answer: Answer | None = None
        self._beginning = asyncio.Lock()
        self._has_given_body = self._has_started = False
        self._is_deferred = self._is_stream = False
        self._held_back: list[Message] = []
        self._may_see_disconnect = asyncio.Event()
        self.has_client = True

    async def begin(self, owner: object, request: object, scope: Scope) -> Run:
        """Takes the key for the handler, or else raises. A second call has the same outcome."""
        async with self._beginning:
            if self._answer is not None:
                raise self._answer
            if self._run is None:
                policy = self._policy
                try:
                    identity = policy.identify(self._key, owner, request, self._head, self.body)
                    self._run = await policy.abegin(identity, request, scope)
                except Answer as answer:
                    self._answer = answer
                    raise
            return self._run

    def note_raised(self, error: Exception) -> None:
        if self._run is not None:
            self._run.note_raised(error)

    def defer(self, run: Run, *, is_stream: bool) -> None:
        """The application commits after it has sent its response, so that is stored on return.

        The client gets the response only then or, of a stream, its end.
        """
        run.defer()
        self._is_deferred, self._is_stream = True, is_stream

    async def handle(self, keyed: Callable[["Exchange"], App], scope: Scope) -> None:
        try:
            await keyed(self)(scope, self._receive, self._send)
        except Exception as error:
            # On its way out, an answer may have become part of another error.
            if self._answer is None:
                await self._fail_if_unfinished(error)
                raise
        else:
            if self._run is not None and self._is_deferred:
                await self._run.aresume()
                await self._pass_on_held_back()
            await self._fail_if_unfinished(None)
        finally:
            # A handler that was cancelled counts as a crash.
            if self._run is not None:
                self._run.cancel()
        if answer := self._answer:
            # Its traceback refers to this exchange, and so would keep the body until a collection.
            await _answer(self._pass_on, answer.with_traceback(None))

    async def _fail_if_unfinished(self, error: Exception | None) -> None:
        if self._run is not None and not self._run.is_over:
            await self._run.afail(error)
            if not self._has_started:
                await _answer(self._pass_on, Rules.failure())

    async def _receive(self) -> Message:
        if not self._has_given_body:
            self._has_given_body = True
            return {"type": "http.request", "body": self.body, "more_body": False}
        await self._may_see_disconnect.wait()
        return await self._receive_from_client() if self.has_client else {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        if self._answer is not None:
            # A dependency has caught the answer, and made an error response of it.
            return
        run, is_last = self._run, False
        if run is not None and message["type"] == "http.response.start":
            headers = [*message.get("headers", ()), *_encoded(run.added_headers)]
            message = {**message, "headers": headers}
            texts = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]
            is_last = run.start(message["status"], texts)
        elif run is not None and message["type"] == "http.response.body":
            is_last = run.add(message.get("body", b"")) or not message.get("more_body")
        if run is not None and is_last:
            await run.aend()
        if self._is_deferred and not self._is_stream:
            self._held_back.append(message)
        elif run is not None and run.is_recorded and self._is_deferred:
            # A body that is too large to store goes on, one part behind.
            if message.get("body"):
                await self._pass_on_held_back()
            self._held_back.append(message)
        else:
            await self._pass_on(message)
        if run is None or run.is_over:
            self._may_see_disconnect.set()

    async def _pass_on_held_back(self) -> None:
        while self._held_back:
            await self._pass_on(self._held_back.pop(0))

    async def _pass_on(self, message: Message) -> None:
        self._has_started = True
        try:
            if self.has_client:
                return await self._send_to_client(message)
        except OSError:
            self.has_client = False
        # Nothing is gained by going on for a client that has left, perhaps without end.
        if message.get("more_body") and (self._run is None or self._run.is_recorded):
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


def _encoded(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), text.encode("latin-1")) for name, text in headers]


async def _answer(send: Send, answer: Answer) -> None:
    headers = _encoded(answer.headers)
    await send({"type": "http.response.start", "status": answer.status, "headers": headers})
    await send({"type": "http.response.body", "body": answer.body})
