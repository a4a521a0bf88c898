"""A grant or a renewal counts only once a replica has it."""

import time

import pytest

from harness import Proxy, RedisServer, eventually, raises, request, throughout

from .support import LONGER, PRIMITIVES, TIMEOUT, calls, queue_up, stay_held, unique
from .topologies import REPLICATION, start_replica, wait_for_replica


def waits_for_a_replica(command):
    return command.name == "WAIT" and command.args[0] == "1"


def is_waited_for(proxy, client):
    """Whether this client's next grant is followed by WAIT."""
    before = proxy.count(waits_for_a_replica)
    client.lock(unique()).acquire()
    return proxy.count(waits_for_a_replica) > before


def test_every_grant_is_on_the_replica_when_it_is_returned(connect, pair):
    for client in connect(pair):
        for make in PRIMITIVES.values():
            waits, name = calls(pair.primary, "wait"), unique()
            make(client, name).acquire()
            assert pair.replica.admin.exists(name)
            assert calls(pair.primary, "wait") > waits


def test_a_grant_that_is_not_acknowledged_is_undone(connect, pair, name):
    clients = connect(pair, replicas=1, replica_timeout=0.2)
    pair.replica.freeze()
    for client in clients:
        for make in PRIMITIVES.values():
            with raises("UNAVAILABLE", "replica"):
                make(client, name).try_acquire()
            eventually(lambda: not pair.admin.exists(name), what="the undoing")
        with raises("UNAVAILABLE", "replica"):
            client.lock(name, wait=1).acquire()
        eventually(lambda: not pair.admin.exists(name), what="the undoing")
    pair.replica.thaw()
    for client in connect(pair):
        client.lock(name).acquire().release()


def test_a_hand_off_counts_only_once_it_is_acknowledged(connect, pair):
    locks = [client.lock(unique()) for client in connect(pair, replicas=1, replica_timeout=0.2)]
    holds = [lock.acquire() for lock in locks]
    waiters = [queue_up(lock) for lock in locks]
    pair.replica.freeze()
    for hold in holds:
        hold.release()
    throughout(1.5, lambda: not any(waiter.done for waiter in waiters))
    pair.replica.thaw()
    assert all(waiter.result().held for waiter in waiters)


def test_once_starts_nothing_that_a_replica_does_not_know_of(connect, pair):
    clients = connect(pair, replicas=1, replica_timeout=0.2)
    pair.replica.freeze()
    for client in clients:
        with raises("UNAVAILABLE", "replica"):
            client.start_once(unique(), wait=0).entered()


def test_a_required_replica_that_dies_ends_renewals(connect, pair):
    clients = connect(pair, replicas=1, watchdog_timeout=TIMEOUT)
    holds = [client.lock(unique()).acquire() for client in clients]
    pair.replica.kill()
    for hold in holds:
        hold.wait_for_loss()
        with raises("LOCK_LOST", reason="expired"):
            hold.check()


def test_the_option_fixes_the_number_of_replicas(connect, pair, started):
    strict = connect(pair, replicas=2, replica_timeout=0.2)
    for client in strict:
        with raises("UNAVAILABLE", "1 of 2"):
            client.lock(unique()).try_acquire()
    second = started(start_replica(pair.primary))
    for client in strict:
        assert client.lock(unique()).acquire().held

    pair.replica.freeze()
    second.freeze()
    unguarded = connect(pair, replicas=0, watchdog_timeout=TIMEOUT)
    stay_held([client.lock(unique()).try_acquire() for client in unguarded])


def test_a_busy_client_starts_waiting_for_a_replica_that_attaches(connect, started):
    primary = started(RedisServer(*REPLICATION))
    proxy = started(Proxy(primary.port))
    clients = connect(proxy)
    assert not any(is_waited_for(proxy, client) for client in clients for _ in range(10))
    started(start_replica(primary))
    for client in clients:
        eventually(lambda client=client: is_waited_for(proxy, client), what="a WAIT")


@pytest.mark.every_build
def test_an_idle_client_waits_for_a_new_replica_from_its_next_grant(connect, started):
    primary = started(RedisServer(*REPLICATION))
    proxy = started(Proxy(primary.port))
    clients = connect(proxy)
    for client in clients:
        client.lock(unique()).acquire().release()
    started(start_replica(primary))
    wait_for_replica(primary)
    # What a server has said of its replicas is believed for 2 s.
    time.sleep(2)
    assert [c.worker.binding for c in clients if not is_waited_for(proxy, c)] == []


def test_an_endpoint_that_moves_to_the_promoted_replica_is_followed(connect, pair, started):
    endpoint = started(Proxy(pair.primary.port))
    clients = connect(endpoint, watchdog_timeout=TIMEOUT)
    holds = [client.lock(unique()).acquire() for client in clients]
    stay_held(holds, TIMEOUT / 2)

    pair.replica.admin.replicaof("NO", "ONE")
    pair.admin.replicaof("127.0.0.1", pair.replica.port)
    endpoint.upstream_port = pair.replica.port
    stay_held(holds)
    assert pair.admin.info("errorstats"), "no connection stayed to be told READONLY"
    for client, hold in zip(clients, holds, strict=True):
        assert client.lock(unique()).acquire().token > hold.token
        hold.release()


def test_a_replica_that_is_promoted_is_waited_for_from_its_first_grant(connect, pair, started):
    proxy = started(Proxy(pair.replica.port))
    clients = connect(proxy, keep_alive=None)
    for client in clients:
        client.ping()
    pair.replica.admin.replicaof("NO", "ONE")
    pair.admin.replicaof("127.0.0.1", pair.replica.port)
    wait_for_replica(pair.replica)
    assert all(is_waited_for(proxy, client) for client in clients)


def test_replicas_are_found_where_info_is_refused(connect, pair, started):
    proxy = started(Proxy(pair.primary.port))
    proxy.reject(request("INFO"), "ERR unknown command 'INFO'", times=None)
    for client in connect(proxy):
        client.ping()
        eventually(lambda client=client: is_waited_for(proxy, client), what="a WAIT")


def test_replicas_that_cannot_be_waited_for_are_warned_of(connect, pair):
    pair.admin.execute_command("ACL", "SETUSER", "default", "-wait")
    clients = connect(pair, watchdog_timeout=TIMEOUT)
    stay_held([client.lock(unique()).acquire() for client in clients], LONGER)
    assert [client.worker.stderr.count("refuses WAIT") for client in clients] == [1] * len(clients)


def test_a_busy_callers_release_goes_round_its_stalled_wait(connect, pair):
    patient = {"replica_timeout": 60, "command_timeout": 120, "watchdog_timeout": 600}
    for client in connect(pair, replicas=1, **patient):
        for _ in range(50):
            client.lock(unique()).acquire().release()
        hold = client.lock(unique()).acquire()
        pair.replica.freeze()
        stalled = client.lock(unique()).start_acquire()
        eventually(lambda: pair.admin.info()["blocked_clients"], what="a stalled WAIT")
        time.sleep(0.05)
        hold.release()
        assert not pair.admin.exists(hold.name) and not stalled.done
        pair.replica.thaw()
        stalled.result().release()
