import contextlib

import pytest

from harness import RedisServer, Worker
from production.conftest import journal, name
from production.topologies import Cluster, Pair

from .releases import FIRST, LAST, built

__all__ = ["journal", "name"]


# With a replica a hand-off takes another way, and so do messages on a Cluster.
@pytest.fixture(scope="module", params=[RedisServer, Pair, Cluster])
def servers(request):
    with request.param() as servers:
        yield servers


@pytest.fixture
def connect(servers):
    """Makes a client of the "first", "released" or "current" version, in its own process."""
    commands = {
        "first": [built(FIRST, "watchlock-worker")],
        "released": [built(LAST, "watchlock-worker")],
        "current": None,
    }
    with contextlib.ExitStack() as stack:

        def connect(version, url=servers.url, **options):
            return stack.enter_context(Worker("rust", commands[version])).client(url, **options)

        yield connect


@pytest.fixture(params=["released then current", "current then released"])
def versions(request):
    return request.param.split(" then ")


@pytest.fixture
def first(connect, versions):
    return connect(versions[0])


@pytest.fixture
def second(connect, versions):
    return connect(versions[1])
