"""Redis Cluster: routing, odd names, slot migration and failover."""

import itertools

import pytest

from harness import eventually, free_port, raises, throughout

from .support import (
    PRIMITIVES,
    TIMEOUT,
    calls,
    hand_over,
    hold_and_wait,
    queue_up,
    stay_held,
    unique,
    use_every_primitive,
    version,
)
from .topologies import FAILOVER, Cluster

ODD_NAMES = ["a", "{a}", "{a}:b", "a{b", "a}b", "{}a"]


@pytest.fixture
def quick_cluster(started):
    """One that fails over within seconds."""
    return started(Cluster(node_timeout=2))


def test_any_node_or_several_seeds_lead_to_every_shard(connect, cluster, name):
    names = [cluster.name_on(primary, name) for primary in cluster.primaries()]
    frozen = cluster.servers[-1]
    seeds = f"redis://127.0.0.1:{free_port()}?addr=127.0.0.1:{frozen.port}"
    for server in cluster.servers:
        for client in connect(server):
            client.lock_all(names).acquire().release()

    frozen.freeze()
    for client in connect(f"{seeds}&addr=127.0.0.1:{cluster.servers[0].port}"):
        assert not client.lock(name).status()["locked"]
    frozen.thaw()
    for client in connect(f"{cluster.url}/1", unavailable_after=60):
        with raises("UNAVAILABLE", "database"):
            client.lock(name).acquire()


def test_names_with_odd_braces_work_and_stay_apart(connect, cluster):
    clients = itertools.cycle(connect(cluster))
    for make, client in zip(PRIMITIVES.values(), clients, strict=False):
        holds = [make(client, name).try_acquire() for name in ODD_NAMES]
        for hold in holds:
            hold.release()
    client = next(clients)
    assert [client.once(name, name) for name in ODD_NAMES] == ODD_NAMES
    for name, client in zip(ODD_NAMES, clients, strict=False):
        assert client.forget(name, force=True)
        use_every_primitive(client, name)
    assert not any("errorstat_CROSSSLOT" in node.info("errorstats") for node in cluster.nodes)


def test_holds_and_waiters_follow_their_slot(connect, cluster, name):
    clients = connect(cluster, watchdog_timeout=TIMEOUT)
    holds, waiters = hold_and_wait(clients, name)
    runs = [client.start_once(f"{{{name}}}{unique()}").entered() for client in clients]
    cluster.migrate(name)
    stay_held(holds + [run.hold for run in runs])

    owner = cluster.primary_of(name)
    if version(owner) >= (7,):
        assert len(owner.admin.pubsub_shardchannels("redisson_lock*")) == 2 * len(clients)
    hand_over(holds, waiters)
    assert [run.leave("stored") for run in runs] == ["stored"] * len(runs)


@pytest.mark.parametrize("keys", ["at the source", "at the target"])
def test_a_half_migrated_slot_loses_no_hold(connect, cluster, name, keys):
    clients = connect(cluster, watchdog_timeout=TIMEOUT, unavailable_after=None)
    holds, waiters = hold_and_wait(clients, name)
    holds += [client.start_once(f"{{{name}}}{unique()}").entered().hold for client in clients]
    migration = cluster.begin_migration(name)
    if keys == "at the target":
        migration.move_all()
    stay_held(holds, TIMEOUT * 3)
    migration.finish()
    hand_over(holds[: len(waiters)], waiters)


def test_a_lock_that_has_moved_without_its_queue_stays_held(connect, cluster, name):
    clients = connect(cluster, watchdog_timeout=TIMEOUT, unavailable_after=None)
    holds, waiters = hold_and_wait(clients, name, ["lock"])
    migration = cluster.begin_migration(name)
    migration.move(*(hold.name for hold in holds))
    stay_held(holds, TIMEOUT * 2)
    for client in connect(cluster, unavailable_after=0.5):
        with raises("UNAVAILABLE", "TRYAGAIN"):
            client.lock(holds[0].name).acquire()
    migration.finish()
    hand_over(holds, waiters)


@pytest.mark.parametrize("kind", ["read", "write", "lock", "semaphore"])
def test_a_release_that_a_migration_cuts_short_serves_the_waiter(connect, cluster, name, kind):
    holds, waiters = hold_and_wait(connect(cluster), name, [kind])
    migration = cluster.begin_migration(name)
    for hold in holds:
        hold.release()
    assert "errorstat_ERR" in migration.source.admin.info("errorstats"), "no script was aborted"
    migration.finish()
    for hold, waiter in zip(holds, waiters, strict=True):
        assert waiter.result().token > hold.token


