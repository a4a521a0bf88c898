"""A client that is cut off together with the primary, while the others replace that primary."""

import pytest

from harness import Network, Route, eventually, raises

from .support import fails
from .topologies import FAILOVER, Cluster, Sentinel, replication

pytestmark = pytest.mark.every_build


def are_refused(locks):
    for call in [lock.start_acquire() for lock in locks]:
        with raises("UNAVAILABLE"):
            call.result()


def sees_holder(lock, hold):
    return not fails(lock.status) and lock.status()["token"] == hold.token


@pytest.mark.parametrize("kind", ["sentinel", "cluster"])
def test_the_minority_is_granted_nothing(connect, started, name, kind):
    network = Network()
    topology = started(Sentinel(network, down_after=3) if kind == "sentinel" else Cluster(network))
    old = topology.primary_of(name)
    new = topology.replica_of(old)
    cut_off, others = (started(Route(topology.hosts, network)) for _ in range(2))
    minority = connect(topology, cut_off, unavailable_after=3, watchdog_timeout=8)
    majority = connect(topology, others, unavailable_after=None)

    def locks(clients, stem):
        return [client.lock(f"{{{name}}}{stem}-{n}") for n, client in enumerate(clients)]

    holds = [lock.acquire() for lock in locks(minority, "held")]
    assert not any(lock.try_acquire() for lock in locks(majority, "held"))

    inside = [old, *topology.sentinels[:1]]
    outside = [host for host in topology.hosts if host not in inside]
    network.partition([cut_off, *inside], [others, *outside])
    are_refused(locks(minority, "while the replica is silent"))
    # As `repl-timeout` would after a minute.
    old.admin.client_kill_filter(_type="replica")
    are_refused(locks(minority, "once the replica is dropped"))

    if kind == "cluster":
        # Sooner than the node timeout, after which the old primary would refuse writes itself.
        new.admin.execute_command("CLUSTER", "FAILOVER", "FORCE")
    topology.wait_for_promotion(new)
    calls = [lock.start_acquire() for lock in locks(majority, "contested")]
    taken = [call.result(timeout=30) for call in calls]
    are_refused(locks(minority, "contested"))
    assert replication(old)["role"] == "master"
    assert old.admin.set(f"{{{name}}}proof that it takes writes", 1)

    for hold, lock in zip(holds, locks(majority, "held"), strict=True):
        assert lock.acquire().token > hold.token
        assert not hold.held

    network.heal()
    for hold, lock in zip(taken, locks(minority, "contested"), strict=True):
        eventually(lambda h=hold, k=lock: sees_holder(k, h), FAILOVER, "the new primary's holder")
        hold.release()
        assert lock.acquire().token > hold.token


@pytest.mark.parametrize("kind", ["sentinel", "cluster"])
def test_a_primary_that_only_its_clients_reach_grants_nothing(connect, started, name, kind):
    """The witnesses have yet to suspect it, and its replica may take over without these writes."""
    network = Network()
    topology = started(Sentinel(network) if kind == "sentinel" else Cluster(network))
    old, route = topology.primary_of(name), started(Route(topology.hosts, network))
    clients = connect(topology, route, unavailable_after=3, replica_timeout=0.15)
    locks = [client.lock(f"{{{name}}}{n}") for n, client in enumerate(clients)]
    for lock in locks:
        lock.acquire().release()

    network.partition([old], [host for host in topology.hosts if host != old])
    are_refused(locks)
    network.heal()
    for lock in locks:
        eventually(lambda lock=lock: not fails(lock.acquire), FAILOVER, "a grant")
