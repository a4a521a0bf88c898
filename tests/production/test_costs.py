"""How many connections a client keeps, and what it sends besides its scripts."""

import contextlib
import time

import pytest

from harness import Proxy, RedisServer, eventually, raises, reply, throughout

from .support import PRIMITIVES, calls, queue_up, unique, version

KEEP_ALIVE = 0.5


def counter(topology, clients):
    """Gives a function that tells the connections for each client, over all the servers."""
    servers = getattr(topology, "servers", [topology])
    for server in servers:
        server.admin.execute_command("ACL", "SETUSER", "app", "on", ">p", "~*", "&*", "+@all")

    def count():
        listed = [each for server in servers for each in server.admin.client_list()]
        return sum(each["user"] == "app" for each in listed) / clients

    return count


@pytest.mark.parametrize(
    ("kind", "idle", "holding", "busy"),
    [("server", 1, 2, 3), ("pair", 1, 3, 4), ("cluster", 3, 5, 12)],
)
def test_connections(request, connect, bindings, journal, kind, idle, holding, busy):
    topology = request.getfixturevalue(kind)
    count = counter(topology, len(bindings))
    # As by default, renewals come often enough to keep their connection open.
    clients = connect(topology.url.replace("//", "//app:p@"), keep_alive=2, watchdog_timeout=4)
    holds = [client.lock(unique()).acquire() for client in clients]
    eventually(lambda: count() <= holding, what="a holder's connections")
    throughout(2.5, lambda: count() <= holding)

    waiters = [
        queue_up(client.lock(hold.name)) for client, hold in zip(clients, holds, strict=True)
    ]
    names = [unique() for _ in range(30 if kind == "cluster" else 1)]
    churns = [
        client.lock_all([f"{name}:{index}" for name in names]).start_churn(journal, pause=0.005)
        for index, client in enumerate(clients)
    ]
    eventually(lambda: count() > holding, what="the callers' own connections")
    throughout(3, lambda: count() > holding)
    # A spare one comes and goes, whenever a caller and the watchdog happen to ask at once.
    eventually(lambda: count() <= busy, what="a busy client's connections")
    for churn, hold, waiter in zip(churns, holds, waiters, strict=True):
        churn.cancel()
        hold.release()
        waiter.result().release()
    eventually(lambda: count() <= idle, 20, what="an idle client's connections")


@pytest.mark.parametrize("info", ["whole", "without replication"])
def test_an_idle_client_only_pings_once_in_each_interval(connect, started, info):
    proxy = started(Proxy(started(RedisServer()).port))
    if info != "whole":
        proxy.edit(reply("INFO"), lambda text: "" if "role:" in text else text)
    clients = connect(proxy, keep_alive=KEEP_ALIVE)
    for client in clients:
        client.ping()
    before, since = len(proxy.commands), time.monotonic()
    eventually(lambda: len(proxy.commands) - before >= 3 * len(clients))
    sent = proxy.commands[before:]
    assert {command.name for command in sent} == {"PING"}
    assert len(sent) <= len(clients) * (1 + (time.monotonic() - since) / KEEP_ALIVE)


def test_only_a_majority_is_asked_to_witness_and_only_for_a_write(connect, cluster, name):
    primaries = cluster.primaries()
    if version(primaries[0]) < (7,):
        pytest.skip("Redis 6.2 does not count subcommands")
    for replica in set(cluster.servers) - set(primaries):
        replica.kill()
    eventually(lambda: not any(each.admin.info()["connected_slaves"] for each in primaries))
    client, *_ = connect(primaries[0])

    def asked():
        return sum(calls(primary, "cluster|nodes") for primary in primaries)

    def asked_for_a_lock():
        """All are asked if the majority is slow, and a hold that is slow to end subscribes."""
        before = asked()
        client.lock(name).acquire().release()
        # A witness's word lasts for a second.
        time.sleep(1.1)
        return asked() - before

    eventually(lambda: asked_for_a_lock() == 2, 30, what="two of three witnesses")
    before = asked()
    throughout(1.1, lambda: asked() == before)


def test_a_release_is_broadcast_only_for_a_listener_or_by_the_option(connect, cluster, name):
    own = cluster.primary_of(name)
    if version(own) < (7,):
        pytest.skip("sharded channels came with Redis 7")
    elsewhere = next(each for each in cluster.primaries() if each is not own)

    def broadcasts():
        commands = ["publish", "spublish"]
        return sum(calls(server, each) for server in cluster.servers for each in commands)

    @contextlib.contextmanager
    def heard(server, channel, command="subscribe"):
        with server.admin.pubsub() as listener:
            getattr(listener, command)(channel)
            assert listener.get_message(timeout=10)["type"] == command
            yield
            assert listener.get_message(timeout=10)["data"] == "0"

    clients = connect(cluster)
    for client in clients:
        for make in PRIMITIVES.values():
            make(client, unique()).acquire().release()
        client.once(unique(), 1)
        with raises("BODY"):
            client.start_once(unique()).entered().leave(fail=True)
    assert broadcasts() == 0

    redissons = f"redisson_lock__channel:{{{name}}}"
    for client in clients:
        for command in ["subscribe", "ssubscribe"]:
            with heard(own, redissons, command):
                client.lock(name).acquire().release()
        key = f"{{{name}}}{unique()}"
        with heard(own, f"watchlock:once:{key}"):
            client.once(key, 1)
    for client in connect(cluster, broadcast_releases=True):
        with heard(elsewhere, redissons), heard(cluster.replica_of(own), redissons, "ssubscribe"):
            client.lock(name).acquire().release()
