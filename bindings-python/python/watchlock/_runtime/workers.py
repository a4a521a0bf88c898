"""Threads for the application's callbacks, so that none of them runs on the dispatcher."""

import logging
import math
import os
import threading
from collections import deque
from collections.abc import Callable
from contextvars import Context

from . import gevent as _gevent

log = logging.getLogger("watchlock")

_LINGER_SECONDS = 1.0


def _start_daemon(name: str, function: Callable[[], object]) -> None:
    if _gevent.has_patched("threading"):
        # A patched `Thread` that ends in a forked child fails, as `threading` has forgotten it.
        _gevent.spawn(function)
    else:
        threading.Thread(target=function, name=f"watchlock-{name}", daemon=True).start()


class Workers:
    """Up to `limit` daemon threads, which exist only while there is work.

    Jobs start in order. Those that find `capacity` others waiting are dropped.
    """

    def __init__(self, name: str, *, limit: int = 1, capacity: float = math.inf) -> None:
        self._name, self._limit, self._capacity = name, limit, capacity
        self._jobs: deque[Callable[[], object]] = deque()
        lock = threading.Lock()
        self._has_jobs, self._is_done = threading.Condition(lock), threading.Condition(lock)
        self._threads = self._unfinished = 0
        self._pid = os.getpid()

    def submit(self, job: Callable[[], object]) -> None:
        with self._has_jobs:
            if len(self._jobs) >= self._capacity:
                return
            self._jobs.append(job)
            self._unfinished += 1
            if self._threads >= min(self._unfinished, self._limit):
                self._has_jobs.notify()
                return
            self._threads += 1
        try:
            _start_daemon(self._name, self._work)
        except RuntimeError:
            # No thread can be had, as at exit. Holding others up is better than losing the job.
            self._work(linger=0)

    def wait_until_done(self, timeout: float) -> None:
        with self._is_done:
            self._is_done.wait_for(lambda: not self._unfinished, timeout)

    def _work(self, linger: float = _LINGER_SECONDS) -> None:
        while self._do_job(linger):
            pass

    def _do_job(self, linger: float) -> bool:
        with self._has_jobs:
            # A greenlet lives on in a forked child, which must not repeat the parent's jobs.
            if not self._has_jobs.wait_for(lambda: self._jobs, linger) or os.getpid() != self._pid:
                self._threads -= 1
                return False
            job = self._jobs.popleft()
        try:
            # A callback is inside no scope, whatever this thread inherited.
            Context().run(job)
        except BaseException:
            log.exception("the %s callback raised", self._name)
        with self._is_done:
            self._unfinished -= 1
            if not self._unfinished:
                self._is_done.notify_all()
        return True
