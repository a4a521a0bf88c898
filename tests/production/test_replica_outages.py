"""A healthy primary goes on granting and renewing while its only replica cannot acknowledge."""

import pytest

from harness import eventually

from .support import hand_over, hold_and_wait, stay_held, version
from .topologies import slow_full_sync, wait_for_replica

pytestmark = pytest.mark.every_build

# Finding that a replica is silent takes a second or two, out of the two thirds that a hold has.
TIMEOUT = 6


@pytest.fixture(params=["pair", "sentinel", "cluster"])
def topology(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_holds_and_once_outlive_an_absence_longer_than_the_lease(connect, topology, name, fault):
    clients = connect(topology, watchdog_timeout=TIMEOUT)
    holds, waiters = hold_and_wait(clients, name, ["lock", "read", "semaphore"])
    keys = {client: f"{{{name}}}{client.worker.binding}" for client in clients}
    runners = [client.start_once(key).entered() for client, key in keys.items()]
    followers = [
        client.start("once", key=key, options={}, returns=["second"])
        for client, key in keys.items()
    ]

    getattr(topology.replica_of(topology.primary_of(name)), fault)()
    stay_held(holds + [runner.hold for runner in runners], TIMEOUT * 1.3)
    for runner, follower in zip(runners, followers, strict=True):
        assert runner.leave("first") == follower.result() == "first"
    hand_over(holds, waiters)


def test_grants_go_on_while_the_replica_loads_a_full_sync(connect, topology, name):
    primary = topology.primary_of(name)
    if version(primary) < (7,):
        pytest.skip("Redis 6.2 has no setting that makes it answer between the keys that it loads")
    replica, clients = topology.replica_of(primary), connect(topology)

    def acquire(clients, stem):
        locks = [client.lock(f"{{{name}}}{stem}-{n}") for n, client in enumerate(clients)]
        started = [lock.start_acquire() for lock in locks]
        holds = [call.result() for call in started]
        print(stem, *(f"{call.took:.1f} s" for call in started))
        return holds

    holds = acquire(clients, "before")
    with slow_full_sync(primary, replica, name):
        eventually(lambda: "online" in str(primary.admin.info("replication")), what="a listing")
        holds += acquire(clients + connect(topology), "loading")
        holds += acquire(clients, "still loading")
    wait_for_replica(primary)
    assert all(hold.held for hold in holds)
