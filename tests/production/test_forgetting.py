"""A Redis that restarts empty, is replaced by a replica that lags, or evicts.

`make test-forgetting` has 100 restarts and 30 failovers.
"""

import os
import time
import types

import pytest

from harness import RedisServer, RemoteError, Route, eventually, throughout

from .support import PRIMITIVES, hand_over, has_field_ttls, hold_and_wait, unique
from .test_failover_under_load import Load, keep_busy
from .topologies import FAILOVER, REPLICATION, replication, start_replica

pytestmark = pytest.mark.every_build

LAG = 1.5


def outlive(clients, journal, forget):
    """Through `forget`, under load, no hold is lost, no waiter gets in and no key runs twice."""
    name, loads = unique(), [Load(client) for client in clients]
    churns = [client.lock(name).start_churn(journal, tasks=2, hold=0.02) for client in clients]
    holds, waiters = hold_and_wait(clients, "t")
    running = [unique() for _ in clients]
    runs = [client.start_once(key).entered() for client, key in zip(clients, running, strict=True)]
    keep_busy(loads, forget)
    fresh = [call.result(FAILOVER) for load in loads for call in load.acquires]
    assert {call.result() for load in loads for call in load.onces.values()} == {"first"}
    # From other processes than the ones that ran them.
    others = loads[1:] + loads[:1]
    repeats = [
        other.start_once(key, "second")
        for load, other in zip(loads, others, strict=True)
        for key in load.onces
    ]
    assert {call.result(FAILOVER) for call in repeats} == {"first"}
    followers = [
        other.start_once(key, "second") for key, other in zip(running, others, strict=True)
    ]
    rivals = [clients[0].lock(hold.name).try_acquire() for hold in fresh[:: len(fresh) // 50 + 1]]
    assert not any(rivals)
    assert [run.leave("first") for run in runs] == [call.result() for call in followers]
    assert [event for client in clients for event in client.events("lost")] == []
    hand_over(holds, waiters)
    for call in [hold.start_release() for hold in fresh + [each.result() for each in waiters]]:
        call.result()
    for churn in churns:
        churn.cancel()
    journal.wait_for(churns)
    assert (journal.most_inside(), journal.entries("error")) == (1, [])
    journal.path.write_text("")
    return len(holds + fresh), len(repeats + runs)


def restored(clients):
    return all(client.events("restored") for client in clients)


def cut_off(replica):
    """From now on it gets nothing from its primary."""
    # A primary lists it as online while it still loads the snapshot, and has no link to kill.
    eventually(lambda: replication(replica)["master_link_status"] == "up", FAILOVER, "a sync")
    replica.admin.config_set("masteruser", "nobody")
    replica.admin.config_set("masterauth", "wrong")
    assert replica.admin.client_kill_filter(_type="master") == 1


def restart(server):
    server.kill()
    server.start()


@pytest.mark.timeout(1200)
def test_empty_restarts_lose_nothing(connect, server, journal):
    clients, restarts = connect(server), range(int(os.environ.get("RESTARTS", 1)))
    counts = [outlive(clients, journal, lambda: restart(server)) for _ in restarts]
    eventually(lambda: restored(clients))
    print(f"holds and once keys: {[sum(each) for each in zip(*counts, strict=True)]}")


def test_an_empty_restart_of_a_clusters_primary_loses_nothing(connect, cluster, journal):
    """It refuses every key for its first 2 s."""
    primary = cluster.primary_of("{t}")

    def restart_empty():
        primary.kill()
        primary.wipe()
        primary.start()

    outlive(connect(cluster), journal, restart_empty)


def test_a_restart_from_an_older_snapshot_loses_nothing_and_revives_nothing(
    connect, server, journal
):
    clients = connect(server)
    released = [
        make(client, unique()).acquire() for client in clients for make in PRIMITIVES.values()
    ]
    server.admin.save()
    for hold in released:
        hold.release()
    outlive(clients, journal, lambda: restart(server))
    assert server.admin.exists(*(hold.name for hold in released)) == 0


@pytest.mark.parametrize("_failover", range(int(os.environ.get("FAILOVERS", 1))))
def test_a_sentinel_failover_to_a_lagging_replica_loses_nothing(
    connect, sentinel, journal, _failover
):
    def fail_over():
        time.sleep(LAG)
        sentinel.switch_over()

    clients = connect(sentinel)
    for client in clients:
        client.lock(unique()).acquire().release()
    cut_off(sentinel.replica_of(sentinel.primary_of()))
    print(f"holds and once keys: {outlive(clients, journal, fail_over)}")
    eventually(lambda: restored(clients))


def test_promoting_the_lagging_one_of_two_replicas_loses_nothing(connect, started, journal):
    primary = started(RedisServer(*REPLICATION))
    behind, _ = (started(start_replica(primary)) for _ in range(2))
    eventually(lambda: str(replication(primary)).count("online") == 2, FAILOVER, "two replicas")
    # A `Proxy` parses every command, and under this load would itself use up the restore pause.
    address = types.SimpleNamespace(port=primary.port, own_port=primary.port)
    route = started(Route([address]))

    def fail_over():
        time.sleep(LAG)
        primary.kill()
        behind.admin.execute_command("REPLICAOF", "NO", "ONE")
        address.own_port = behind.port

    clients = connect(f"redis://127.0.0.1:{route.relay(primary.port)}")
    cut_off(behind)
    outlive(clients, journal, fail_over)
    eventually(lambda: restored(clients))


def test_an_idle_client_puts_its_results_back_before_a_newcomer_may_run_them(connect, server):
    keys = {unique(): client for client in connect(server)}
    for key, client in keys.items():
        client.once(key, "first")
    restart(server)
    for key, newcomer in zip(keys, connect(server), strict=True):
        assert newcomer.once(key, "second", wait=0) == "first"


def test_a_flush_of_a_server_that_was_restored_stays(connect, server):
    clients = connect(server)
    holds = [client.lock(unique()).acquire() for client in clients]
    for client in clients:
        client.once(unique(), "first")
    restart(server)
    eventually(lambda: restored(clients))
    server.admin.flushall()
    for hold in holds:
        hold.wait_for_loss()
    assert server.admin.keys() == []


def test_the_pause_is_bounded_by_the_watchdog_timeout(connect, server):
    with pytest.raises(RemoteError, match=r"restore_?[pP]ause .* must not be longer"):
        connect(server, watchdog_timeout=3, restore_pause=4)


def fill(server, policy):
    """Makes it a cache that is full of keys with TTLs, and has evicted some."""
    server.admin.config_set("maxmemory-policy", policy)
    server.admin.config_set("maxmemory", server.admin.info("memory")["used_memory"] + 3_000_000)
    churn_cache(server)
    assert server.admin.info("stats")["evicted_keys"] > 0


def churn_cache(server):
    for _ in range(20):
        writes = server.admin.pipeline(transaction=False)
        for _ in range(100):
            writes.set(unique("cached"), "x" * 4000, ex=10**7)
        writes.execute()


def code_of(action):
    try:
        action()
    except RemoteError as error:
        return f"{error.code}: {error}"
    return ""


def test_once_refuses_new_keys_only_while_the_server_evicts_them(connect, server):
    server.admin.config_set("maxmemory-policy", "allkeys-lfu")
    clients = connect(server)
    assert [client.once(unique(), 1) for client in clients] == [1] * len(clients)
    fill(server, "allkeys-lfu")
    for client in clients:
        refusal = eventually(lambda c=client: code_of(lambda: c.once(unique(), 1)))
        assert refusal.startswith("UNAVAILABLE") and "allow_eviction" in refusal
    for client in connect(server, allow_eviction=True):
        assert client.once(unique(), 1) == 1
    by_url = clients[0].worker.client(f"{server.url}?allow_eviction=true")
    assert by_url.once(unique(), 1) == 1
    server.admin.config_set("maxmemory", 0)
    for client in clients:
        eventually(lambda c=client: not code_of(lambda: c.once(unique(), 1)))


def test_records_outlast_a_volatile_policy_and_still_expire(connect, server):
    fill(server, "volatile-ttl")
    clients = connect(server)
    if not has_field_ttls(server):
        assert code_of(lambda: clients[0].once(unique(), 1)).startswith("UNAVAILABLE")
        return
    keys = {unique(): client for client in clients for _ in range(20)}
    runs = [client.start_once(unique()).entered() for client in clients]
    for key, client in keys.items():
        client.once(key, "first")
    churn_cache(server)
    assert {client.once(key, "second") for key, client in keys.items()} == {"first"}
    assert [run.leave("first") for run in runs] == ["first"] * len(clients)
    assert 0 < clients[0].once_status(next(iter(keys)))["time_left"] <= 24 * 3600
    clients[0].once("brief", 1, keep=0.2)
    eventually(lambda: not server.admin.exists("watchlock:once:brief"))


def test_an_evicted_hold_is_put_back_and_a_forced_one_is_not(connect, server):
    server.admin.config_set("maxmemory-policy", "volatile-ttl")
    clients = connect(server)
    holds = [make(client, unique()).acquire() for client in clients for make in PRIMITIVES.values()]
    fill(server, "volatile-ttl")
    eventually(lambda: restored(clients))
    # With room to spare, but too little to count as having room.
    server.admin.config_set("maxmemory", int(server.admin.info("memory")["used_memory"] * 1.06))
    eventually(lambda: server.admin.exists(*(hold.name for hold in holds)) == len(holds))
    assert all(hold.held for hold in holds)
    assert clients[0].lock(holds[0].name).force_release()
    holds[0].wait_for_loss()
    throughout(0.2, lambda: not server.admin.exists(holds[0].name))
