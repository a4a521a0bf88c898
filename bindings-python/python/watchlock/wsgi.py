"""The `Idempotency-Key` header for any WSGI application."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from ._blocking import Client
from ._http import bodies
from ._http.answer import Answer, Headers
from ._http.head import head_of_environ
from ._http.policy import Policy, ScopeId
from ._http.run import Run
from ._http.streams import Stream
from ._native import Rules
from ._values.options import IdempotencyOptions

if TYPE_CHECKING:
    from _typeshed.wsgi import StartResponse, WSGIApplication
    from typing_extensions import Unpack

__all__ = ["IdempotencyMiddleware", "IdempotencyOptions"]

Environ = dict[str, Any]


class IdempotencyMiddleware:
    """Runs a request once for each `Idempotency-Key`, and replays its response to retries.

    The callbacks are given the WSGI environment. `scope` gives the authenticated user's id, or
    `None`, and `recover` gives a response as a WSGI application. The handler finds its hold in
    `environ["watchlock.hold"]`.
    """

    def __init__(
        self,
        app: WSGIApplication,
        *,
        client: Client,
        scope: Callable[[Environ], ScopeId],
        **options: Unpack[IdempotencyOptions],
    ) -> None:
        self.app = app
        self._policy: Policy[Environ] = Policy(client, False, scope, options)

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        policy = self._policy
        head = head_of_environ(environ, policy.header)
        try:
            if (key := policy.admit(head, environ)) is None:
                return self.app(environ, start_response)
            length = bodies.declared_length(head, environ)
            body = b"" if length == 0 else bodies.read(policy.rules, environ["wsgi.input"], length)
            if len(body) < (length or 0):
                raise Rules.incomplete()
            # A callback may read the body too, as `scope` would to check a signature.
            environ["wsgi.input"] = io.BytesIO(body)
            identity = policy.identify(key, policy.scope(environ), environ, head, body)
            environ["wsgi.input"] = io.BytesIO(body)
            run = policy.begin(identity, environ, environ)
            environ["wsgi.input"] = io.BytesIO(body)
        except Answer as answer:
            start_response(answer.status_line, answer.headers)
            return [answer.body]
        return self._handle(run, environ, start_response)

    def _handle(self, run: Run, environ: Environ, start_response: StartResponse) -> Stream:
        def start(status: str, headers: Headers, error: Any = None, /) -> Callable[[bytes], object]:
            send = start_response(status, headers + run.added_headers, error)
            # Nothing is sent until the first part of the body, so the run need not end yet.
            run.start(int(status[:3]), headers)

            def write(chunk: bytes) -> object:
                if run.add(chunk):
                    run.end()
                return send(chunk)

            return write

        with run.handling():
            body = (self.app if run.recovered is None else run.recovered)(environ, start)
            return Stream(run, body, getattr(body, "close", lambda: None))
