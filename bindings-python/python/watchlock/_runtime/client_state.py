"""A client in one process: its engine, its ports and its callbacks."""

import os
import sys
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from .._native import MAX_QUEUED_EVENTS, Command, NativeClient, Settings
from .._records import Event
from .._values.options import ClientOptions
from . import gevent as _gevent
from .loop import LoopCalls, call_on
from .process import current_process
from .telemetry import Telemetry

_Ports = weakref.WeakValueDictionary[int, LoopCalls]


class ClientState:
    def __init__(
        self, settings: Settings, options: ClientOptions, telemetry: Telemetry | None
    ) -> None:
        self.telemetry = telemetry
        self.process = process = current_process()
        self._hook, self._credentials = options.get("on_event"), options.get("credentials")
        self._hook_worker = process.workers("on_event", capacity=MAX_QUEUED_EVENTS)
        self._credentials_worker = process.workers("credentials", capacity=1)
        self._main_thread = threading.main_thread().ident
        self.has_hook = self._hook is not None
        self.native = NativeClient(settings, process.inbox, process.observe(self), self.has_hook)
        process.close_at_exit(self.native.closer())
        # By the id of their loop, which owns them: closing a loop frees its port.
        self._ports: _Ports = weakref.WeakValueDictionary()
        weakref.finalize(self, _close_ports, self._ports, os.getpid()).atexit = False

    def run(self, command: Command) -> Any:
        """Makes a call, blocking only the current thread or greenlet."""
        if "gevent.monkey" not in sys.modules or not _gevent.is_in_use():
            return self.native.run(command, threading.get_ident() == self._main_thread)
        hub = _gevent.current_hub()
        port = self._ports.get(id(hub)) or self._add_port(id(hub), _gevent.HubLoop(hub))
        return _gevent.finish(port.run(command))

    def port(self, loop: object) -> LoopCalls:
        return self._ports.get(id(loop)) or self._add_port(id(loop), loop)

    def _add_port(self, key: int, loop: object) -> LoopCalls:
        self._ports[key] = port = LoopCalls(self.native, loop)
        return port

    def flush_hook(self) -> None:
        self.process.flush(self._hook_worker)

    def on_event(self, event: Event) -> None:
        if self.telemetry is not None:
            self.telemetry.on_event(event)
        if self._hook is not None:
            self._hook_worker.submit(partial(self._hook, event))

    def on_credentials_wanted(self) -> None:
        if self._credentials is not None:
            self._credentials_worker.submit(partial(self._fetch_credentials, self._credentials))

    def _fetch_credentials(self, fetch: Callable[[], object]) -> None:
        try:
            match fetch():
                case str(password):
                    self.native.provide_credentials(None, password)
                case (str(username), str(password)):
                    self.native.provide_credentials(username, password)
                case other:
                    wanted = "a password or (username, password)"
                    self.native.fail_credentials(f"it returned {type(other)}, not {wanted}")
        except Exception as error:
            # Its message could quote the secret, as that of `int` or of a `KeyError` does.
            self.native.fail_credentials(f"it raised {type(error).__name__}")


def _close_ports(ports: _Ports, pid: int) -> None:
    """Lets a client that nobody uses close itself, although its loops go on."""
    if os.getpid() == pid:
        for port in list(ports.values()):
            call_on(port.loop, port.close)
