"""Live holders under the faults that take long, or much of the machine, to bring about.

`core/tests/logic/renewing.rs` has the same in virtual time.
"""

import time
from pathlib import Path

import pytest

from harness import Proxy, Worker

from .support import LANGUAGES, stay_held, unique


@pytest.mark.parametrize("moves_after", [14, 18])
def test_holds_outlive_a_frozen_primary_whose_address_moves(connect, pair, started, moves_after):
    endpoint = started(Proxy(pair.primary.port))
    # A client for each hold, since one that reaches the new primary renews all that it has.
    holds = []
    for _ in range(13):
        holds += [client.lock(unique()).acquire() for client in connect(endpoint)]
        time.sleep(0.75)
    pair.primary.freeze()
    time.sleep(moves_after)
    pair.replica.admin.replicaof("NO", "ONE")
    endpoint.upstream_port = pair.replica.port
    time.sleep(31 - moves_after)
    assert sum(not hold.held for hold in holds) == 0


def cpu_seconds(server):
    return int(Path(f"/proc/{server.process.pid}/schedstat").read_text().split()[0]) / 1e9


def throttle(server, share, seconds):
    """Lets the server use this share of a core, as a container's limit does."""
    started, used = time.monotonic(), cpu_seconds(server)
    try:
        while (elapsed := time.monotonic() - started) < seconds:
            if cpu_seconds(server) - used > share * elapsed:
                server.freeze()
            else:
                server.thaw()
            time.sleep(0.002)
    finally:
        server.thaw()


@pytest.mark.parametrize("language", LANGUAGES)
def test_permits_outlive_a_server_that_is_short_of_cpu(started, server, name, language):
    client = started(Worker(language)).client(server.url, watchdog_timeout=1)
    holds = [client.semaphore(name, 2000).acquire() for _ in range(2000)]
    before = cpu_seconds(server)
    time.sleep(3)
    needed = (cpu_seconds(server) - before) / 3
    assert client.stats()["lost"] == 0, "this machine is too busy for the test"

    throttle(server, needed * 0.8, seconds=8)
    assert client.stats()["lost"] == 0
    stay_held(holds[:5], 1)
