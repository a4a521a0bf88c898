import pytest

from harness import Worker
from production.conftest import name, server, started

__all__ = ["name", "server", "started"]


@pytest.fixture
def worker(started):
    worker = started(Worker("wasm"))
    yield worker
    assert worker.alive, worker.stderr
