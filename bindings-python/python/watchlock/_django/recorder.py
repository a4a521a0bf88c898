"""What becomes of a view's response. Django commits and renders it only after the view returns."""

import asyncio
import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

from asgiref.sync import async_to_sync
from django.core.exceptions import BadRequest, PermissionDenied, SuspiciousOperation
from django.core.handlers.exception import response_for_exception
from django.core.signals import got_request_exception, request_finished
from django.db import connections, transaction
from django.dispatch import receiver
from django.http import Http404, HttpResponseBase
from django.http.multipartparser import MultiPartParserError

from .._http.run import Run
from .._http.streams import AsyncStream, Stream
from .requests import is_asgi, plain

# Django answers these with a 4xx.
_CLIENT_ERRORS = (Http404, PermissionDenied, BadRequest, SuspiciousOperation, MultiPartParserError)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.unfinished: list[Recorder] = []


_thread = _Thread()


class Recorder:
    """Its methods run on the request's thread, which has the database connections."""

    def __init__(self, run: Run, request: Any) -> None:
        self.run, self._request = run, plain(request)
        self._rest_view: Any = (getattr(request, "parser_context", None) or {}).get("view")
        self._unrendered: Any = None
        self._streamed: Any = None
        self._commits_awaited = 0
        self._has_response = self._is_rolled_back = False

    def returned(self, response: Any, routes: bool) -> Any:
        with self.run.handling():
            if not isinstance(response, HttpResponseBase):
                self.run.fail(None)
                return response
            if routes and self._request.resolver_match is None and response.status_code == 404:
                # No view matched. Middleware further out may redirect it, as for APPEND_SLASH.
                self.run.free()
                return response
            self._await_commits(response.status_code)
            if self._rest_view is None:
                self._record_when_rendered(response)
            else:
                self._follow_rest_view()
            self._await_end_of_request()
            return response

    def raised(self, error: BaseException) -> None:
        with self.run.handling():
            if not isinstance(error, Exception):
                return self.run.cancel()
            self.run.note_raised(error)
            if self._rest_view is not None:
                self._follow_rest_view()
                return self._await_end_of_request()
            # Django makes its response out of our sight, so the same is made here for retries.
            with contextlib.suppress(Exception):
                if isinstance(error, _CLIENT_ERRORS):
                    self._record(response_for_exception(self._request, error))
            self.run.fail(error)

    def _await_commits(self, status: int) -> None:
        for connection in _in_transaction():
            if not connection.needs_rollback:
                self.run.defer()
                self._commits_awaited += 1
                connection.on_commit(self._note_commit)
            elif status < 400:
                # It reports a success, and is about to be rolled back.
                self._is_rolled_back = True

    def _note_commit(self) -> None:
        self._commits_awaited -= 1
        self.run.resume()

    def _follow_rest_view(self) -> None:
        """REST framework goes on to make a response of an error, and to choose a renderer."""
        view = self._rest_view
        finalize, raise_uncaught = view.finalize_response, view.raise_uncaught_exception

        def finalize_and_record(*args: Any, **kwargs: Any) -> Any:
            self._record_when_rendered(response := finalize(*args, **kwargs))
            return response

        def fail_and_raise(error: Exception) -> None:
            self.run.fail(error)
            raise_uncaught(error)

        view.finalize_response, view.raise_uncaught_exception = finalize_and_record, fail_and_raise

    def _record_when_rendered(self, response: Any) -> None:
        if getattr(response, "is_rendered", True):
            return self._record(response)
        self._unrendered = response
        response.add_post_render_callback(self._record)
        # A test that calls the view by itself need not render the response.
        if self._request.resolver_match is None:
            response.render()

    def _record(self, response: Any) -> None:
        run, self._has_response = self.run, True
        for name, value in run.added_headers:
            response[name] = value
        is_whole = run.start(response.status_code, response.items())
        if self._is_rolled_back:
            run.roll_back()
        elif is_whole:
            run.end()
        elif not response.streaming:
            run.add(response.content)
            run.end()
        else:
            self._record_stream(response)

    def _record_stream(self, response: Any) -> None:
        """Closing the response reads on, so that a stream whose client has left is stored."""
        request, close = self._request, response.close
        if is_asgi(request):
            self._streamed = response
        if not response.is_async:
            # Django closes the view's own iterator first, which would cut short what is stored.
            stream = Stream(self.run, response.streaming_content, close)
            response.streaming_content, response.close = iter(stream.__next__, None), stream.close
            return
        source = AsyncStream(self.run, response.streaming_content)

        def read_and_close() -> None:
            try:
                if source.is_unread and asyncio._get_running_loop():
                    # Only the application closes it on the loop, which cannot wait here.
                    self.run.cancel()
                elif source.is_unread:
                    async_to_sync(source.read)()
            finally:
                close()

        chunks = source.chunks(lambda: not hasattr(request, "_watchlock_has_left"))
        response.streaming_content, response.close = chunks, read_and_close

    def _await_end_of_request(self) -> None:
        """Nothing tells of a rollback, or of a response that will never be rendered or read."""
        if self._commits_awaited or not self._has_response or self._streamed is not None:
            _thread.unfinished = [each for each in _thread.unfinished if not each.run.is_over]
            _thread.unfinished.append(self)
            self._request._watchlock_recorder = self

    def finish(self) -> None:
        with contextlib.suppress(Exception), self.run.handling():
            if not self._has_response and self._unrendered is not None:
                # Its client has left, and Django has dropped it.
                self._unrendered.render()
            if not self._has_response:
                self.run.fail(None)
            elif self._commits_awaited:
                self.run.roll_back()
            if self._streamed is not None and not self._streamed.closed:
                # Its client left while middleware had it, and Django has dropped it.
                self._streamed.close()


@receiver(got_request_exception)  # type: ignore[untyped-decorator, unused-ignore]
def _fail_request(request: Any = None, **_: object) -> None:
    """Comes before the 500 is sent, so a retry is not told that the request is in progress."""
    if recorder := getattr(request, "_watchlock_recorder", None):
        recorder.run.fail(sys.exc_info()[1])


@receiver(request_finished)  # type: ignore[untyped-decorator, unused-ignore]
def _finish_requests(**_: object) -> None:
    while _thread.unfinished:
        _thread.unfinished.pop().finish()


@contextlib.contextmanager
def rolled_back_on_error() -> Iterator[None]:
    """For code whose error is not passed on, and so would not undo the request's transaction."""
    with contextlib.ExitStack() as savepoints:
        for connection in _in_transaction():
            savepoints.enter_context(transaction.atomic(connection.alias))
        yield


def _in_transaction() -> list[Any]:
    """The transaction around a `TestCase` never commits, and does not count."""
    return [
        connection
        for connection in connections.all(initialized_only=True)
        if connection.in_atomic_block and not connection.atomic_blocks[0]._from_testcase
    ]
