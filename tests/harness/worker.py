"""Runs one binding in a process of its own. tests/workers/README.md has the protocol."""

import atexit
import contextlib
import itertools
import json
import os
import shlex
import subprocess
import sys
import tempfile
import threading
import time
import types

from .process import Faultable
from .remote import Client
from .server import ROOT
from .waiting import PATIENCE

_WORKERS = ROOT / "tests/workers"
_TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
# A worker for another platform comes with its emulator.
_RUST = shlex.split(os.environ.get("WATCHLOCK_RUST_WORKER", ""))
_COMMANDS = {
    "rust": _RUST or [_TARGET / "debug/watchlock-worker"],
    "node": ["node", _WORKERS / "worker.mjs", "native"],
    "wasm": ["node", _WORKERS / "worker.mjs", "wasm"],
    "python": [sys.executable, _WORKERS / "worker.py", "blocking"],
    "asyncio": [sys.executable, _WORKERS / "worker.py", "asyncio"],
}
BINDINGS = tuple(_COMMANDS)


class RemoteError(Exception):
    """An error raised in a worker. Besides watchlock's codes there are CANCELLED, BODY (the
    scope's own exception), EXITED (the process is gone) and UNEXPECTED."""

    def __init__(self, code, message, reason=None, busy=None):
        super().__init__(f"{code}: {message}")
        self.code, self.message, self.reason, self.busy = code, message, reason, busy


@contextlib.contextmanager
def raises(code, *mentions, reason=None):
    """Expects a `RemoteError` with this code, whose message has each of `mentions`.

    Yields an object that has the error's `message` afterwards, and the fields of a `busy` one.
    """
    caught = types.SimpleNamespace(message=None, busy=None)
    try:
        yield caught
    except RemoteError as error:
        if error.code != code:
            raise
        caught.message, caught.busy = error.message, error.busy
        for mention in mentions:
            assert mention.lower() in error.message.lower(), f"no {mention!r} in {error}"
        assert reason in (None, error.reason), f"lost by {error.reason!r}, not by {reason!r}"
    else:
        raise AssertionError(f"expected {code}, but the call succeeded")


class Call:
    """A request to a worker, which runs alongside all others."""

    def __init__(self, worker, call_id, op, convert):
        self.worker, self.id, self.op = worker, call_id, op
        #: What the worker has reported besides the outcome, in order.
        self.notes = []
        self.started_at = time.monotonic()
        self.finished_at = None
        self._convert = convert
        self._outcome = None
        self._changed = threading.Condition()

    @property
    def done(self):
        return self._outcome is not None

    @property
    def took(self):
        return self.finished_at - self.started_at

    def result(self, timeout=PATIENCE):
        """Waits for the call's value, or raises its `RemoteError`."""
        self.wait_until(lambda: self.done, "its outcome", timeout)
        if "error" in self._outcome:
            raise RemoteError(**self._outcome["error"])
        value = self._outcome.get("ok")
        return self._convert(self, value) if self._convert and value is not None else value

    def cancel(self):
        """Cancels in the binding's own idiom. The call may still have won the race."""
        self.worker.send("cancel", call=self.id)

    def noted(self, kind):
        return [note for note in list(self.notes) if note["note"] == kind]

    def wait_until(self, condition, what, timeout=PATIENCE):
        with self._changed:
            met = self._changed.wait_for(condition, timeout)
        assert met, f"{self.worker.binding} {self.op}: waited {timeout} s for {what}"

    def receive(self, line):
        with self._changed:
            if "note" in line:
                self.notes.append(line)
            elif not self.done:
                self.finished_at = time.monotonic()
                self._outcome = line
            self._changed.notify_all()


class Worker(Faultable):
    """A process that runs one of `BINDINGS`, or another `command`, and does as it is told."""

    def __init__(self, binding, command=None):
        self.binding = binding
        self._ids = itertools.count(1)
        self._calls = {}
        self._sending = threading.Lock()
        self._stderr = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        command = command or _COMMANDS[binding]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._stderr
        )
        self.pid = self.process.pid
        atexit.register(self.close)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self.start("hello").result(timeout=60)

    def client(self, url, **options):
        """A watchlock client in this process. Options are snake_case, durations in seconds."""
        call = self.start("connect", url=url, options=options)
        call.result()
        return Client(call)

    def start(self, op, convert=None, **fields):
        call = Call(self, next(self._ids), op, convert)
        self._calls[call.id] = call
        self.send(op, id=call.id, **fields)
        if not self._reader.is_alive():
            self._report_exit([call])
        return call

    def call(self, op, **fields):
        return self.start(op, **fields).result()

    def send(self, op, **fields):
        with self._sending, contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps({"op": op, **fields}).encode() + b"\n")
            self.process.stdin.flush()

    @property
    def alive(self):
        return self.process.poll() is None

    @property
    def stderr(self):
        """Warnings and crashes since the last `reset`."""
        self._stderr.seek(0)
        return self._stderr.read().decode(errors="replace")

    def reset(self):
        """Ends every call and closes every client, so that another test can use the process."""
        for call in list(self._calls.values()):
            if not call.done:
                if not call.noted("entered"):
                    call.cancel()
                self.send("leave", scope=call.id)
        self.call("reset")
        for call in list(self._calls.values()):
            call.wait_until(lambda call=call: call.done, "its end after the client closed")
        self._calls.clear()
        self._stderr.truncate(0)

    def close(self):
        atexit.unregister(self.close)
        self.kill()
        self._reader.join()
        for stream in (self.process.stdin, self.process.stdout, self._stderr):
            with contextlib.suppress(BrokenPipeError):
                stream.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _read(self):
        for text in self.process.stdout:
            if text.endswith(b"\n"):
                line = json.loads(text)
                if call := self._calls.get(line["id"]):
                    call.receive(line)
        self._report_exit(list(self._calls.values()))

    def _report_exit(self, calls):
        message = f"the {self.binding} worker exited with {self.process.wait()}\n{self.stderr}"
        for call in calls:
            call.receive({"error": {"code": "EXITED", "message": message}})
