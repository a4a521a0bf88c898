"""Rust, Node, Python and Java contend for a minute, while the servers change under them."""

import time

import pytest

from harness import eventually
from production.support import PRIMITIVES, unique
from production.topologies import Cluster, Sentinel

from .java import Java

DURATION = 60
# Grants pause for 2 s on the new primary.
RESUME_WITHIN = 4
# Redisson does not go on trying to release, so a lock that it held at the kill has to expire.
JAVA_TIMEOUT = 3


def reshard(cluster, name):
    """Moves the lock's slot away and on again, with a pause at each step."""
    for _ in range(2):
        migration = cluster.begin_migration(name)
        time.sleep(0.5)
        migration.move_all()
        time.sleep(0.5)
        migration.finish()
        time.sleep(5)


@pytest.mark.timeout(240)
@pytest.mark.parametrize("topology", ["cluster", "sentinel"])
def test_a_minute_of_contention_through_a_failover(connect, started, journal, name, topology):
    servers = started(Cluster(node_timeout=3) if topology == "cluster" else Sentinel(down_after=3))
    clients = connect(servers, broadcast_releases=True)
    # Redisson 4.8.0 can lose a sharded subscription for good when its slot migrates.
    java = started(Java()).client_of(servers, watchdog_timeout=JAVA_TIMEOUT, unsharded=True)
    kept = [
        make(client, f"{{{name}}}{unique()}").acquire()
        for client in clients
        for make in PRIMITIVES.values()
    ]
    churns = [c.lock(name).start_churn(journal, tasks=2, hold=0.02) for c in (*clients, java)]
    bindings = {churn.worker.pid: churn.worker.binding for churn in churns}

    def first_turns(since):
        entries = [entry for entry in journal.entries("enter") if entry.at > since]
        return {bindings[entry.pid]: round(entry.at - since, 2) for entry in reversed(entries)}

    def wait_for_everyone(since):
        time.sleep(max(0, since - time.time()))
        eventually(lambda: len(first_turns(since)) == len(bindings), 20, "a turn for everyone")
        return first_turns(since)

    began = time.time()
    wait_for_everyone(began + 5)
    if topology == "cluster":
        reshard(servers, name)
    wait_for_everyone(began + 25)

    primary = servers.primary_of(name)
    replica = servers.replica_of(primary)
    primary.kill()
    servers.wait_for_promotion(replica)
    resumed = wait_for_everyone(time.time())
    wait_for_everyone(max(began + DURATION, time.time()))
    for churn in churns:
        churn.cancel()
    for churn in churns:
        churn.result()

    turns = [bindings[entry.pid] for entry in journal.entries("enter")]
    print("turns:", {binding: turns.count(binding) for binding in bindings.values()})
    print("seconds from the new primary to the first turn:", resumed)
    assert journal.most_inside() == 1
    tokens = [token for token in journal.tokens() if token]
    assert tokens == sorted(set(tokens))
    assert max(resumed.values()) < RESUME_WITHIN
    for hold in kept:
        hold.release()
