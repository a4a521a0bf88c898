"""Traits of the managed services in the deployment page, each given to a local Redis."""

import re
import time

import pytest

from harness import Proxy, RedisServer, Route, eventually, raises, reply, request

from .support import (
    PRIMITIVES,
    command_output,
    hand_over,
    hold_and_wait,
    queue_up,
    rival_of,
    unique,
    use_every_primitive,
    version,
)
from .topologies import Cluster


def pub_sub_level(url):
    [level] = [
        each["level"] for each in command_output(url, "doctor") if each["check"] == "pub/sub"
    ]
    return level


def start_lone_node(started, *options):
    """A Cluster of one node."""
    node = started(RedisServer("--cluster-enabled", "yes", *options))
    node.admin.execute_command("CLUSTER", "ADDSLOTS", *range(16384))
    eventually(lambda: "cluster_state:ok" in node.admin.execute_command("CLUSTER", "INFO"))
    return node


@pytest.mark.parametrize("kind", ["lock", "write", "semaphore"])
def test_a_hand_off_needs_only_a_channel_in_the_locks_slot(connect, server, proxy, kind):
    def is_claim(command):
        return command.verb == "acquire" and command.args[-1] != "0"

    # Only these have the lock's hash tag.
    channels = ("resetchannels", "&watchlock:{*", "&redisson_*")
    server.admin.execute_command("ACL", "SETUSER", "default", *channels)
    for ours in connect(proxy, command_timeout=30):
        name, rounds, before = unique(), 10, proxy.count(is_claim)
        for _ in range(rounds):
            hold = PRIMITIVES[kind](ours.worker.client(server.url), name).acquire()
            waiter = queue_up(rival_of(kind, ours, name))
            hold.release()
            waiter.result().release()
        # One request joins the queue. A waiter that heard nothing would need a second.
        assert proxy.count(is_claim) - before < 2 * rounds


def test_doctor_tries_the_channel_that_a_hand_off_takes(server):
    server.admin.execute_command("ACL", "SETUSER", "default", "resetchannels", "&watchlock:{*")
    assert pub_sub_level(server.url) == "ok"
    server.admin.execute_command("ACL", "SETUSER", "default", "resetchannels", "&redisson_*")
    assert pub_sub_level(server.url) == "warn"


def test_a_cluster_whose_every_channel_is_sharded(connect, started, server):
    if version(server) < (7,):
        pytest.skip("sharded channels came with Redis 7")
    options = []
    for command in ("PUBLISH", "SUBSCRIBE", "UNSUBSCRIBE"):
        options += ["--rename-command", command, "", "--rename-command", f"S{command}", command]
    cluster = started(Cluster(more_options=lambda: options))
    clients = connect(cluster)
    for primary in cluster.primaries():
        hand_over(*hold_and_wait(clients, cluster.name_on(primary, "tag"), ["lock"]))
    assert pub_sub_level(cluster.url) == "ok"


def test_an_old_server_is_named_before_any_script_is_sent(connect, proxy, name):
    proxy.answer(request("INFO"), "role:master\r\nredis_version:6.0.14\r\n", times=None)
    for client in connect(proxy, unavailable_after=60):
        with raises("UNAVAILABLE", "6.0.14", "6.2"):
            client.lock(name).acquire()
    assert proxy.count("acquire") == 0


def test_direct_keeps_to_a_proxy_that_passes_the_slot_map_on(connect, started):
    proxy = started(Proxy(start_lone_node(started).port))
    for client in connect(proxy):
        client.lock(unique()).acquire().release()
    assert proxy.count("acquire") == 0
    for client in connect(f"{proxy.url}?direct=true"):
        before = proxy.count("acquire")
        use_every_primitive(client, unique())
        assert proxy.count("acquire") > before


@pytest.mark.parametrize("announced", ["hostname", "unknown-endpoint"])
def test_a_slot_map_that_names_no_host(connect, started, server, announced):
    """A node that should give a host name, and has none, gives a question mark."""
    if version(server) < (7,):
        pytest.skip("this setting came with Redis 7")
    node = start_lone_node(started, "--cluster-preferred-endpoint-type", announced)
    for client in connect(node):
        use_every_primitive(client, unique())


