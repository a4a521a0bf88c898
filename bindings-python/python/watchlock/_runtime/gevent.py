"""Cooperative waiting: a gevent hub, presented as the event loop that a `LoopCalls` needs.

gevent is imported only once it has patched the process.
"""

import contextlib
import sys
from collections.abc import Callable
from contextvars import Context
from typing import Any

from .._base.steps import Steps

_READABLE = 1


def has_patched(module: str) -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched(module))


def is_in_use() -> bool:
    return has_patched("socket") or has_patched("threading")


def spawn(function: Callable[[], object]) -> None:
    sys.modules["gevent"].spawn(function)


def current_hub() -> Any:
    return sys.modules["gevent"].get_hub()


def wait_in_background(descriptor: int) -> None:
    """Waits until it is readable, without keeping the hub alive."""
    hub = current_hub()
    with hub.loop.io(descriptor, _READABLE, ref=False) as watcher:
        hub.wait(watcher)


def finish(steps: Steps[Any]) -> Any:
    """Runs a `LoopCalls`'s wait as a task would, blocking only the current greenlet."""
    from gevent.event import Event

    woken = Event()
    with contextlib.closing(steps):
        while True:
            try:
                future = steps.send(None)
            except StopIteration as stop:
                return stop.value
            woken.clear()
            future.add_done_callback(lambda _: woken.set(), context=Context())
            # The timer tells the hub that this wait is not a deadlock: the readers do not count.
            while not woken.wait(3600):
                pass


class HubLoop:
    def __init__(self, hub: Any) -> None:
        if sys.platform == "win32":
            raise NotImplementedError("watchlock does not work under gevent on Windows")
        self._loop: Any = hub.loop
        self._watchers: dict[int, Any] = {}
        self._hub = hub  # Its id must stay its own.

    def add_reader(self, descriptor: int, callback: Callable[..., object], *args: object) -> None:
        self._watchers[descriptor] = watcher = self._loop.io(descriptor, _READABLE, ref=False)
        watcher.start(callback, *args)

    def remove_reader(self, descriptor: int) -> None:
        watcher = self._watchers.pop(descriptor)
        watcher.stop()
        watcher.close()

    def call_soon(self, callback: Callable[..., object], *args: object) -> None:
        self._loop.run_callback(callback, *args)

    def call_soon_threadsafe(self, callback: Callable[..., object], *args: object) -> None:
        self._loop.run_callback_threadsafe(callback, *args)
