import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE, RedisServer, eventually
from harness.server import ROOT

PROGRAMS = {"rust": ROOT / "target/debug/watchlock", "npm": ROOT / "bindings-node/bin/watchlock"}

# A shell's `&` starts the tests with SIGINT ignored, and the command would rightly keep it so.
signal.signal(signal.SIGINT, signal.default_int_handler)


class Command:
    """The built `watchlock`, pointed at one server."""

    def __init__(self, url, stack, package="rust"):
        self.path = str(PROGRAMS[package])
        self.env = {
            **os.environ,
            "WATCHLOCK_URL": url,
            "PATH": f"{Path(self.path).parent}:{os.environ['PATH']}",
        }
        self._stack = stack

    def start(self, *args, **options):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [self.path, *args], env=self.env, text=True, **{**streams, **options}
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def __call__(self, *args, input=""):
        return subprocess.run(
            [self.path, *args],
            env=self.env,
            input=input,
            text=True,
            capture_output=True,
            timeout=3 * PATIENCE,
        )

    def json(self, *args):
        result = self("--json", *args)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def hold(self, name, *options):
        """Starts a job that keeps the lock until its input ends."""
        process = self.start("run", name, *options, "--", "sh", "-c", "echo in; cat")
        assert process.stdout.readline() == "in\n", process.stderr.read()
        return process

    def await_waiters(self, name, count):
        eventually(lambda: self.json("status", name)["waiters"] == count, what=f"{count} waiters")


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def command_for():
    with contextlib.ExitStack() as stack:
        yield lambda url, package="rust": Command(url, stack, package)


@pytest.fixture
def watchlock(server, command_for):
    return command_for(server.url)