def test_a_manual_failover_loses_no_hold_or_waiter(connect, cluster, name):
    # Redis 6.2.6 keeps the old primary paused for 10 s, so it acknowledges nothing as a replica.
    timeout = TIMEOUT * 2 if version(cluster.servers[0]) >= (7,) else 20
    holds, waiters = hold_and_wait(connect(cluster, watchdog_timeout=timeout), name)
    cluster.switch_over(name)
    stay_held(holds, timeout * 1.3)
    hand_over(holds, waiters)


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_the_failover_of_a_primary_loses_no_hold_or_waiter(connect, quick_cluster, name, fault):
    cluster, timeout = quick_cluster, 20
    primary = cluster.primary_of(name)
    replica = cluster.replica_of(primary)
    # With the failed node as their only seed, and too patient ever to send a request again.
    clients = connect(primary, watchdog_timeout=timeout, unavailable_after=None, command_timeout=60)
    holds, waiters = hold_and_wait(clients, name)
    getattr(primary, fault)()
    newcomers = [client.lock(f"{{{name}}}{unique()}").start_acquire() for client in clients]
    cluster.wait_for_promotion(replica)
    assert all(newcomer.result().held for newcomer in newcomers)
    eventually(lambda: all(c.stats()["renewals"] >= len(PRIMITIVES) for c in clients), timeout)

    if fault == "freeze":
        primary.thaw()
    stay_held(holds, 1)
    hand_over(holds, waiters)


def test_a_frozen_shard_does_not_hold_up_the_others(connect, cluster, name):
    frozen, healthy, _ = cluster.primaries()
    stuck, fine = cluster.name_on(frozen, name), cluster.name_on(healthy, name)
    replica = cluster.replica_of(frozen)
    clients = connect(frozen, watchdog_timeout=TIMEOUT)
    doomed = [client.lock(f"{{{stuck}}}{unique()}").acquire() for client in clients]
    holds, waiters = hold_and_wait(clients, fine, ["lock"])
    frozen.freeze()
    replica.freeze()
    stay_held(holds, TIMEOUT * 2)
    assert all(hold.loss_signals == 1 for hold in doomed)
    hand_over(holds, waiters)


def test_a_frozen_required_replica_stops_grants_on_its_own_shard_only(connect, cluster, name):
    lagging, healthy, _ = cluster.primaries()
    stuck, fine = cluster.name_on(lagging, name), cluster.name_on(healthy, name)
    replica = cluster.replica_of(lagging)
    clients = connect(cluster, replicas=1, watchdog_timeout=TIMEOUT)
    doomed = [client.lock(f"{{{stuck}}}{unique()}").acquire() for client in clients]
    holds, waiters = hold_and_wait(clients, fine, ["lock"])
    replica.freeze()
    for client in clients:
        with raises("UNAVAILABLE", "replica"):
            client.lock(f"{{{stuck}}}{unique()}").try_acquire()
    stay_held(holds)
    assert not any(hold.held for hold in doomed)
    hand_over(holds, waiters)

    replica.thaw()
    for client in clients:
        client.lock(stuck).acquire().release()


def test_wake_ups_move_off_a_dead_node_that_owns_none_of_the_locks(connect, quick_cluster, name):
    cluster = quick_cluster
    home = cluster.primary_of(name)
    others = [primary for primary in cluster.primaries() if primary is not home]

    def wake_channels(servers):
        return {c for server in servers for c in server.admin.pubsub_channels("watchlock:wake:*")}

    # Which node a client hears its wake-ups on is a matter of chance.
    connect(cluster)[0].lock(name).acquire()
    eventually(lambda: wake_channels(cluster.servers), what="the holder's own channel")
    victim, waiters = others[0], 0
    while not wake_channels([victim]):
        waiters += 1
        queue_up(connect(cluster, unavailable_after=None)[0].lock(name), waiters)
        eventually(lambda count=waiters: len(wake_channels(cluster.servers)) == count + 1)
    replica, orphans = cluster.replica_of(victim), wake_channels([victim])
    for server in cluster.servers:
        server.admin.config_set("cluster-require-full-coverage", "no")
    victim.kill()
    eventually(lambda: wake_channels([replica]) == orphans, FAILOVER, "a new subscription")


def test_a_listener_outlives_the_channels_that_it_leaves(connect, cluster, name):
    clients = connect(cluster, keep_alive=0.2, command_timeout=0.5)
    owner = cluster.primary_of(name)
    hold_and_wait(clients, name, ["lock"])
    hand_over(*hold_and_wait(clients, name, ["lock"]))
    eventually(lambda: len(owner.admin.pubsub_channels("redisson*")) == len(clients))
    if version(owner) >= (7,):
        eventually(lambda: len(owner.admin.pubsub_shardchannels()) == len(clients))
    # A listener that mistook one reply for another would be given up within 5 s, and replaced.
    subscriptions = calls(owner, "subscribe")
    throughout(6, lambda: calls(owner, "subscribe") == subscriptions)


def test_redirections_suffice_where_the_slot_map_is_refused(connect, quick_cluster, name):
    cluster = quick_cluster
    primary = cluster.primary_of(name)
    replica = cluster.replica_of(primary)
    for node in cluster.nodes:
        node.execute_command("ACL", "SETUSER", "app", "on", ">pw", "~*", "&*", "+@all", "-cluster")
    seed = next(server for server in cluster.primaries() if server is not primary)
    clients = connect(seed.url.replace("//", "//app:pw@"), unavailable_after=None)
    holds, waiters = hold_and_wait(clients, name, ["lock"])
    primary.kill()
    cluster.wait_for_promotion(replica)
    hand_over(holds, waiters)
