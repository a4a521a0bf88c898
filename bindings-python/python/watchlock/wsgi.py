"""The `Idempotency-Key` header for Flask and any other WSGI application."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from ._blocking import Client
from ._http.answer import Answer, Headers
from ._http.head import Head, head_of_environ
from ._http.policy import Fingerprint, Policy
from ._http.run import Run, Stream
from ._native import Rules
from ._values.options import IdempotencyOptions

if TYPE_CHECKING:
    from _typeshed.wsgi import StartResponse, WSGIApplication
    from typing_extensions import Unpack

__all__ = ["IdempotencyMiddleware", "IdempotencyOptions"]

Environ = dict[str, Any]

_READ_BYTES = 256 * 1024


class IdempotencyMiddleware:
    """Runs a request once for each `Idempotency-Key`, and replays its response to retries.

    `scope` is given the WSGI environment, and gives the authenticated user's id, or `None` for a
    401. `fingerprint` is given the environment and the body, and gives what is compared in place
    of the query and the body. The handler finds its hold in `environ["watchlock.hold"]`.
    """

    def __init__(
        self,
        app: WSGIApplication,
        *,
        client: Client,
        scope: Callable[[Environ], str | None],
        fingerprint: Fingerprint[Environ] | None = None,
        **options: Unpack[IdempotencyOptions],
    ) -> None:
        self.app = app
        self._policy = Policy(client, False, scope, fingerprint, options)

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        policy = self._policy
        head = head_of_environ(environ, policy.header)
        try:
            if (key := policy.admit(head)) is None:
                return self.app(environ, start_response)
            body = self._read_body(environ, head)
            # `scope` may read the body too, as it would to check a signature.
            stream = environ["wsgi.input"] = io.BytesIO(body)
            identity = policy.identify(key, policy.scope_of(environ), environ, head, body)
            stream.seek(0)
            run = policy.begin(*identity)
        except Answer as answer:
            start_response(answer.status_line, answer.headers)
            return [answer.body]
        return self._handle(run, environ, start_response)

    def _read_body(self, environ: Environ, head: Head) -> bytes:
        declared = head.content_length
        if declared is None and not environ.get("wsgi.input_terminated"):
            if "HTTP_TRANSFER_ENCODING" in environ:
                raise Rules.length_required()
            return b""
        if declared is not None and not declared.isdecimal():
            raise Rules.length_required()
        length, body = None if declared is None else int(declared), bytearray()
        while len(body) != length:
            wanted = _READ_BYTES if length is None else length - len(body)
            if not (chunk := environ["wsgi.input"].read(wanted)):
                if length is None:
                    break
                raise Rules.incomplete()
            body += chunk
            self._policy.rules.check_size(len(body))
        return bytes(body)

    def _handle(self, run: Run, environ: Environ, start_response: StartResponse) -> Stream:
        def start(status: str, headers: Headers, error: Any = None, /) -> Callable[[bytes], object]:
            send = start_response(status, headers, error)
            # Nothing is sent until the first part of the body, so the run need not end yet.
            run.start(int(status[:3]), headers)

            def write(chunk: bytes) -> object:
                if run.add(chunk):
                    run.end()
                return send(chunk)

            return write

        with run.handling():
            environ["watchlock.hold"] = run.hold
            body = self.app(environ, start)
            return Stream(run, body, getattr(body, "close", lambda: None))