def waits_for_a_replica(command):
    return command.name == "WAIT" and command.args[0] != "0"


def test_a_cluster_that_gives_no_time_for_a_pong(connect, started, cluster, name):
    route = started(Route(cluster.servers))
    route.edit = lambda data: re.sub(rb" \d{13}(?= )", b" " + b"0" * 13, data)
    clients = connect(cluster, route, replica_timeout=0.2)
    for client in clients:
        client.lock(name).acquire().release()
    cluster.replica_of(cluster.primary_of(name)).freeze()
    for call in [client.lock(f"{{{name}}}{unique()}").start_acquire() for client in clients]:
        assert call.result(timeout=15).held


def list_a_replica_with_no_address(text):
    line = "slave0:ip=0.0.0.0,port=0,state=online,offset=0,lag=0\r\n"
    return re.sub(r"connected_slaves:.*\n(slave\d.*\n)*", f"connected_slaves:1\r\n{line}", text)


def test_a_replica_with_no_address_is_not_waited_for_if_there_is_none(connect, proxy):
    proxy.edit(reply("INFO"), list_a_replica_with_no_address)
    for client in connect(proxy, replica_timeout=60, watchdog_timeout=600):
        assert client.lock(unique()).acquire().held


def test_a_replica_with_no_address_may_yet_be_promoted(connect, started, proxy):
    """One that is cut off cannot be told from one that does not exist."""
    proxy.edit(reply("INFO"), list_a_replica_with_no_address)
    clients, promoted = connect(proxy), started(RedisServer())
    for client in clients:
        client.lock(unique()).acquire().release()
    proxy.upstream_port = promoted.port

    def has_moved(client):
        hold = client.lock(unique(), lease=1).acquire()
        found = promoted.admin.exists(hold.name)
        hold.release()
        return found

    for client in clients:
        # Slowly, so that nothing but the witness makes it dial.
        eventually(lambda client=client: time.sleep(1.1) or has_moved(client), 20)


@pytest.mark.parametrize(
    "change",
    [list_a_replica_with_no_address, lambda text: re.sub(r"(?m)^slave\d.*\n", "", text)],
    ids=["no address", "no line"],
)
def test_a_replica_that_info_does_not_describe_is_waited_for(connect, started, pair, change):
    proxy = started(Proxy(pair.primary.port))
    proxy.edit(reply("INFO"), change)
    for client in connect(proxy):
        client.ping()
        before = proxy.count(waits_for_a_replica)
        assert pair.replica.admin.exists(client.lock(unique()).acquire().name)
        assert proxy.count(waits_for_a_replica) > before


def test_a_wait_that_looks_only_on_a_timer_is_seldom_waited_for(connect, started, pair):
    def prompts_the_replica(command):
        """Dragonfly's WAIT asks for an acknowledgement whatever its number, unlike Redis's."""
        if command.name == "WAIT":
            pair.admin.pipeline(transaction=False).incr("prompts").wait(1, 1000).execute()
        return waits_for_a_replica(command)

    proxy = started(Proxy(pair.primary.port))
    # Over Dragonfly's 100 ms, as the client takes off its INFO's time, which load stretches.
    proxy.delay(request(prompts_the_replica), 0.5, times=None)
    for client in connect(proxy):
        before = proxy.count(waits_for_a_replica)
        for _ in range(20):
            assert pair.replica.admin.exists(client.lock(unique()).acquire().name)
        assert proxy.count(waits_for_a_replica) - before < 10


def test_garnet_is_refused_unless_its_scripts_are_said_to_be_atomic(connect, proxy, name):
    proxy.edit(
        reply("INFO"), lambda text: text.replace("run_id", "garnet_version:1.0.80\r\nrun_id")
    )
    for client in connect(proxy, unavailable_after=60):
        with raises("UNAVAILABLE", "Garnet", "lua_transaction_mode=true"):
            client.lock(name).acquire()
    assert proxy.count("acquire") == 0
    for client in connect(f"{proxy.url}?lua_transaction_mode=true"):
        client.lock(name).acquire().release()
