"""What all the clients of a process share: the dispatcher, the log, and closing at exit.

All of it is found by process id, so a forked child starts afresh even if no fork hook has run.
"""

import _thread
import atexit
import contextlib
import itertools
import logging
import os
import sys
import threading
import time
import weakref
from functools import partial
from typing import Protocol

from .._native import MAX_QUEUED_EVENTS, Closer, Inbox
from .._records import Event
from . import gevent as _gevent
from .workers import Workers, log

_MAX_LOSS_THREADS = 1000
_FLUSH_SECONDS = 1.0


class Observer(Protocol):
    """Takes a client's messages on the dispatcher, and must not block."""

    def on_event(self, event: Event) -> None: ...
    def on_credentials_wanted(self) -> None: ...


class Process:
    """The dispatcher only sets loss signals and hands out work, so nothing can hold it up."""

    def __init__(self) -> None:
        self.inbox = Inbox()
        self._pid = os.getpid()
        self._keys = itertools.count()
        self._observers = weakref.WeakValueDictionary[int, Observer]()
        self._closers: list[Closer] = []
        self._closers_after_sweep = 0
        self._workers = weakref.WeakSet[Workers]()
        self._registering, self._dispatching = threading.RLock(), threading.RLock()
        self.loss_callbacks = self.workers("on_lost", limit=_MAX_LOSS_THREADS)
        self._logs = self.workers("log", capacity=MAX_QUEUED_EVENTS)
        self._start_dispatcher()
        _close_when_child_ends(self)

    def observe(self, observer: Observer) -> int:
        """Gives the key under which the inbox takes messages for `observer`."""
        key = next(self._keys)
        self._observers[key] = observer
        return key

    def workers(self, name: str, *, limit: int = 1, capacity: int = sys.maxsize) -> Workers:
        """Threads whose work is given a moment to finish at exit."""
        workers = Workers(name, limit=limit, capacity=capacity)
        with self._registering:
            self._workers.add(workers)
        return workers

    def close_at_exit(self, closer: Closer) -> None:
        with self._registering:
            if len(self._closers) > 2 * self._closers_after_sweep:
                self._closers = [each for each in self._closers if not each.is_spent]
                self._closers_after_sweep = len(self._closers)
            self._closers.append(closer)

    def close(self) -> None:
        with self._registering:
            closers, all_workers = list(self._closers), list(self._workers)
        for closer in closers:
            closer.close_now()
        self.flush(*all_workers)

    def flush(self, *all_workers: Workers) -> None:
        """Hands out what has been reported, and gives these workers a moment to finish it."""
        self._dispatch()
        deadline = time.monotonic() + _FLUSH_SECONDS
        for workers in all_workers:
            workers.wait_until_done(max(0, deadline - time.monotonic()))

    def _start_dispatcher(self) -> None:
        try:
            if _gevent.has_patched("threading"):
                _gevent.spawn(self._serve)
            else:
                # This runs in a caller's first call, and `Thread.start` breaks if a signal raises.
                _thread.start_new_thread(self._serve, ())
        except RuntimeError:
            # Python 3.12 starts no thread in an exit handler, which may still want a lock.
            if threading.main_thread().is_alive():
                raise

    def _serve(self) -> None:
        waker, is_greenlet = self.inbox.waker, _gevent.has_patched("threading")
        while True:
            if is_greenlet:
                _gevent.wait_in_background(waker.fileno())
            else:
                waker.wait(3600)
            # Unlike a thread, a greenlet lives on in a forked child.
            if os.getpid() != self._pid:
                return
            self._dispatch()

    def _dispatch(self) -> None:
        with self._dispatching:
            losses, events, credential_requests = self.inbox.take()
            for listener, error in losses:
                try:
                    listener(error)
                except Exception as failure:
                    self._log(logging.ERROR, "cannot signal that %s: %r", error, failure)
            for key in credential_requests:
                if observer := self._observers.get(key):
                    observer.on_credentials_wanted()
            for key, event in events:
                self._report(self._observers.get(key), event)

    def _report(self, observer: Observer | None, event: Event | str) -> None:
        if isinstance(event, str):
            return self._log(logging.WARNING, "%s", event)
        if event.type == "lost":
            self._log(logging.WARNING, "lock %r was lost: %s", event.name, event.reason)
        elif event.type == "renewal_failed":
            self._log(
                logging.WARNING, "renewal of %r failed, retrying: %s", event.name, event.cause
            )
        elif event.type == "unstored":
            self._log(
                logging.ERROR, "the result of key %r was not stored: %s", event.name, event.cause
            )
        elif event.type == "restored":
            message = "Redis had forgotten %s holds, %s results and %s releases, which are restored"
            self._log(logging.WARNING, message, event.holds, event.results, event.releases)
        elif event.type == "reconnected":
            self._log(logging.INFO, "reconnected to Redis")
        if observer:
            observer.on_event(event)

    def _log(self, level: int, template: str, *values: object) -> None:
        self._logs.submit(partial(log.log, level, template, *values))


_processes: dict[int, Process] = {}
_creating: dict[int, "threading.RLock"] = {}


def current_process() -> Process:
    pid = os.getpid()
    with _creating.setdefault(pid, threading.RLock()):
        if pid not in _processes:
            _processes[pid] = Process()
        return _processes[pid]


# Registered on import, so that it runs after the handlers of the code that imported this.
@atexit.register
def _close_current_process() -> None:
    if process := _processes.get(os.getpid()):
        process.close()


def _close_when_child_ends(process: Process) -> None:
    """A child of `multiprocessing` skips `atexit`, and has finalizers instead."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None or multiprocessing.parent_process() is None:
        return
    from multiprocessing.util import Finalize

    def working_threads() -> list[threading.Thread]:
        others = set(threading.enumerate()) - {threading.current_thread(), threading.main_thread()}
        return [thread for thread in others if not thread.daemon]

    def close_after_threads() -> None:
        while threads := working_threads():
            with contextlib.suppress(RuntimeError):  # It has not quite started.
                threads[0].join()
        process.close()

    def finalize() -> None:
        # Finalizers run before the child waits for its threads, which may be working under a lock.
        if working_threads():
            threading.Thread(target=close_after_threads, name="watchlock-exit").start()
        else:
            process.close()

    Finalize(None, finalize, exitpriority=-sys.maxsize)
