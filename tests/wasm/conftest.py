import contextlib

import pytest

from harness import RedisServer, Worker
from production.support import unique


@pytest.fixture
def started():
    """Takes a server, proxy or worker, and ends it after the test."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def server(started):
    return started(RedisServer())


@pytest.fixture
def worker(started):
    worker = started(Worker("wasm"))
    yield worker
    assert worker.alive, worker.stderr


@pytest.fixture
def name():
    return unique()
