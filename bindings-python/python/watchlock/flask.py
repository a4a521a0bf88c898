"""The `Idempotency-Key` header for Flask, as a decorator of views."""

from __future__ import annotations

import functools
import io
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import flask
from flask import Request, Response, current_app
from flask.globals import request_ctx

from ._blocking import Client
from ._http import bodies
from ._http.answer import Answer
from ._http.head import Head, head_of_environ
from ._http.policy import Policy, ScopeId
from ._http.run import Run
from ._http.streams import Stream
from ._native import Rules
from ._values.options import IdempotencyOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["IdempotencyOptions", "idempotent"]

ViewT = TypeVar("ViewT", bound=Callable[..., Any])

_RECORDER = "watchlock.recorder"


def idempotent(
    client: Client, *, scope: Callable[[Request], ScopeId], **options: Unpack[IdempotencyOptions]
) -> Callable[[ViewT], ViewT]:
    """A decorator that runs a view once for each `Idempotency-Key`, and replays its response.

    Put it below the decorators that check the caller. A replay passes those, and all of Flask's
    hooks. The response is stored after the teardown hooks, which may commit.

    The callbacks are given the request. `scope` gives the authenticated user's id, or `None`, and
    `recover` gives what the view would return. The view finds its hold in
    `request.environ["watchlock.hold"]`.
    """
    policy: Policy[Request] = Policy(client, False, scope, options, _made_sync)

    def decorate(view: ViewT) -> ViewT:
        @functools.wraps(view)
        def idempotent_view(*args: Any, **kwargs: Any) -> Any:
            try:
                run = _begin(policy, request_ctx.request)
            except Answer as answer:
                return _response_of(answer)
            if run is None:
                return _made_sync(view)(*args, **kwargs)
            recorder = _Recorder(run)
            try:
                return _made_sync(view)(*args, **kwargs) if run.recovered is None else run.recovered
            except Exception as error:
                run.note_raised(error)
                raise
            finally:
                flask.after_this_request(recorder.record)

        return cast(ViewT, idempotent_view)

    return decorate


def _made_sync(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: current_app.ensure_sync(function)(*args, **kwargs)


def _begin(policy: Policy[Request], request: Request) -> Run | None:
    head = head_of_environ(request.environ, policy.header)
    if (key := policy.admit(head, request.environ)) is None:
        return None
    head, body = _body_of(policy.rules, request, head)
    identity = policy.identify(key, policy.scope(request), request, head, body)
    return policy.begin(identity, request, request.environ)


def _body_of(rules: Rules, request: Request, head: Head) -> tuple[Head, bytes | None]:
    length = bodies.declared_length(head, request.environ)
    has_body = length or "HTTP_TRANSFER_ENCODING" in request.environ
    may_have_been_read = has_body and "stream" in vars(request)
    body = bodies.read(rules, request.stream, length)
    request.stream = io.BytesIO(body)
    if may_have_been_read and not body and not (body := request.get_data()):
        uploads = request.files.items(multi=True)
        files = [(name, it.filename or "", it.content_type, it.stream) for name, it in uploads]
        return bodies.of_form(rules, head, request.form.items(multi=True), files)
    if len(body) < (length or 0):
        raise Rules.incomplete()
    return head, body


class _Recorder:
    """Records the response before the hooks change it, since a replay passes through them too.

    It is stored once the request's context has been torn down. Flask has no hook for that, as a
    teardown that fails skips the later ones, so this takes the place of the context's `pop`.
    """

    def __init__(self, run: Run) -> None:
        self._run, self._status = run, 0
        self._context: Any = cast(Any, request_ctx)._get_current_object()
        self._context.pop = self._pop
        request_ctx.request.environ[_RECORDER] = self
        run.defer()

    def record(self, response: Response) -> Response:
        run, self._status = self._run, response.status_code
        response.headers.update(run.added_headers)
        is_whole = run.start(response.status_code, response.headers.to_wsgi_list())
        if not is_whole and not response.is_sequence:
            close = getattr(response.response, "close", lambda: None)
            response.response = Stream(run, response.iter_encoded(), close)
            return response
        if not is_whole:
            run.add(response.get_data())
        run.end()
        return response

    def record_if_replaced(self, response: Response) -> None:
        """A hook whose commit has failed answers in the view's place."""
        if response.status_code != self._status:
            if self._status < 400 <= response.status_code:
                self._run.note_unknown("replaced by a hook")
            self.record(response)

    def _pop(self, *error: Any) -> None:
        del self._context.pop
        self._context.request.environ.pop(_RECORDER, None)
        with self._run.handling():
            self._context.pop(*error)
        cause = error[0] if error else None
        if cause is not None and not isinstance(cause, Exception):
            self._run.cancel()
        elif cause is not None or not self._status:
            self._run.fail(cause)
        else:
            self._run.resume()


@flask.request_finished.connect
def _check_final_response(_: object, /, response: Response, **__: object) -> None:
    if recorder := request_ctx.request.environ.get(_RECORDER):
        recorder.record_if_replaced(response)


def _response_of(answer: Answer) -> Response:
    response = current_app.response_class(answer.body, answer.status)
    response.headers.clear()
    response.headers.extend(answer.headers)
    return response
