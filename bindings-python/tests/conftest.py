import contextlib
import hashlib
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

import watchlock
import watchlock.aio
from harness import RedisServer

PROGRAMS = Path(__file__).parent / "programs"
EXAMPLES = Path(__file__).parents[2] / "examples/python"


@pytest.fixture(scope="session")
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def redis(server):
    server.admin.flushall()
    return server.admin


@pytest.fixture
def name():
    return f"lock-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def client(server):
    client = watchlock.Client(server.url)
    yield client
    client.close(grace=0)


@pytest.fixture
def aio_client(server):
    return watchlock.aio.Client(server.url)


@pytest.fixture
def python(server):
    """Starts Python with the examples and `programs/` importable, in a group that is killed."""

    def kill(process):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)

    def start(*arguments, env=None, **options):
        path = os.pathsep.join(map(str, [PROGRAMS, EXAMPLES, EXAMPLES.parents[1] / "tests"]))
        env = {**os.environ, "WATCHLOCK_URL": server.url, "PYTHONPATH": path, **(env or {})}
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, env=env, text=True, start_new_session=True, **options)
        stack.enter_context(process)
        stack.callback(kill, process)
        return process

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def run(python, name):
    """Runs one function of a program, which must succeed. Gives its output and its errors."""

    def run(program, function, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = python("-m", program, function, name, *arguments, **pipes)
        output, errors = process.communicate(timeout=60)
        assert process.returncode == 0, errors
        assert "Traceback" not in errors and "panicked" not in errors, errors
        return output, errors

    return run


@pytest.fixture
def unknown(client, name):
    """Gives the requests of the scope `name` that are listed with an unknown outcome."""
    prefix = f"http:{hashlib.sha256(name.encode()).hexdigest()}*"
    return lambda: [each for each in client.list(prefix).once if each.state != "running"]
